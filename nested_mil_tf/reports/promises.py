"""Whether a promise was kept, by one rule for labels, amounts and a class's recall.

A model's promise is the share of its unflagged answers that will be right. It may also promise,
for a class, the share of that class's cases that it will name or flag: the recall.
"""

from collections.abc import Iterable

import numpy as np

from nested_mil_tf.calibration.statistics import mean_or_none, wilson_interval
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.outcomes import Outcome
from nested_mil_tf.tasks.base import Metrics, Results

KEPT = "kept"
TOO_FEW = "too few to tell"
BROKEN = "broken"


def check_promise(
    model: TargetModel,
    outcome: Outcome,
    results: Results | None,
    spot_checks: Metrics | None,
    was_seen: bool = False,
) -> Metrics:
    """Returns the verdict on a target's promise and its figures: "promise" in metrics.json.

    Args:
        spot_checks: what `promise_in_use` returned. If its alarm rang, the promise is broken,
            whatever these cases show.
        was_seen: whether the model has learnt from any of the cases. They can then break a
            promise, but can't show that it is kept.
    """
    unflagged = ~outcome.flagged
    promised = model.calibration.rule.promised
    promise = check_share(outcome.right[unflagged], outcome.groups[unflagged], promised, was_seen)
    promise["alarm"] = spot_checks["alarm"] if spot_checks else None
    if promise["alarm"]:
        promise["verdict"] = BROKEN
    promise["recall"] = {}
    if results is not None:
        flagged = outcome.flagged[outcome.bags.searchsorted(results.bags)]
        promise["recall"] = _check_recalls(model, results, flagged, was_seen)
    return promise


def worst_verdict(promises: Iterable[Metrics]) -> str | None:
    """Returns the worst verdict on these promises and their recalls, or None if none was made."""
    verdicts = set()
    for promise in promises:
        verdicts |= {part["verdict"] for part in _with_recalls(promise)}
    for verdict in (BROKEN, TOO_FEW, KEPT):
        if verdict in verdicts:
            return verdict
    return None


def falls_short(promise: Metrics) -> bool:
    """Whether a measured share is under its promise, be it only by chance."""
    return any(
        part["promised"] and part["bags"] and part["right"] < part["promised"]
        for part in _with_recalls(promise)
    )


def _with_recalls(promise: Metrics) -> list[Metrics]:
    """Returns the figures of the main promise, and then those of each promised recall."""
    return [promise, *promise["recall"].values()]


def _check_recalls(
    model: TargetModel, results: Results, flagged: np.ndarray, was_seen: bool
) -> Metrics:
    """Returns the verdict on each promised recall, by class. A flagged case counts as caught."""
    recalls = {}
    for name, promised in model.calibration.rule.promised_recalls.items():
        column = model.spec.classes.index(name)
        has_class = results.targets[:, column] > 0
        caught = results.given[has_class, column] | flagged[has_class]
        recalls[name] = check_share(caught, results.groups[has_class], promised, was_seen)
    return recalls


def check_share(
    right: np.ndarray, groups: np.ndarray, promised: float | None, was_seen: bool
) -> Metrics:
    """Returns the share of cases that `right` marks, and whether it reaches the promised one.

    A promise is kept or broken only if the whole 95% interval lies on one side of it.
    """
    interval = wilson_interval(right, groups) if len(right) else None
    verdict = None
    if promised is not None:
        verdict = TOO_FEW
        if interval:
            low, high = interval
            if high < promised:
                verdict = BROKEN
            elif low >= promised and not was_seen:
                verdict = KEPT
    return {
        "verdict": verdict,
        "promised": promised,
        "bags": len(right),
        "right_bags": int(right.sum()),
        "right": mean_or_none(right),
        "interval": interval,
    }
