"""The figures of metrics.json that every task has. A task adds its own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nested_mil_tf.calibration.statistics import mean_or_none, wilson_interval
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.results import measured_bags, pooled, right_bags
from nested_mil_tf.tasks.base import Figures, Metrics, Results, Task
from tf_records.records import configuration_name


def setting(split: str, paper_protocol: bool = False, seen_in_training: bool = False) -> Metrics:
    protocol = "paper" if paper_protocol else "every_photo"
    return {"split": split, "protocol": protocol, "seen_in_training": seen_in_training}


_WORDS = {
    "unflagged_share": "share not flagged",
    "unflagged_accuracy": "accuracy when not flagged",
    "mean_ap": "mean average precision",
    "micro_f1": "F1",
    "exact_match": "all labels right",
    "r2": "R2",
    "r2_log": "R2 of the logarithm",
}


def in_words(figures: Mapping[str, Any], names: Iterable[str]) -> str:
    known = (name for name in names if figures.get(name) is not None)
    return ", ".join(f"{_WORDS.get(n, n.replace('_', ' '))} {figures[n]:.3f}" for n in known)


def beside_guess(own: Figures, guess: Figures) -> str:
    """The figures that `guess` has."""

    return f"{in_words(own, guess)}. Always giving the same answer: {in_words(guess, guess)}."


def all_metrics(results: Results, model: TargetModel, eleven_point: bool = False) -> Metrics:
    task, right = model.task, right_bags(model, results)
    measured = measured_bags(model, results)
    configurations, kinds = np.unique(results.present, axis=0, return_inverse=True)
    return {
        "bags": len(right),
        task.right_name: mean_or_none(right),
        f"{task.right_name}_interval": wilson_interval(right, results.groups),
        "unflagged_bags": int((~results.review).sum()),
        "unflagged_share": mean_or_none(~results.review),
        **task.metrics(results, model.calibration, eleven_point),
        "constant_baseline": task.against_guess(
            model.calibration, results.estimates, results.given, results.truth
        )[1],
        "per_configuration": {
            configuration_name(model.schema.sub_bags, configurations[kind]) or "(none)": {
                "bags": int((kinds == kind).sum()),
                task.right_name: mean_or_none(right[kinds == kind]),
                task.measure: mean_or_none(measured[kinds == kind]),
            }
            for kind in np.argsort(-np.bincount(kinds), kind="stable")
        },
    }


def cross_validated_metrics(
    folds: Sequence[Results], model: TargetModel, eleven_point: bool = False
) -> Metrics:
    """Gives each figure's mean over the folds and its standard deviation.

    Tables are of all bags together. So are the figures of the unflagged ones, since a fold may
    have few of those or none.
    """
    metrics = {"folds": len(folds), **all_metrics(pooled(folds), model, eleven_point)}
    by_fold = [all_metrics(fold, model, eleven_point) for fold in folds]
    for name in [name for name, value in metrics.items() if isinstance(value, float)]:
        values = [fold[name] for fold in by_fold if fold[name] is not None]
        if name in model.task.pooled_figures or not values:
            continue
        metrics[f"{name}_std"] = float(np.std(values))
        if not name.startswith("unflagged_"):
            metrics[name] = float(np.mean(values))
    return metrics


def main_figures(results: Results, model: TargetModel, estimates: np.ndarray) -> Metrics:
    """The task's main figures, had the model given these estimates for the same bags."""
    metrics = all_metrics(_with_estimates(results, model, estimates), model)
    return {name: metrics[name] for name in model.task.main_figures}


def input_worth(
    results: Results,
    model: TargetModel,
    photos_alone: np.ndarray,
    columns_alone: np.ndarray,
    without_each: Mapping[str, np.ndarray],
) -> Metrics:
    """From the estimates with all columns hidden, all photos hidden, and each column hidden."""
    both, measure = main_figures(results, model, results.estimates), model.task.measure
    without = {name: main_figures(results, model, own) for name, own in without_each.items()}
    return {
        "photos_alone": main_figures(results, model, photos_alone),
        "columns_alone": main_figures(results, model, columns_alone),
        "both": both,
        "hiding_each_column": {
            name: {**figures, "drop": _drop(model.task, both[measure], figures[measure])}
            for name, figures in without.items()
        },
    }


def hiding_losses(results: Results, model: TargetModel, sub_bag_effects: np.ndarray) -> Metrics:
    """The paper's Table 5b: what complete bags lose when each sub-bag is hidden."""
    complete = results.present.all(axis=1)
    if len(model.schema.sub_bags) < 2 or not complete.any():
        return {}
    with_all = float(measured_bags(model, results)[complete].mean())
    losses = {}
    for at, sub_bag in enumerate(model.schema.sub_bags):
        hidden = _with_estimates(results, model, results.estimates - sub_bag_effects[:, at])
        without = float(measured_bags(model, hidden)[complete].mean())
        losses[sub_bag] = {
            "bags": int(complete.sum()),
            model.task.measure: without,
            "drop": _drop(model.task, with_all, without),
        }
    return losses


def _with_estimates(results: Results, model: TargetModel, estimates: np.ndarray) -> Results:
    given, confidence, *_ = (part.numpy() for part in model.calibration.decide(estimates))
    return replace(results, estimates=estimates, given=given, confidence=confidence)


def _drop(task: Task, with_all: float, without: float) -> float:
    """How much worse the task's measure is without something."""
    return without - with_all if task.lower_is_better else with_all - without
