"""Results class by class: the table, the confusion matrix and precision-recall curves."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import precision_recall_curve

from nested_mil_tf.evaluation.report.charts import Axis, Chart, Series, line
from nested_mil_tf.evaluation.results import right_bags
from nested_mil_tf.serving.model import Model
from nested_mil_tf.tasks.base import Metrics, Results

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


def weakest_first(metrics: Metrics, key: str) -> list[tuple[str, Metrics]]:
    """By the figure `key`. Classes that no bag has come last."""
    rows = metrics["per_class"].items()
    return sorted(rows, key=lambda row: (not row[1]["bags"], row[1][key] or 0))[:_MOST_ROWS]


def confusion(model: Model, results: Results, metrics: Metrics) -> Confusion:
    """Of too many classes to draw, the matrix keeps those in the commonest mix-ups."""
    names, wrong = model.data.classes, ~right_bags(model, results)
    true, given = (marks[wrong].argmax(axis=1) for marks in (results.targets, results.given))
    pairs = Counter(zip(true.tolist(), given.tolist(), strict=True)).most_common()
    by_interest = dict.fromkeys([*(at for pair, _ in pairs for at in pair), *range(len(names))])
    kept = sorted(list(by_interest)[:_MOST_IN_MATRIX])
    return Confusion(
        [names[at] for at in kept],
        [[metrics["confusion_matrix"][row][column] for column in kept] for row in kept],
        [(names[row], names[column], count) for (row, column), count in pairs[:_MOST_MIX_UPS]],
    )


def precision_recall_curves(model: Model, results: Results, metrics: Metrics) -> list[Chart]:
    """For the labels that some bag has, commonest first."""
    bags = np.array([metrics["per_class"][name]["bags"] for name in model.data.classes])
    charts = []
    for at in np.argsort(-bags, kind="stable")[: min(np.count_nonzero(bags), _MOST_CURVES)]:
        name, known = model.data.classes[at], results.known[:, at] > 0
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
