"""Formatting amounts, and finding those that are probably typing mistakes."""

import numpy as np

_LEAST_WITHOUT_DECIMALS = 1e5
# An outlier lies this many times the range of the middle 90% outside that range.
_OUTLIER_RANGES = 20
_MIN_DISTINCT_AMOUNTS = 8


def format_amount(value: float) -> str:
    """Returns the amount with thousands separators, to six significant digits or whole."""
    if abs(value) >= _LEAST_WITHOUT_DECIMALS:
        return f"{value:,.0f}"
    return f"{value:,.6g}"


def decimal_places(amount: float, digits: int) -> int:
    """Returns how many decimals it takes to show `digits` significant digits of the amount."""
    if not amount:
        return 0
    exponent = int(f"{amount:.{digits - 1}e}".partition("e")[2])
    return max(digits - 1 - exponent, 0)


def extreme_outliers(values: np.ndarray) -> np.ndarray:
    """Returns the positions of the amounts that lie far beyond all the rest, furthest first."""
    distinct = np.unique(values)  # so that a mass of zeros does not make every other amount extreme
    if len(distinct) < _MIN_DISTINCT_AMOUNTS:
        return np.zeros(0, int)
    low = np.percentile(distinct, 5, method="higher")
    high = np.percentile(distinct, 95, method="lower")
    ranges_outside = np.maximum(values - high, low - values) / (high - low)
    outlier_count = np.sum(ranges_outside > _OUTLIER_RANGES)
    return np.argsort(-ranges_outside, kind="stable")[:outlier_count]
