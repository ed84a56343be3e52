"""What the server tells Prometheus."""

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

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """Labels come only from the model, so no request can make them grow."""

    def __init__(self, card: ModelCard) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict[str, Any] = {"namespace": "nested_mil", "registry": self.registry}
        self.seconds = Histogram("request_seconds", "Of answered cases.", buckets=_SECONDS, **ours)
        self.responses = Counter("responses", "To /predict.", ["code"], **ours)
        self.in_progress = Gauge("cases_in_progress", "Arriving, waiting or running.", **ours)
        self._cases = Counter("cases", "That were answered.", **ours)
        self._flagged = Counter("flagged_cases", "That need a person.", **ours)
        self._reasons = Counter("review_reasons", "Cases with each.", ["reason"], **ours)
        self._labels = Counter("answers", "Cases given each label.", ["label"], **ours)
        names = ["target"] * (len(card.targets) > 1)
        self._values = Summary("value", "The amounts that were given.", names, **ours)
        # From zero, so that a share exists before its first case.
        for reason in CHECKS:
            self._reasons.labels(reason)
        self._targets = card.targets
        for target in self._targets:
            for label in target.classes:
                self._labels.labels(target_prefix(target) + label)

    def count(self, row: Row) -> None:
        self._cases.inc()
        self._flagged.inc(row["review"])
        for reason in reasons_in(row):
            self._reasons.labels(reason).inc()
        for target in self._targets:
            cells = without_prefix(row, target)
            for label in filter(None, cells.get("label", "").split(LABEL_SEPARATOR)):
                self._labels.labels(target_prefix(target) + label).inc()
            if cells.get("value", "") != "":
                values = self._values.labels(target.name) if target.name else self._values
                values.observe(cells["value"])
