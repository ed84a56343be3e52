"""`--review_share`: spending a budget of reviews on the doubts that are most worth one.

Cases that are flagged for other reasons use up their part of the share first. Several targets may
spend one share together, and their doubts often fall on the same cases.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from nested_mil_tf.calibration.base import Calibration
from nested_mil_tf.calibration.calibration_set import CalibrationSet
from nested_mil_tf.calibration.statistics import chance_of_either

_ROUNDING = 1e-6
_FEWEST_COMMON_CASES = 100
_RANDOM_PAIRINGS = 10_000


class Doubts(NamedTuple):
    """Holds one target's held-out cases before any of the share is spent. All are [cases]."""

    bags: np.ndarray
    ranks: np.ndarray
    """The quantile of each case's priority. All are 0 if the target spends none of the share."""
    is_unsure: np.ndarray
    """Marks the cases that the target's rule flags already, as for a recall."""
    other_reasons: np.ndarray
    """Each case's chance of a flag for any reason but doubt."""

    @classmethod
    def of(cls, calibration: Calibration, cases: CalibrationSet, takes_part: bool) -> Self:
        """Ranks the cases as the served model would, if the target `takes_part` in the share."""
        served = cases.as_served()
        estimates = calibration.estimates(served.scores, served.error_cues)
        decision = calibration.decide(estimates)
        ranks = np.zeros(len(served.bags))
        if takes_part and len(ranks):
            ranks[:] = (np.sort(decision.priority).searchsorted(decision.priority) + 1) / len(ranks)
        is_too_large = calibration.rule.is_too_large(estimates)
        other_reasons = chance_of_either(is_too_large, served.flagged_anyway)
        return cls(served.bags, ranks, decision.unsure, other_reasons)


class DividedShare(NamedTuple):
    """Holds what each of several targets gets of one share."""

    target_shares: list[float]
    """The share of cases that each target is to flag, other reasons included."""
    flagged_anyway: float | None
    """The share that is flagged before any is spent. None if a target has no held-out cases."""


def priority_threshold(priorities: np.ndarray, flagged_anyway: np.ndarray, share: float) -> float:
    """Returns the priority above which to flag, so that at most `share` of the cases are flagged.

    Both arrays are [cases], and `flagged_anyway` is each case's chance of a flag in any event. If
    those flags alone pass the share, none of these cases lies above the threshold.
    """
    order = np.argsort(-priorities, kind="stable")
    expected_flags = flagged_anyway.sum() + np.cumsum(1 - flagged_anyway[order])
    affordable = int((expected_flags <= share * len(order) + _ROUNDING).sum())
    return float(priorities[order[min(affordable, len(order) - 1)]])


def divide_share(targets: Sequence[Doubts], share: float) -> DividedShare:
    """Finds the share that each target is to flag, so that together they flag `share` of cases.

    All targets get the same threshold on their ranks, so each doubts as many answers as the next.
    """
    if not all(len(target.bags) for target in targets):
        return DividedShare([share] * len(targets), None)
    aligned = _aligned(targets)
    highest_ranks = np.max([target.ranks for target in aligned], axis=0)
    is_unsure = np.any([target.is_unsure for target in aligned], axis=0)
    other_reasons = np.max([target.other_reasons for target in aligned], axis=0)
    flagged_anyway = chance_of_either(is_unsure, other_reasons)
    threshold = priority_threshold(highest_ranks, flagged_anyway, share)

    target_shares = []
    for target in targets:
        is_doubted = target.is_unsure | (target.ranks > threshold)
        target_shares.append(float(chance_of_either(is_doubted, target.other_reasons).mean()))
    return DividedShare(target_shares, float(flagged_anyway.mean()))


def _aligned(targets: Sequence[Doubts]) -> list[Doubts]:
    """Returns each target's doubts on the cases that all have, with the same case in each row.

    If they have too few in common, rows are paired at random, as if the targets were independent.
    """
    common = reduce(np.intersect1d, [target.bags for target in targets])
    most_cases = max(len(target.bags) for target in targets)
    has_enough_in_common = len(common) >= min(_FEWEST_COMMON_CASES, most_cases / 2)
    random = np.random.default_rng(0)
    aligned = []
    for target in targets:
        if has_enough_in_common:
            _, rows, _ = np.intersect1d(target.bags, common, return_indices=True)
        else:
            rows = random.integers(len(target.bags), size=_RANDOM_PAIRINGS)
        aligned.append(Doubts(*(array[rows] for array in target)))
    return aligned
