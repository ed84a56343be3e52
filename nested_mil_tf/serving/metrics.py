"""Keeps the figures that Prometheus reads at /metrics."""

from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    Summary,
)

from nested_mil_tf.inference.model_card import ModelCard, target_prefix, without_prefix
from nested_mil_tf.prediction.rows import Row, reasons_in
from nested_mil_tf.review.reasons import CHECKS
from tf_records.bag import LABEL_SEPARATOR
from tf_records.schema import TargetSpec

_LATENCY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """Counts one server's requests and answers.

    Prometheus keeps a time series for each label. Labels come only from the model, so no request
    can make the series grow in number.
    """

    def __init__(self, card: ModelCard) -> None:
        self._targets = card.targets
        self.registry = CollectorRegistry()
        # Constructing it registers it. It reports the process's memory and CPU time.
        ProcessCollector(registry=self.registry)
        common: dict[str, Any] = {"namespace": "nested_mil", "registry": self.registry}

        self.request_seconds = Histogram(
            "request_seconds", "Of answered cases.", buckets=_LATENCY_BUCKETS, **common
        )
        self.responses = Counter("responses", "To /predict.", ["code"], **common)
        self.cases_in_progress = Gauge(
            "cases_in_progress", "Arriving, waiting or running.", **common
        )

        self._cases = Counter("cases", "That were answered.", **common)
        self._flagged_cases = Counter("flagged_cases", "That need a person.", **common)
        self._review_reasons = Counter("review_reasons", "Cases with each.", ["reason"], **common)
        self._answers = Counter("answers", "Cases given each label.", ["label"], **common)
        amount_labels = ["target"] if len(card.targets) > 1 else []
        self._amounts = Summary("value", "The amounts that were given.", amount_labels, **common)
        self._start_counts_at_zero()

    def count_row(self, row: Row) -> None:
        """Counts an answered case, with its reasons for review and each target's answer."""
        self._cases.inc()
        if row["review"]:
            self._flagged_cases.inc()
        for reason in reasons_in(row):
            self._review_reasons.labels(reason).inc()
        for target in self._targets:
            self._count_answer(target, without_prefix(row, target))

    def _start_counts_at_zero(self) -> None:
        """Makes the series of every reason and class, so that its share exists before any case."""
        for reason in CHECKS:
            self._review_reasons.labels(reason)
        for target in self._targets:
            for label in target.classes:
                self._answers.labels(target_prefix(target) + label)

    def _count_answer(self, target: TargetSpec, cells: Row) -> None:
        """Counts the labels or the amount in a target's cells. A blank answer counts nowhere."""
        for label in cells.get("label", "").split(LABEL_SEPARATOR):
            if label:
                self._answers.labels(target_prefix(target) + label).inc()
        amount = cells.get("value", "")
        if amount != "":
            series = self._amounts.labels(target.name) if target.name else self._amounts
            series.observe(amount)
