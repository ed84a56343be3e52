"""A paired test of whether one model does better than another on the same cases."""

from collections.abc import Sequence

import numpy as np
from scipy import special

BETTER = "better"
WORSE = "worse"
TOO_CLOSE = "too close to tell"
_UPPER_QUANTILE = 0.975


def paired_interval(changes: np.ndarray, groups: Sequence[object]) -> tuple[float, float]:
    """Returns the 95% interval for the mean of `changes`, which has a number a case.

    The cases of a group count as one observation: the standard error is cluster-robust. Two
    made-up groups are added, one with a typical gain and one with as large a loss, after Agresti
    and Min (2005). Without them, a handful of changes that happen to agree, or none at all, would
    give an interval of no width.
    """
    number_of = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    group_numbers = np.array([number_of[group] for group in groups])
    sums = np.bincount(group_numbers, weights=changes)
    sizes = np.bincount(group_numbers)

    typical_sum = np.abs(sums[sums != 0]).mean() if sums.any() else 1.0
    sums = np.append(sums, [typical_sum, -typical_sum])
    sizes = np.append(sizes, [sizes.mean(), sizes.mean()])

    group_count = len(sums)
    mean = sums.sum() / sizes.sum()
    squared_residuals = ((sums - mean * sizes) ** 2).sum()
    standard_error = np.sqrt(group_count / (group_count - 1) * squared_residuals) / sizes.sum()
    # This is the quantile of Student's t. scipy.stats is slow to import.
    margin = special.stdtrit(group_count - 1, _UPPER_QUANTILE) * standard_error
    return float(mean - margin), float(mean + margin)


def verdict_on(interval: tuple[float, float], lower_is_better: bool) -> str:
    """Returns whether a change with this interval is `BETTER`, `WORSE` or `TOO_CLOSE` to zero."""
    low, high = interval
    if low <= 0 <= high:
        return TOO_CLOSE
    has_fallen = high < 0
    return BETTER if has_fallen == lower_is_better else WORSE
