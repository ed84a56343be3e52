"""Results class by class: the table, the confusion matrix and precision-recall curves."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import precision_recall_curve

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.pages.charts import Axis, Chart, Series, line
from nested_mil_tf.tasks.base import Metrics, Results
from nested_mil_tf.tasks.label_metrics import answer_counts

_MOST_ROWS = 500
_MOST_IN_MATRIX = 40
_MOST_MIX_UPS = 5
_MOST_CURVES = 100


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    counts: list[list[int]]
    """A row for each true class, and a column for each answer."""
    mix_ups: list[tuple[str, str, int]]
    """The commonest: the truth, the answer and how many bags."""


@dataclass(frozen=True)
class LabelErrors:
    """Of one bag."""

    added: dict[str, float]
    """The labels given wrongly and their probabilities, surest error first; so too `missed`."""
    missed: dict[str, float]
    found: list[str]

    @property
    def names(self) -> list[str]:
        """Evidence for the labels that were right says nothing about the mistake."""
        return [*self.added, *self.missed]


def label_errors(model: TargetModel, results: Results, row: int) -> LabelErrors:
    given, true, known = results.given[row], results.targets[row] > 0, results.known[row] > 0
    probabilities = results.estimates[row]

    def labels(chosen: np.ndarray) -> dict[str, float]:
        columns = np.flatnonzero(chosen).tolist()
        columns.sort(key=lambda at: -abs(probabilities[at] - true[at]))
        return {model.spec.classes[at]: float(probabilities[at]) for at in columns}

    added, missed = labels(given & ~true & known), labels(~given & true & known)
    return LabelErrors(added, missed, list(labels(given & true)))


def class_rows(metrics: Metrics, key: str, in_order: bool) -> list[tuple[str, Metrics]]:
    """The weakest by the figure `key`: in the classes' order, or weakest first and unseen last."""
    rows = metrics["per_class"].items()
    weakest = dict(
        sorted(rows, key=lambda row: (not row[1]["bags"], row[1][key] or 0))[:_MOST_ROWS]
    )
    return [row for row in rows if row[0] in weakest] if in_order else list(weakest.items())


def confusion(model: TargetModel, results: Results) -> Confusion:
    """Of too many classes to draw, the matrix keeps those in the commonest mix-ups."""
    names, counts = model.spec.classes, answer_counts(results)
    pairs = [(pair, count) for pair, count in counts.most_common() if pair[0] != pair[1]]
    by_interest = dict.fromkeys([*(at for pair, _ in pairs for at in pair), *range(len(names))])
    kept = sorted(list(by_interest)[:_MOST_IN_MATRIX])
    return Confusion(
        [names[at] for at in kept],
        [[counts[row, column] for column in kept] for row in kept],
        [(names[row], names[column], count) for (row, column), count in pairs[:_MOST_MIX_UPS]],
    )


def precision_recall_curves(model: TargetModel, results: Results, metrics: Metrics) -> list[Chart]:
    """For the labels that some bag has, commonest first."""
    bags = np.array([metrics["per_class"][name]["bags"] for name in model.spec.classes])
    charts = []
    for at in np.argsort(-bags, kind="stable")[: min(np.count_nonzero(bags), _MOST_CURVES)]:
        name, known = model.spec.classes[at], results.known[:, at] > 0
        precision, recall, _ = precision_recall_curve(
            results.targets[known, at], results.estimates[known, at], drop_intermediate=True
        )
        # The last point, precision 1 at recall 0, belongs to no threshold.
        precision[-1] = precision[-2]
        series = [line(recall, precision)]
        row = metrics["per_class"][name]
        if row["precision"] is not None:
            series.append(Series("mark", [(row["recall"], row["precision"])]))
        charts.append(Chart(name, Axis("Recall", (0, 1)), Axis("Precision", (0, 1)), series))
    return charts
