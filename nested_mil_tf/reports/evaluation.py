"""What is known of one target after `evaluate`, and of the cases over all their targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nested_mil_tf.model.model import Model
from nested_mil_tf.reports.results import right_bags
from nested_mil_tf.tasks.base import Metrics, Results
from nested_mil_tf.tasks.shares import interval
from tf_records.records import Records

if TYPE_CHECKING:
    from nested_mil_tf.reports.pages.mistakes import Mistake


@dataclass
class Evaluation:
    model: Model
    records: Records
    results: Results
    metrics: Metrics
    training: dict[str, Any]
    """Empty for a run that has not finished."""
    mistakes: Sequence["Mistake"]


def of_whole_cases(parts: Sequence[Evaluation]) -> Metrics:
    """A case counts by the targets that are known of it. An amount is right inside its interval."""
    bags = np.unique(np.concatenate([own.results.bags for own in parts]))
    right, passes = np.ones(len(bags), bool), np.ones(len(bags), bool)
    for own in parts:
        rows = bags.searchsorted(own.results.bags)
        right[rows] &= right_bags(own.model, own.results)
        passes[rows] &= ~own.results.review
    groups = parts[0].records.group_numbers[bags]
    return {
        "split": parts[0].metrics["split"],
        "seen_in_training": any(own.metrics["seen_in_training"] for own in parts),
        "bags": len(bags),
        "right_in_all": float(right.mean()),
        "unflagged_bags": int(passes.sum()),
        "unflagged_share": float(passes.mean()),
        "unflagged_right_in_all": float(right[passes].mean()) if passes.any() else None,
        "unflagged_interval": interval(right[passes], groups[passes]) if passes.any() else None,
        "targets": {own.model.target.name: own.metrics for own in parts},
    }
