"""Columns of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tabular.base import Coding
from nested_mil_tf.tabular.typed_cells import typed_numbers
from tf_records.bag import Column

_MOST_KNOTS = 65
_BUMP_CENTRES = np.linspace(0, 1, 5)
# Each part's deviation, beside the length of 1 that a category or a text has. The five bumps are
# one part, so the penalty prefers a straight line to a curve.
_PART_SIZE = 0.18


@dataclass(frozen=True)
class Number(Coding):
    """The value with its outliers pulled in, its rank, and five bumps along the ranks.

    All run straight between knots, and stay level beyond them. A knot is the mean of a few
    neighbouring training values, so that none is one case's own.
    """

    knots: list[float]
    """Rising. Empty if the column never varied."""
    ranks: list[float]
    heights: list[list[float]]
    """[knots, width]: the features at each knot."""

    @staticmethod
    def read(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        return typed_numbers(cells, columns)

    @staticmethod
    def placeholders(column: Column) -> Sequence[float]:
        return list(map(float, column.placeholders))

    @classmethod
    def fitted(cls, values: np.ndarray) -> Self:
        values = np.sort(values)
        means = _means_along(values)
        if len(set(means)) < 2:
            return cls([], [], [])
        low, high = np.quantile(means, [0.1, 0.9])
        fences = np.clip([low - (high - low), high + (high - low)], means[0], means[-1])
        knots = np.union1d(means, fences)
        below, up_to = np.searchsorted(values, knots), np.searchsorted(values, knots, "right")
        ranks = (below + up_to) / (2 * len(values))
        fenced = (np.clip(knots, *fences) - fences[0]) / (np.ptp(fences) or 1)
        bumps = np.maximum(0, 1 - abs(ranks[:, None] - _BUMP_CENTRES) / _BUMP_CENTRES[1])
        parts = (fenced[:, None], ranks[:, None], bumps)
        heights = _PART_SIZE * np.hstack([_standardised(part, knots, values) for part in parts])
        return cls(knots.tolist(), ranks.tolist(), heights.tolist())

    @property
    def width(self) -> int:
        return len(self.heights[0]) if self.knots else 0

    def features(self, values: tf.Tensor) -> tf.Tensor:
        return self._between_knots(values, np.array(self.heights))

    def far_out(self, values: tf.Tensor) -> tf.Tensor:
        """By more than their whole range, or as -999 is among numbers that were never negative."""
        if not self.knots:
            return super().far_out(values)
        low, high = self.knots[0], self.knots[-1]
        least = max(low - (high - low), 0) if low >= 0 else low - (high - low)
        return (values < least) | (values > high + (high - low))

    def for_trees(self, values: tf.Tensor) -> tf.Tensor:
        return self._between_knots(values, np.array(self.ranks)[:, None] - 0.5)

    def _between_knots(self, values: tf.Tensor, heights: np.ndarray) -> tf.Tensor:
        if not self.knots:
            return tf.zeros([tf.shape(values)[0], 0])
        knots, blank = tf.constant(self.knots, values.dtype), self.blank(values)
        values = tf.clip_by_value(tf.where(blank, knots[0], values), knots[0], knots[-1])
        at = tf.reduce_sum(tf.cast(knots[1:] < values[:, None], tf.int32), axis=1)
        low, high = tf.gather(knots, at), tf.gather(knots, at + 1)
        along = tf.math.divide_no_nan(values - low, high - low)[:, None]
        heights = heights.astype(values.dtype.as_numpy_dtype)
        result = (1 - along) * tf.gather(heights, at) + along * tf.gather(heights, at + 1)
        return tf.where(blank[:, None], 0.0, tf.cast(result, tf.float32))


def _means_along(ranked: np.ndarray) -> np.ndarray:
    """Of stretches that don't overlap, evenly spread from the lowest values to the highest."""
    count = min(_MOST_KNOTS, len(ranked) // FEWEST_CASES)
    starts = np.linspace(0, len(ranked) - FEWEST_CASES, count).astype(int)
    stretches = ranked[starts[:, None] + np.arange(FEWEST_CASES)]
    # Rounding must not move the mean of equal values off them.
    return stretches.mean(axis=1).clip(stretches[:, 0], stretches[:, -1])


def _standardised(heights: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Heights [knots, n] that give the values a mean of 0 and, if any, a total variance of 1."""
    seen = np.stack([np.interp(values, knots, each) for each in heights.T], axis=1)
    return (heights - seen.mean(axis=0)) / (np.sqrt(seen.var(axis=0).sum()) or 1)
