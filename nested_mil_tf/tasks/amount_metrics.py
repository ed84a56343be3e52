"""The arithmetic behind the figures for amounts."""

import numpy as np

from nested_mil_tf.calibration.statistics import mean_or_none
from nested_mil_tf.tasks.base import Metrics


def r2(true: np.ndarray, given: np.ndarray) -> float | None:
    """Returns the share of the variance that is explained, or None if the truth does not vary."""
    if true.min() == true.max():
        return None
    return float(1 - np.mean((given - true) ** 2) / true.var())


def error_figures(true: np.ndarray, given: np.ndarray, is_skewed: bool) -> Metrics:
    """Returns the absolute errors, the relative ones and R2, from amounts [cases].

    Relative errors leave out the true amounts that are zero. Skewed amounts also get the R2 of
    their logarithms.
    """
    errors = np.abs(given - true)
    relative_errors = _relative(errors, true)
    return {
        "mean_absolute_error": float(errors.mean()),
        "median_absolute_error": float(np.median(errors)),
        "mean_relative_error": mean_or_none(relative_errors),
        "median_relative_error": _median_or_none(relative_errors),
        "r2": r2(true, given),
        "r2_log": r2(_signed_log(true), _signed_log(given)) if is_skewed else None,
    }


def width_figures(estimates: np.ndarray) -> Metrics:
    """Returns how wide the intervals are, from estimates [cases, 3]: value, low and high."""
    value, low, high = estimates.astype(np.float64).T
    widths = high - low
    return {
        "mean_width": float(np.mean(widths)),
        "median_width": float(np.median(widths)),
        "median_relative_width": _median_or_none(_relative(widths, value)),
    }


def _relative(sizes: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Returns each size as a share of its amount, and leaves out the amounts that are zero."""
    is_nonzero = amounts != 0
    return sizes[is_nonzero] / np.abs(amounts[is_nonzero])


def _median_or_none(values: np.ndarray) -> float | None:
    return float(np.median(values)) if len(values) else None


def _signed_log(amounts: np.ndarray) -> np.ndarray:
    return np.sign(amounts) * np.log1p(np.abs(amounts))
