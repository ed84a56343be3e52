"""The charts of confidence.html, which show what the model's confidence is worth."""

import numpy as np

from nested_mil_tf.calibration.statistics import wilson_interval
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.pages.charts import Chart, Series, share_axis, thinned_line
from nested_mil_tf.reports.results import right_bags
from nested_mil_tf.tasks.base import Metrics, Results
from nested_mil_tf.tasks.label_metrics import calibration_bins


def calibration_chart(pairs: tuple[np.ndarray, ...], x_title: str, y_title: str) -> Chart:
    """Returns a reliability diagram: how often each stated probability came true.

    `pairs` is from `Task.forecasts`. It holds three arrays of one length: the stated probabilities,
    whether each came true, and the group of each one's case.
    """
    stated, came_true, groups = pairs
    dots = []
    for in_bin in calibration_bins(stated):
        low, high = wilson_interval(came_true[in_bin], groups[in_bin])
        dots.append((stated[in_bin].mean(), came_true[in_bin].mean(), low, high))
    return Chart(
        "Calibration",
        share_axis(x_title),
        share_axis(y_title),
        [
            Series("guide", [(0, 0), (1, 1)], "Perfect"),
            Series("dots", dots, "Seen, with 95% interval"),
        ],
    )


def ladder_chart(model: TargetModel) -> Chart:
    """Returns a chart of the share of answers that would go unflagged at each target accuracy.

    The points are the rule's `ladder`: a few targets that training tried on the held-out cases.
    """
    rule = model.calibration.rule
    points = sorted((accuracy, share) for accuracy, share in rule.ladder)
    chosen = [(accuracy, share) for accuracy, share in points if accuracy == rule.target_accuracy]
    lowest_accuracy = min(accuracy for accuracy, _ in points)
    return Chart(
        "What another target would let through",
        share_axis("Target accuracy", lowest_accuracy),
        share_axis("Answers sure enough"),
        [
            Series("line", points),
            Series("cloud", points),
            Series("mark", chosen, "This model's target"),
        ],
    )


def coverage_chart(model: TargetModel, results: Results, metrics: Metrics) -> Chart:
    """Returns the accuracy-coverage curve: how right the surest answers are, as more are taken."""
    surest_first = np.argsort(-results.confidence, kind="stable")
    confidence = results.confidence[surest_first]
    right_so_far = np.cumsum(right_bags(model, results)[surest_first])
    # No threshold can part cases of equal confidence, so only the last of them gives a point.
    is_last_of_ties = confidence > np.append(confidence[1:], -1)
    taken_counts = np.flatnonzero(is_last_of_ties) + 1
    accuracy = right_so_far[is_last_of_ties] / taken_counts
    coverage = taken_counts / len(confidence)

    target = metrics["target_accuracy"]
    all_series = [
        Series("guide", [(0, target), (1, target)], "Target"),
        thinned_line([0, *coverage], [accuracy[0], *accuracy], "Surest cases first"),
    ]
    if metrics["unflagged_accuracy"] is not None:
        operating_point = (metrics["unflagged_share"], metrics["unflagged_accuracy"])
        all_series.append(Series("mark", [operating_point], "Not flagged"))
    lowest_accuracy = min(y for series in all_series for _, y in series.points)
    return Chart(
        "Accuracy against coverage",
        share_axis("Answers not flagged"),
        share_axis("Of those, right", lowest_accuracy),
        all_series,
    )
