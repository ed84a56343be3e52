"""Confidence intervals and tests for shares and means, where the cases come in groups.

`groups` always holds each case's group number. Cases of one group, such as the claims of one
customer, may be near copies, so they count as less evidence than so many separate cases would.
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from nested_mil_tf.lazy_imports import special

RISK = 0.1
"""The significance level of every promise: the chance that a false one passes its test."""

TWO_SIDED_RISK = 0.05
"""The chance that an interval in a report misses the true figure."""

_FEWEST_GROUPS_FOR_A_SPREAD = 1.5


def mean_or_none(values: Any) -> float | None:
    """Returns the mean, or None if there are no values."""
    return float(np.mean(values)) if len(values) else None


def chance_of_either(chances: Any, other_chances: Any) -> np.ndarray:
    """Returns the chance that at least one of two independent events happens."""
    return np.asarray(chances + (1 - chances) * other_chances)


def is_clear_gain(gains: np.ndarray) -> bool:
    """Whether the mean of the cases' gains is at least its standard error.

    That is also so if all are zero, or if there are none.
    """
    return not len(gains) or bool(gains.sum() >= gains.std() * np.sqrt(len(gains)))


def effective_sample_size(groups: np.ndarray) -> float:
    """Returns how many independent cases these are worth, by Kish's formula (1965).

    A group counts as one case, and groups of unequal size as fewer still.
    """
    _, sizes = np.unique(groups, return_counts=True)
    return float(sizes.sum() ** 2 / np.square(sizes).sum()) if len(sizes) else 0.0


def wilson_interval(
    right: np.ndarray, groups: np.ndarray, risk: float = TWO_SIDED_RISK
) -> list[float]:
    """Returns the ends of Wilson's interval for the share of cases that `right` marks."""
    z = round(NormalDist().inv_cdf(1 - risk / 2), 2)  # 1.96 for a 95% interval.
    share = right.mean()
    count = effective_sample_size(groups)
    centre = share * count + z**2 / 2
    margin = z * np.sqrt(count * share * (1 - share) + z**2 / 4)
    return [float(end / (count + z**2)) for end in (centre - margin, centre + margin)]


def mean_interval(
    values: np.ndarray, groups: np.ndarray, risk: float = TWO_SIDED_RISK
) -> list[float] | None:
    """Returns the ends of Student's interval for the mean, cut off at zero.

    It is None for a single group.
    """
    count = effective_sample_size(groups)
    if count < _FEWEST_GROUPS_FOR_A_SPREAD:
        return None
    mean = values.mean()
    margin = special.stdtrit(count - 1, 1 - risk / 2) * values.std(ddof=1) / np.sqrt(count)
    return [max(float(end), 0.0) for end in (mean - margin, mean + margin)]


def binomial_tail(seen_share: Any, count: Any, true_share: float) -> Any:
    """Returns the chance that `seen_share` or more of `count` trials succeed, given `true_share`.

    This is the p-value of the one-sided exact binomial test, which Clopper-Pearson bounds invert.
    It uses the incomplete beta function, so counts need not be whole. The first two arguments may
    be arrays.
    """
    successes = np.asarray(seen_share * count, float)
    tail = special.betainc(successes.clip(1e-9), count - successes + 1, true_share)
    return np.where(successes > 0, tail, 1.0)


def fewest_cases_to_prove(share: float) -> int:
    """Returns the fewest independent cases that can prove `share`, if all of them succeed."""
    return math.ceil(math.log(RISK) / math.log(share))
