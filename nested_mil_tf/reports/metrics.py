"""The figures of metrics.json that every task has. `Task.metrics` adds the rest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nested_mil_tf.calibration.statistics import mean_or_none, wilson_interval
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.results import measured_bags, pool_folds, right_bags
from nested_mil_tf.tasks.base import Figures, Metrics, Results, Task
from tf_records.records import configuration_name

_MOST_PERIODS = 12
_DAYS_FROM_MONDAY_TO_THURSDAY = 3
_FIGURE_TITLES = {
    "unflagged_share": "share not flagged",
    "unflagged_accuracy": "accuracy when not flagged",
    "mean_ap": "mean average precision",
    "micro_f1": "F1",
    "exact_match": "all labels right",
    "r2": "R2",
    "r2_log": "R2 of the logarithm",
}


def measurement_conditions(
    split: str, paper_protocol: bool = False, seen_in_training: bool = False
) -> Metrics:
    """Returns the entries of metrics.json that say on which cases, and how, it was measured."""
    protocol = "paper" if paper_protocol else "every_photo"
    return {"split": split, "protocol": protocol, "seen_in_training": seen_in_training}


def format_figures(figures: Mapping[str, Any], names: Iterable[str]) -> str:
    """Returns a text such as "accuracy 0.912, F1 0.870", without the figures that are unknown."""
    phrases = []
    for name in names:
        if figures.get(name) is not None:
            title = _FIGURE_TITLES.get(name, name.replace("_", " "))
            phrases.append(f"{title} {figures[name]:.3f}")
    return ", ".join(phrases)


def format_beside_baseline(figures: Figures, baseline: Figures) -> str:
    """Returns a text that sets the model's figures beside those of always giving one answer.

    It shows only the figures that the `baseline` has.
    """
    of_model = format_figures(figures, names=baseline)
    of_baseline = format_figures(baseline, names=baseline)
    return f"{of_model}. Always giving the same answer: {of_baseline}."


def all_metrics(results: Results, model: TargetModel, eleven_point: bool = False) -> Metrics:
    """Returns all figures of one target. `eleven_point` asks for VOC 2007's average precision."""
    task = model.task
    right = right_bags(model, results)
    constant_baseline = task.compare_with_baseline(
        model.calibration, results.estimates, results.given, results.truth
    ).baseline
    return {
        "bags": len(right),
        task.right_name: mean_or_none(right),
        f"{task.right_name}_interval": wilson_interval(right, results.groups),
        "unflagged_bags": int((~results.review).sum()),
        "unflagged_share": mean_or_none(~results.review),
        **task.metrics(results, model.calibration, eleven_point),
        "constant_baseline": constant_baseline,
        "per_configuration": _per_configuration(results, model),
    }


def _per_configuration(results: Results, model: TargetModel) -> Metrics:
    """Returns the main figures for each set of views that cases came with, commonest first."""
    right = right_bags(model, results)
    measured = measured_bags(model, results)
    configurations, configuration_of_bag, counts = np.unique(
        results.present, axis=0, return_inverse=True, return_counts=True
    )
    figures = {}
    for number in np.argsort(-counts, kind="stable"):
        name = configuration_name(model.schema.sub_bags, configurations[number]) or "(none)"
        has_configuration = configuration_of_bag == number
        figures[name] = {
            "bags": int(counts[number]),
            model.task.right_name: mean_or_none(right[has_configuration]),
            model.task.measure: mean_or_none(measured[has_configuration]),
        }
    return figures


def cross_validated_metrics(
    folds: Sequence[Results], model: TargetModel, eleven_point: bool = False
) -> Metrics:
    """Returns each figure's mean over the folds, and its standard deviation as NAME_std.

    Entries that are not one number, such as the figures by class, are computed on all folds' bags
    pooled. So are the task's `pooled_figures`, and the figures of the unflagged bags, since a fold
    may have few of those or none.
    """
    metrics = {"folds": len(folds), **all_metrics(pool_folds(folds), model, eleven_point)}
    by_fold = [all_metrics(fold, model, eleven_point) for fold in folds]
    scalar_names = [name for name, value in metrics.items() if isinstance(value, float)]
    for name in scalar_names:
        values = [fold[name] for fold in by_fold if fold[name] is not None]
        if name in model.task.pooled_figures or not values:
            continue
        metrics[f"{name}_std"] = float(np.std(values))
        if not name.startswith("unflagged_"):
            metrics[name] = float(np.mean(values))
    return metrics


