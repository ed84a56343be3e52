"""Charts of what the model's confidence is worth."""

import numpy as np

from nested_mil_tf.calibration.statistics import wilson_interval
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.pages.charts import Chart, Series, line, share_axis
from nested_mil_tf.reports.results import right_bags
from nested_mil_tf.tasks.base import Metrics, Results
from nested_mil_tf.tasks.label_metrics import calibration_bins


def calibration_chart(pairs: tuple[np.ndarray, ...], stated: str, came_true: str) -> Chart:
    said, seen, groups = pairs
    dots = [
        (said[own].mean(), seen[own].mean(), *wilson_interval(seen[own], groups[own]))
        for own in calibration_bins(said)
    ]
    return Chart(
        "Calibration",
        share_axis(stated),
        share_axis(came_true),
        [
            Series("guide", [(0, 0), (1, 1)], "Perfect"),
            Series("dots", dots, "Seen, with 95% interval"),
        ],
    )


def ladder_chart(model: TargetModel) -> Chart:
    rungs = sorted(map(tuple, model.calibration.rule.ladder))
    own = [rung for rung in rungs if rung[0] == model.calibration.rule.target_accuracy]
    return Chart(
        "What another target would let through",
        share_axis("Target accuracy", rungs[0][0]),
        share_axis("Answers sure enough"),
        [Series("line", rungs), Series("cloud", rungs), Series("mark", own, "This model's target")],
    )


def coverage_chart(model: TargetModel, results: Results, metrics: Metrics) -> Chart:
    order = np.argsort(-results.confidence, kind="stable")
    ranked = results.confidence[order]
    # No bar for review can part bags of equal confidence.
    taken = np.flatnonzero(ranked > np.append(ranked[1:], -1)) + 1
    accuracy = np.cumsum(right_bags(model, results)[order])[taken - 1] / taken
    target = metrics["target_accuracy"]
    series = [
        Series("guide", [(0, target), (1, target)], "Target"),
        line([0, *(taken / len(order))], [accuracy[0], *accuracy], "Surest cases first"),
    ]
    if metrics["unflagged_accuracy"] is not None:
        flag = (metrics["unflagged_share"], metrics["unflagged_accuracy"])
        series.append(Series("mark", [flag], "Not flagged"))
    lowest = min(point[1] for one in series for point in one.points)
    return Chart(
        "Accuracy against coverage",
        share_axis("Answers not flagged"),
        share_axis("Of those, right", lowest),
        series,
    )
