"""Columns of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from nested_mil_tf.inputs.columns.base import Coding
from nested_mil_tf.inputs.columns.typed_numbers import typed_numbers
from tf_records.bag import Column

_MOST_KNOTS = 65


@dataclass(frozen=True)
class Number(Coding):
    """Features that run straight between training quantiles, and stay level beyond them."""

    knots: list[float]
    """Rising. Empty if the column never varied."""
    ranks: list[float]
    heights: list[list[float]]
    """[knots, width]: the features at each knot."""

    @staticmethod
    def read(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        return typed_numbers(cells, tf.constant([column.decimal_comma for column in columns]))

    @classmethod
    def fitted(cls, values: np.ndarray) -> Self:
        values = np.sort(values)
        if not len(values) or values[0] == values[-1]:
            return cls([], [], [])
        knots = np.unique(np.quantile(values, np.linspace(0, 1, _MOST_KNOTS), method="nearest"))
        below, up_to = (np.searchsorted(values, knots, side) for side in ("left", "right"))
        ranks = (below + up_to) / (2 * len(values))
        seen = np.interp(values, knots, ranks)
        heights = (ranks[:, None] - seen.mean()) / seen.std() / 2
        return cls(knots.tolist(), ranks.tolist(), heights.tolist())

    @property
    def width(self) -> int:
        return len(self.heights[0]) if self.knots else 0

    def features(self, values: tf.Tensor) -> tf.Tensor:
        return self._between_knots(values, np.array(self.heights))

    def for_trees(self, values: tf.Tensor) -> tf.Tensor:
        return self._between_knots(values, np.array(self.ranks)[:, None] - 0.5)

    def _between_knots(self, values: tf.Tensor, heights: np.ndarray) -> tf.Tensor:
        if not self.knots:
            return tf.zeros([tf.shape(values)[0], 0])
        knots, blank = tf.constant(self.knots, tf.float64), self.blank(values)
        values = tf.clip_by_value(tf.where(blank, knots[0], values), knots[0], knots[-1])
        at = tf.searchsorted(knots[1:], values)
        low, high = tf.gather(knots, at), tf.gather(knots, at + 1)
        along = ((values - low) / (high - low))[:, None]
        result = (1 - along) * tf.gather(heights, at) + along * tf.gather(heights, at + 1)
        return tf.where(blank[:, None], 0.0, tf.cast(result, tf.float32))
