"""The scale on which networks learn an amount, and choosing it from the training amounts."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nested_mil_tf.lazy_imports import special, stats

_TRIMMED_SHARE = 0.01
_LEAST_TO_TRIM = 5
# Of the typical size of an amount.
_KNEES = (0.01, 0.03, 0.1, 0.3, 1.0)
_CLEARLY_NOT_NORMAL = 0.04
# In standard deviations: past the extremes, and past the trimmed extremes.
_MARGIN, _FENCE = 0.5, 3.0
_GRID = 0.25


@dataclass(frozen=True)
class Scale:
    """A score is an amount, compressed if amounts are skewed, less `centre`, over `spread`."""

    knee: float | None = None
    """Compression is linear below this size and logarithmic above it. None for none."""
    centre: float = 0.0
    spread: float = 1.0
    lowest: float = -_FENCE
    """Targets and answers are held between this score and `highest`."""
    highest: float = _FENCE
    sign: int = 0
    """1 if no training amount was negative, -1 if none was positive, and otherwise 0."""
    median: float = 0.0
    """Of the training amounts."""

    @classmethod
    def of(cls, amounts: np.ndarray) -> Self:
        if not len(amounts):
            return cls()
        usual = _without_extremes(amounts)
        plain = cls(knee=_best_knee(usual))
        compressed = plain.scores(usual)
        centre, spread = float(compressed.mean()), float(compressed.std()) or 1.0
        scale = replace(plain, centre=centre, spread=spread)
        of_all, of_usual = scale.scores(amounts), scale.scores(usual)
        return replace(
            scale,
            lowest=-coarse(-max(of_all.min() - _MARGIN, of_usual.min() - _FENCE)),
            highest=coarse(min(of_all.max() + _MARGIN, of_usual.max() + _FENCE)),
            sign=int(amounts.min() >= 0) - int(amounts.max() <= 0),
            median=float(np.median(amounts)),
        )

    def scores(self, amounts: Any, ops: Any = np) -> Any:
        """`ops` is NumPy or TensorFlow's `math`."""
        if self.knee:
            amounts = ops.sign(amounts) * ops.log1p(ops.abs(amounts) / self.knee)
        return (amounts - self.centre) / self.spread

    def amounts(self, scores: Any, ops: Any = np) -> Any:
        """Never of a sign that no training amount had."""
        amounts = scores * self.spread + self.centre
        if self.knee:
            amounts = ops.sign(amounts) * ops.expm1(ops.abs(amounts)) * self.knee
        if self.sign:
            amounts = (ops.maximum if self.sign > 0 else ops.minimum)(amounts, 0.0)
        return amounts


def coarse(score: float) -> float:
    """Rounded up, so that a stored limit does not tell the amount of the case that set it."""
    return math.ceil(round(score / _GRID, 6)) * _GRID


def _without_extremes(amounts: np.ndarray) -> np.ndarray:
    """The outermost few are drawn in to their neighbours, unless that leaves one value."""
    if len(amounts) < _LEAST_TO_TRIM:
        return amounts
    ranked, count = np.sort(amounts), math.ceil(_TRIMMED_SHARE * len(amounts))
    low, high = ranked[count], ranked[-1 - count]
    return amounts.clip(low, high) if low < high else amounts


def _best_knee(amounts: np.ndarray) -> float | None:
    """The compression that straightens the normal probability plot most, if by half or more."""
    if amounts.min() == amounts.max():
        return None
    normal = special.ndtri((stats.rankdata(amounts) - 0.5) / len(amounts))

    def crookedness(knee: float | None) -> float:
        return 1 - np.corrcoef(Scale(knee).scores(amounts), normal)[0, 1] ** 2

    typical = float(np.median(np.abs(amounts[amounts != 0])))
    best, plain = min((share * typical for share in _KNEES), key=crookedness), crookedness(None)
    return best if plain > max(_CLEARLY_NOT_NORMAL, 2 * crookedness(best)) else None
