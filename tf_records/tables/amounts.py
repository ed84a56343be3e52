"""Showing amounts, and finding those that are probably slips."""

import numpy as np

_WILD_SPREADS = 20
_FEWEST_TO_JUDGE = 8


def amount_text(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e5 else f"{value:,.6g}"


def wild_outliers(values: np.ndarray) -> np.ndarray:
    """The positions of the amounts that lie far beyond all the rest, the furthest first."""
    distinct = np.unique(values)  # so that a mass of zeros does not make every other amount wild
    if len(distinct) < _FEWEST_TO_JUDGE:
        return np.zeros(0, int)
    low = np.percentile(distinct, 5, method="higher")
    high = np.percentile(distinct, 95, method="lower")
    beyond = np.maximum(values - high, low - values) / (high - low)
    return np.argsort(-beyond, kind="stable")[: np.sum(beyond > _WILD_SPREADS)]


def places(amount: float, digits: int) -> int:
    """The decimals that show so many significant digits."""
    exponent = int(f"{amount:.{digits - 1}e}".partition("e")[2])
    return max(digits - 1 - exponent, 0) if amount else 0
