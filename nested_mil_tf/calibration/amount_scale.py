"""The scale on which a model learns an amount, and how it is chosen from the training amounts."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.lazy_imports import special

_WINSORISED_SHARE = 0.01
_FEWEST_TO_WINSORISE = 5
# The knees to try, as shares of the typical size of an amount.
_KNEE_SHARES = (0.01, 0.03, 0.1, 0.3, 1.0)
# Amounts stay uncompressed while their normal probability plot has 1 - r^2 of at most this.
_CLEARLY_NOT_NORMAL = 0.04
# Scores end this many standard deviations past the most extreme amount...
_MARGIN = 0.5
# ...or this many past the most extreme winsorised amount, whichever is nearer.
_FENCE = 3.0
_GRID = 0.25


@dataclass(frozen=True)
class AmountScale:
    """Converts amounts to scores and back: a signed logarithm if skewed, then standardising."""

    knee: float | None = None
    """Compression is linear below this size and logarithmic above it. None compresses nothing."""
    centre: float = 0.0
    spread: float = 1.0
    lowest: float = -_FENCE
    """Targets and answers are held between this score and `highest`."""
    highest: float = _FENCE
    sign: int = 0
    """1 if no training amount was negative, -1 if none was positive, and otherwise 0."""
    median: float = 0.0
    """The median of the training amounts."""

    @classmethod
    def of(cls, amounts: np.ndarray) -> Self:
        """Returns the scale that suits these training amounts. A few wild ones hardly move it."""
        if not len(amounts):
            return cls()
        usual = _winsorised(amounts)
        knee = _best_knee(usual)
        compressed = cls(knee).scores(usual)
        scale = cls(knee, centre=float(compressed.mean()), spread=float(compressed.std()) or 1.0)
        all_scores = scale.scores(amounts)
        usual_scores = scale.scores(usual)
        return replace(
            scale,
            lowest=floor_to_grid(max(all_scores.min() - _MARGIN, usual_scores.min() - _FENCE)),
            highest=ceil_to_grid(min(all_scores.max() + _MARGIN, usual_scores.max() + _FENCE)),
            sign=int(amounts.min() >= 0) - int(amounts.max() <= 0),
            median=float(np.median(amounts)),
        )

    def scores(self, amounts: Array) -> Array:
        """Returns the amounts' scores, unclipped."""
        xp = namespace_of(amounts)
        if self.knee:
            amounts = xp.sign(amounts) * xp.log1p(xp.abs(amounts) / self.knee)
        return (amounts - self.centre) / self.spread

    def amounts(self, scores: Array) -> Array:
        """Returns the scores' amounts. One of a sign that no training amount had becomes zero."""
        xp = namespace_of(scores)
        amounts = scores * self.spread + self.centre
        if self.knee:
            amounts = xp.sign(amounts) * xp.expm1(xp.abs(amounts)) * self.knee
        if self.sign > 0:
            return xp.maximum(amounts, 0.0)
        if self.sign < 0:
            return xp.minimum(amounts, 0.0)
        return amounts

    def clipped(self, scores: np.ndarray) -> np.ndarray:
        """Returns the scores, held between `lowest` and `highest`."""
        return scores.clip(self.lowest, self.highest)


def ceil_to_grid(score: float) -> float:
    """Rounds a score up to a multiple of `_GRID`.

    A model stores such limits, and an exact one would reveal the amount of the case that set it.
    """
    return math.ceil(round(score / _GRID, 6)) * _GRID


def floor_to_grid(score: float) -> float:
    """Rounds a limit down, for the same reason as `ceil_to_grid`."""
    return -ceil_to_grid(-score)


def _winsorised(amounts: np.ndarray) -> np.ndarray:
    """Draws the outermost few amounts in to their neighbours, unless that leaves one value."""
    if len(amounts) < _FEWEST_TO_WINSORISE:
        return amounts
    ranked = np.sort(amounts)
    count = math.ceil(_WINSORISED_SHARE * len(amounts))
    low = ranked[count]
    high = ranked[-1 - count]
    return amounts.clip(low, high) if low < high else amounts


def _best_knee(amounts: np.ndarray) -> float | None:
    """Returns the knee whose compression makes the amounts most nearly normal, or None.

    Crookedness is 1 - r^2 of the normal probability plot. It returns None if that is small already,
    or if no knee halves it.
    """
    if amounts.min() == amounts.max():
        return None
    ranked = np.sort(amounts)
    # Equal amounts share the middle of their ranks.
    ranks = (ranked.searchsorted(amounts) + ranked.searchsorted(amounts, side="right")) / 2
    normal_quantiles = special.ndtri(ranks / len(amounts))

    def crookedness(knee: float | None) -> float:
        return 1 - np.corrcoef(AmountScale(knee).scores(amounts), normal_quantiles)[0, 1] ** 2

    typical_size = float(np.median(np.abs(amounts[amounts != 0])))
    best = min((share * typical_size for share in _KNEE_SHARES), key=crookedness)
    return best if crookedness(None) > max(_CLEARLY_NOT_NORMAL, 2 * crookedness(best)) else None
