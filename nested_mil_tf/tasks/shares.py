"""Shares of bags, and how far they can be trusted."""

from typing import Any

import numpy as np

_Z_95 = 1.96


def mean_or_none(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def wilson_interval(
    right: np.ndarray, count: np.ndarray, z: float
) -> tuple[np.ndarray, np.ndarray]:
    centre = right + z**2 / 2
    spread = z * np.sqrt(right * (count - right) / count + z**2 / 4)
    return (centre - spread) / (count + z**2), (centre + spread) / (count + z**2)


def interval(right: np.ndarray) -> list[float]:
    """Wilson's 95% interval for the share that is right."""
    return [float(end) for end in wilson_interval(right.sum(), np.array(len(right)), _Z_95)]
