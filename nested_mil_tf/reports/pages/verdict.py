"""The headline: how often the model is right, and whether the review flag keeps its promise."""

from dataclasses import dataclass
from typing import Literal

from nested_mil_tf.model.model import Model
from nested_mil_tf.reports.results import right_bags
from nested_mil_tf.tasks.base import Metrics, Results
from nested_mil_tf.tasks.review_bar import REVIEW_EVERYTHING
from nested_mil_tf.tasks.shares import interval

Target = Literal[
    "none", "out_of_reach", "all_flagged", "met", "unconfirmed", "missed_within_chance", "missed"
]


@dataclass(frozen=True)
class Verdict:
    unflagged: int
    unflagged_interval: list[float] | None
    target: Target


def verdict(model: Model, results: Results, metrics: Metrics) -> Verdict:
    right = right_bags(model, results)
    unflagged = right[~results.review]
    ends = interval(unflagged, results.groups[~results.review]) if len(unflagged) else None
    target: Target
    if model.calibration.promised is None:
        target = "none"
    elif model.calibration.review_below == REVIEW_EVERYTHING:
        target = "out_of_reach"
    elif ends is None:
        target = "all_flagged"
    elif metrics["unflagged_accuracy"] >= model.calibration.target_accuracy:
        target = "met" if ends[0] >= model.calibration.target_accuracy else "unconfirmed"
    else:
        target = (
            "missed_within_chance" if ends[1] >= model.calibration.target_accuracy else "missed"
        )
    return Verdict(len(unflagged), ends, target)
