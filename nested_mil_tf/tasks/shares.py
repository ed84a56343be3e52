"""Shares of bags and means over them, and how far they can be trusted."""

from typing import Any

import numpy as np
from scipy import stats

_Z_95 = 1.96


def mean_or_none(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def is_clear(gains: np.ndarray) -> bool:
    """Whether the bags' mean gain is at least its standard error, as it is when all are zero."""
    return not len(gains) or bool(gains.sum() >= gains.std() * np.sqrt(len(gains)))


def wilson_interval(
    right: np.ndarray, count: np.ndarray, z: float
) -> tuple[np.ndarray, np.ndarray]:
    centre = right + z**2 / 2
    spread = z * np.sqrt(right * (count - right) / count + z**2 / 4)
    return (centre - spread) / (count + z**2), (centre + spread) / (count + z**2)


def interval(right: np.ndarray) -> list[float]:
    """Wilson's 95% interval for the share that is right."""
    return [float(end) for end in wilson_interval(right.sum(), np.array(len(right)), _Z_95)]


def mean_interval(values: np.ndarray) -> list[float] | None:
    """Student's 95% interval for the mean, cut off at zero. None for a single value."""
    if len(values) < 2:
        return None
    margin = stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values))
    return [max(float(values.mean() + side * margin), 0.0) for side in (-1, 1)]
