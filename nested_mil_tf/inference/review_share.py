"""One `--review_share` for several targets, whose doubts often fall on the same cases."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import stats

from nested_mil_tf.calibration.review_budget import priority_threshold
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.review.other_reasons import either
from nested_mil_tf.tasks.base import HeldOut

_LEAST_COMMON_CASES = 100
_RANDOM_PAIRINGS = 10_000


class Doubts(NamedTuple):
    """One target's held-out evidence, before any of the share is spent."""

    bags: np.ndarray
    ranks: np.ndarray
    """From 0 to 1, by how much a review is worth. All are 0 for a target with a rule of its own."""
    is_unsure: np.ndarray
    other_reasons: np.ndarray

    @classmethod
    def of(cls, calibration: Any, held_out: HeldOut, takes_part: bool) -> Self:
        evidence = held_out.as_served()
        decision = calibration.decide(calibration.estimates(evidence.scores, evidence.error_cues))
        ranks = np.zeros(len(evidence.bags))
        if takes_part and len(ranks):
            ranks = stats.rankdata(decision.priority, method="min") / len(ranks)
        return cls(evidence.bags, ranks, decision.unsure.numpy(), evidence.flagged_anyway)


def target_shares(targets: Sequence[Doubts], share: float) -> tuple[list[float], float | None]:
    """Returns the share that each target is to flag, so that together they flag `share` of cases.

    Each doubts as many of its answers as the next. Also returns the share that is flagged anyway.
    """
    if not all(len(target.bags) for target in targets):
        return [share] * len(targets), None
    paired = list(zip(targets, _rows_of_the_same_cases(targets), strict=True))
    ranks = np.max([target.ranks[rows] for target, rows in paired], axis=0)
    is_unsure = np.any([target.is_unsure[rows] for target, rows in paired], axis=0)
    other_reasons = np.max([target.other_reasons[rows] for target, rows in paired], axis=0)
    flagged_anyway = either(is_unsure, other_reasons)
    threshold = priority_threshold(ranks, flagged_anyway, share)
    shares = [
        float(either(target.is_unsure | (target.ranks > threshold), target.other_reasons).mean())
        for target in targets
    ]
    return shares, float(flagged_anyway.mean())


def asked_share(models: Sequence[TargetModel]) -> float | None:
    """Returns the largest share of cases that a `--review_share` asked to have flagged."""
    return max(filter(None, (model.calibration.review_share for model in models)), default=None)


def _rows_of_the_same_cases(targets: Sequence[Doubts]) -> list[np.ndarray]:
    """Returns each target's rows for the cases that all have. Too few are paired at random."""
    common = reduce(np.intersect1d, [target.bags for target in targets])
    if len(common) >= min(_LEAST_COMMON_CASES, max(len(target.bags) for target in targets) / 2):
        return [np.intersect1d(target.bags, common, return_indices=True)[1] for target in targets]
    random = np.random.default_rng(0)
    return [random.integers(len(target.bags), size=_RANDOM_PAIRINGS) for target in targets]
