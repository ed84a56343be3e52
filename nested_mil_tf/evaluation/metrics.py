"""The figures of metrics.json that every task has. A task adds its own."""

from collections.abc import Sequence

import numpy as np

from nested_mil_tf.evaluation.results import pooled, right_bags
from nested_mil_tf.serving.model import Model
from nested_mil_tf.tasks.base import Metrics, Results, Truth
from nested_mil_tf.tasks.shares import interval, mean_or_none
from tf_records.records import configuration_name


def setting(split: str, paper_protocol: bool = False, seen_in_training: bool = False) -> Metrics:
    protocol = "paper" if paper_protocol else "every_photo"
    return {"split": split, "protocol": protocol, "seen_in_training": seen_in_training}


def all_metrics(results: Results, model: Model, eleven_point: bool = False) -> Metrics:
    right, passed, name = right_bags(model, results), ~results.review, model.task.right_name
    configurations, kinds = np.unique(results.present, axis=0, return_inverse=True)
    return {
        "bags": len(right),
        name: mean_or_none(right),
        f"{name}_interval": interval(right),
        "unflagged_share": mean_or_none(passed),
        "unflagged_accuracy": mean_or_none(right[passed]),
        **model.task.metrics(results, model.calibration, eleven_point),
        "per_configuration": {
            configuration_name(model.data.sub_bags, configurations[kind]): {
                "bags": int((kinds == kind).sum()),
                name: mean_or_none(right[kinds == kind]),
            }
            for kind in np.argsort(-np.bincount(kinds), kind="stable")
        },
    }


def cross_validated_metrics(
    folds: Sequence[Results], model: Model, eleven_point: bool = False
) -> Metrics:
    """Each figure's mean over the folds and its standard deviation; tables are of all bags."""
    metrics = {"folds": len(folds), **all_metrics(pooled(folds), model, eleven_point)}
    by_fold = [all_metrics(fold, model, eleven_point) for fold in folds]
    # A small fold's largest class, and its calibration error, are mostly chance.
    of_all_bags = {"target_accuracy", "largest_class_baseline", "calibration_error"}
    for name in [name for name, value in metrics.items() if isinstance(value, float)]:
        values = [fold[name] for fold in by_fold if fold[name] is not None]
        if name not in of_all_bags and values:
            metrics[name], metrics[f"{name}_std"] = float(np.mean(values)), float(np.std(values))
    return metrics


def hiding_losses(results: Results, model: Model, sub_bag_effects: np.ndarray) -> Metrics:
    """The paper's Table 5b: what complete bags lose when each sub-bag is hidden."""
    complete = results.present.all(axis=1)
    if len(model.data.sub_bags) < 2 or not complete.any():
        return {}
    task, truth = model.task, Truth(results.targets[complete], results.known[complete])
    with_all = float(right_bags(model, results)[complete].mean())
    losses = {}
    for at, sub_bag in enumerate(model.data.sub_bags):
        decision = model.calibration.decide((results.estimates - sub_bag_effects[:, at])[complete])
        without = float(task.is_right(decision.given.numpy(), truth).mean())
        losses[sub_bag] = {
            "bags": int(complete.sum()),
            task.right_name: without,
            "drop": with_all - without,
        }
    return losses