def by_period(model: TargetModel, results: Results, dates: np.ndarray) -> list[Metrics]:
    """Returns the main figures for each period, the earliest first.

    `dates` has one for each row of the results. Cases without a date are left out.
    """
    periods = periods_of(dates)
    measured = measured_bags(model, results)
    rows = []
    for period in np.unique(periods[~np.isnat(periods)]):
        in_period = periods == period
        interval = model.task.measure_interval(measured[in_period], results.groups[in_period])
        rows.append(
            {
                "period": str(period),
                "bags": int(in_period.sum()),
                "measure": float(measured[in_period].mean()),
                "interval": interval,
                "unflagged_share": float((~results.review[in_period]).mean()),
            }
        )
    return rows


def periods_of(dates: np.ndarray) -> np.ndarray:
    """Returns each date's day, week, month or year: the shortest that gives few enough periods."""
    days = dates.astype("datetime64[D]")
    for periods in (days, mondays(days), days.astype("datetime64[M]")):
        if len(np.unique(periods)) <= _MOST_PERIODS:
            return periods
    return days.astype("datetime64[Y]")


def mondays(days: np.ndarray) -> np.ndarray:
    """Returns the Monday that begins each day's week. NumPy's own weeks begin on Thursdays."""
    thursdays = (days + _DAYS_FROM_MONDAY_TO_THURSDAY).astype("datetime64[W]")
    return thursdays.astype("datetime64[D]") - _DAYS_FROM_MONDAY_TO_THURSDAY


def input_worth(
    results: Results,
    model: TargetModel,
    photos_alone: np.ndarray,
    columns_alone: np.ndarray,
    without_each: Mapping[str, np.ndarray],
) -> Metrics:
    """Returns the main figures with the photos, the columns or one column hidden: an ablation.

    Args:
        photos_alone: the estimates [bags, estimates] with all columns hidden.
        columns_alone: the estimates with all photos hidden.
        without_each: by a column's name, the estimates with only that column hidden.
    """
    measure = model.task.measure
    with_all = _main_figures(results, model, results.estimates)
    hiding_each_column = {}
    for name, estimates in without_each.items():
        figures = _main_figures(results, model, estimates)
        figures["drop"] = _worsening(model.task, with_all[measure], figures[measure])
        hiding_each_column[name] = figures
    return {
        "photos_alone": _main_figures(results, model, photos_alone),
        "columns_alone": _main_figures(results, model, columns_alone),
        "both": with_all,
        "hiding_each_column": hiding_each_column,
    }


def view_ablation(results: Results, model: TargetModel, sub_bag_effects: np.ndarray) -> Metrics:
    """Returns, by view, what complete cases lose when it is hidden: the nested paper's Table 5b.

    `sub_bag_effects` [bags, views, estimates] is what each view adds to the estimates. The result
    is empty if the model has one view, or if no case has them all.
    """
    is_complete = results.present.all(axis=1)
    if len(model.schema.sub_bags) < 2 or not is_complete.any():
        return {}
    with_all = float(measured_bags(model, results)[is_complete].mean())
    losses = {}
    for position, view in enumerate(model.schema.sub_bags):
        hidden = _with_estimates(results, model, results.estimates - sub_bag_effects[:, position])
        without = float(measured_bags(model, hidden)[is_complete].mean())
        losses[view] = {
            "bags": int(is_complete.sum()),
            model.task.measure: without,
            "drop": _worsening(model.task, with_all, without),
        }
    return losses


def _main_figures(results: Results, model: TargetModel, estimates: np.ndarray) -> Metrics:
    """Returns the task's main figures, had the model given these estimates for the same bags."""
    metrics = all_metrics(_with_estimates(results, model, estimates), model)
    return {name: metrics[name] for name in model.task.main_figures}


def _with_estimates(results: Results, model: TargetModel, estimates: np.ndarray) -> Results:
    """Returns the results with other estimates and the answers that follow; `review` is kept."""
    decision = model.calibration.decide(estimates)
    return replace(
        results, estimates=estimates, given=decision.given, confidence=decision.confidence
    )


def _worsening(task: Task, with_all: float, without: float) -> float:
    """Returns how much worse the task's measure is without an input. Negative is better."""
    return without - with_all if task.lower_is_better else with_all - without
