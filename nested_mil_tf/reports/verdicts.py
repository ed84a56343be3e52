"""Whether a promise was kept, by one rule for labels, amounts and a class's recall."""

from collections.abc import Iterable

import numpy as np

from nested_mil_tf.calibration.statistics import mean_or_none, wilson_interval
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.outcomes import Outcome
from nested_mil_tf.tasks.base import Metrics, Results

KEPT, TOO_FEW, BROKEN = "kept", "too few to tell", "broken"


def judged_promise(
    model: TargetModel,
    outcome: Outcome,
    results: Results | None,
    in_use: Metrics | None,
    was_seen: bool = False,
) -> Metrics:
    """Holds a target's unflagged answers against its promise.

    `in_use` has the figures of the spot checks, whose alarm outweighs these cases. If the model
    has learnt from any of them, they can break a promise, but can't show that it is kept.
    """
    passed = ~outcome.flagged
    promised = model.calibration.rule.promised
    promise = _judged(outcome.right[passed], outcome.groups[passed], promised, was_seen)
    promise["alarm"] = in_use and in_use["alarm"]
    if promise["alarm"]:
        promise["verdict"] = BROKEN
    promise["recall"] = {}
    if results is not None:
        flagged = outcome.flagged[outcome.bags.searchsorted(results.bags)]
        promise["recall"] = _judged_recalls(model, results, flagged, was_seen)
    return promise


def worst_verdict(promises: Iterable[Metrics]) -> str | None:
    """Sums up these promises and their recalls. Returns None if nothing was promised."""
    verdicts = {
        part["verdict"] for promise in promises for part in (promise, *promise["recall"].values())
    }
    return next((verdict for verdict in (BROKEN, TOO_FEW, KEPT) if verdict in verdicts), None)


def falls_short(promise: Metrics) -> bool:
    """Whether a measured share is under its promise, be it only by chance."""
    return any(
        part["promised"] and part["bags"] and part["right"] < part["promised"]
        for part in (promise, *promise["recall"].values())
    )


def _judged_recalls(
    model: TargetModel, results: Results, flagged: np.ndarray, was_seen: bool
) -> Metrics:
    recalls = {}
    for name, promised in model.calibration.rule.promised_recalls.items():
        column = model.spec.classes.index(name)
        has_class = results.targets[:, column] > 0
        caught = results.given[has_class, column] | flagged[has_class]
        recalls[name] = _judged(caught, results.groups[has_class], promised, was_seen)
    return recalls


def _judged(
    right: np.ndarray, groups: np.ndarray, promised: float | None, was_seen: bool
) -> Metrics:
    """A promise is kept or broken only if the whole 95% interval lies on one side of it."""
    ends = wilson_interval(right, groups) if len(right) else None
    if promised is None:
        verdict = None
    elif ends and ends[1] < promised:
        verdict = BROKEN
    elif ends and ends[0] >= promised and not was_seen:
        verdict = KEPT
    else:
        verdict = TOO_FEW
    return {
        "verdict": verdict,
        "promised": promised,
        "bags": len(right),
        "right_bags": int(right.sum()),
        "right": mean_or_none(right),
        "interval": ends,
    }
