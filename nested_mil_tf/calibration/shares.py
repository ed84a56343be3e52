"""Shares of bags and means over them, and how far they can be trusted."""

from typing import Any

import numpy as np

from nested_mil_tf.lazy_imports import special, stats

_Z_95 = 1.96


def mean_or_none(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def is_clear(gains: np.ndarray) -> bool:
    """Whether the bags' mean gain is at least its standard error, as it is when all are zero."""
    return not len(gains) or bool(gains.sum() >= gains.std() * np.sqrt(len(gains)))


def pieces_of_evidence(groups: np.ndarray) -> float:
    """A group counts as one, and groups of unequal size as fewer still (Kish, 1965)."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / np.square(sizes).sum()) if len(sizes) else 0.0


def interval(right: np.ndarray, groups: np.ndarray) -> list[float]:
    """Wilson's 95% interval for the share that is right."""
    share, count = right.mean(), pieces_of_evidence(groups)
    centre = share * count + _Z_95**2 / 2
    spread = _Z_95 * np.sqrt(count * share * (1 - share) + _Z_95**2 / 4)
    return [float((centre + side * spread) / (count + _Z_95**2)) for side in (-1, 1)]


def mean_interval(values: np.ndarray, groups: np.ndarray) -> list[float] | None:
    """Student's 95% interval for the mean, cut off at zero. None for a single group."""
    if (count := pieces_of_evidence(groups)) < 1.5:
        return None
    margin = stats.t.ppf(0.975, count - 1) * values.std(ddof=1) / np.sqrt(count)
    return [max(float(values.mean() + side * margin), 0.0) for side in (-1, 1)]


def chance_of_so_many(share: Any, count: Any, true_share: float) -> Any:
    """That `share` or more of `count` succeed: the binomial tail, between whole counts too."""
    hits = np.asarray(share * count, float)
    return np.where(hits > 0, special.betainc(hits.clip(1e-9), count - hits + 1, true_share), 1.0)
