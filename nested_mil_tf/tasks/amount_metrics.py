"""The arithmetic behind the figures for amounts."""

import numpy as np

from nested_mil_tf.calibration.shares import mean_or_none
from nested_mil_tf.tasks.base import Metrics


def r2(true: np.ndarray, given: np.ndarray) -> float | None:
    """The share of the variance that is explained; None if the true amounts are all the same."""
    if true.min() == true.max():
        return None
    return float(1 - np.mean((given - true) ** 2) / true.var())


def error_figures(true: np.ndarray, given: np.ndarray, skewed: bool) -> Metrics:
    """Relative errors leave out the true amounts that are zero."""
    errors = np.abs(given - true)
    relative = errors[true != 0] / np.abs(true[true != 0])
    return {
        "mean_absolute_error": float(errors.mean()),
        "median_absolute_error": float(np.median(errors)),
        "mean_relative_error": mean_or_none(relative),
        "median_relative_error": float(np.median(relative)) if len(relative) else None,
        "r2": r2(true, given),
        "r2_log": r2(_signed_log(true), _signed_log(given)) if skewed else None,
    }


def width_figures(estimates: np.ndarray) -> Metrics:
    value, low, high = estimates.astype(np.float64).T
    relative = (high - low)[value != 0] / np.abs(value[value != 0])
    return {
        "mean_width": float(np.mean(high - low)),
        "median_width": float(np.median(high - low)),
        "median_relative_width": float(np.median(relative)) if len(relative) else None,
    }


def _signed_log(amounts: np.ndarray) -> np.ndarray:
    return np.sign(amounts) * np.log1p(np.abs(amounts))
