"""The figures of classes.html, confusion.html and curves.html: results class by class."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.lazy_imports import sklearn_metrics
from nested_mil_tf.reports.pages.charts import Axis, Chart, Series, thinned_line
from nested_mil_tf.tasks.base import Metrics, Results
from nested_mil_tf.tasks.label_metrics import answer_counts

_MOST_ROWS = 500
_MOST_IN_MATRIX = 40
_MOST_MIX_UPS = 5
_MOST_CURVES = 100


class MixUp(NamedTuple):
    """Counts the cases of one class that the model took for another."""

    truth: str
    answer: str
    bags: int


@dataclass(frozen=True)
class ConfusionMatrix:
    """Holds a confusion matrix that is small enough to draw."""

    classes: list[str]
    counts: list[list[int]]
    """A row for each true class, and a column for each answer."""
    mix_ups: list[MixUp]
    """The few commonest."""


def class_rows(metrics: Metrics, figure: str, in_order: bool) -> list[tuple[str, Metrics]]:
    """Returns the name and the figures of the classes to list: the weakest, if there are too many.

    Args:
        figure: the name of the figure by which a class is weak, such as "recall".
        in_order: whether to keep the classes' order. Otherwise the weakest come first, and the
            classes without cases last.
    """
    per_class = metrics["per_class"]

    def strength(name: str) -> tuple[bool, float]:
        """Returns a sort key that puts the weakest class first, and those without cases last."""
        has_no_cases = not per_class[name]["bags"]
        return has_no_cases, per_class[name][figure] or 0

    names = sorted(per_class, key=strength)[:_MOST_ROWS]
    if in_order:
        names = [name for name in per_class if name in names]
    return [(name, per_class[name]) for name in names]


def confusion_matrix(model: TargetModel, results: Results) -> ConfusionMatrix:
    """Returns the matrix. If there are too many classes, it has those in the commonest mix-ups."""
    names = model.spec.classes
    counts = answer_counts(results)
    mix_ups = []
    confused_classes = []
    for (truth, answer), count in counts.most_common():
        if truth != answer:
            mix_ups.append(MixUp(names[truth], names[answer], count))
            confused_classes += [truth, answer]
    confused_first = list(dict.fromkeys([*confused_classes, *range(len(names))]))
    shown = sorted(confused_first[:_MOST_IN_MATRIX])
    return ConfusionMatrix(
        classes=[names[position] for position in shown],
        counts=[[counts[truth, answer] for answer in shown] for truth in shown],
        mix_ups=mix_ups[:_MOST_MIX_UPS],
    )


def precision_recall_curves(model: TargetModel, results: Results, metrics: Metrics) -> list[Chart]:
    """Returns a chart for each label that some case has, commonest first, up to a limit.

    A mark shows the precision and recall at the model's own threshold.
    """
    names = model.spec.classes
    case_counts = np.array([metrics["per_class"][name]["bags"] for name in names])
    chart_count = min(np.count_nonzero(case_counts), _MOST_CURVES)
    charts = []
    for label in np.argsort(-case_counts, kind="stable")[:chart_count]:
        is_known = results.known[:, label] > 0
        precision, recall, _ = sklearn_metrics.precision_recall_curve(
            results.targets[is_known, label],
            results.estimates[is_known, label],
            drop_intermediate=True,
        )
        # The last point, precision 1 at recall 0, belongs to no threshold.
        precision[-1] = precision[-2]
        series = [thinned_line(recall, precision)]
        figures = metrics["per_class"][names[label]]
        if figures["precision"] is not None:
            series.append(Series("mark", [(figures["recall"], figures["precision"])]))
        charts.append(
            Chart(names[label], Axis("Recall", (0, 1)), Axis("Precision", (0, 1)), series)
        )
    return charts
