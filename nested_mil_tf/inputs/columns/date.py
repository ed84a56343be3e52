"""Columns of dates."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf

from nested_mil_tf.inputs.columns.base import Coding
from nested_mil_tf.inputs.columns.number import Number
from nested_mil_tf.inputs.columns.typed_dates import typed_dates
from tf_records.bag import Column

_DAYS_A_YEAR = 365.2425


@dataclass(frozen=True)
class Date(Coding):
    """The trend, the season and the weekday."""

    trend: dict[str, Any]
    """The fields of the `Number` that codes the days since 1970."""
    cycle_means: list[float]
    """Empty if the column never varied."""

    @staticmethod
    def read(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        return typed_dates(cells, tf.constant([column.day_first for column in columns]))

    @classmethod
    def fitted(cls, values: np.ndarray) -> Self:
        trend = Number.fitted(values)
        means = np.mean(_cycles(tf.constant(values)), axis=0).tolist() if trend.width else []
        return cls(asdict(trend), means)

    @property
    def width(self) -> int:
        return Number(**self.trend).width + len(self.cycle_means)

    def features(self, values: tf.Tensor) -> tf.Tensor:
        trend = Number(**self.trend).features(values)
        if not self.cycle_means:
            return trend
        cycles = tf.where(self.blank(values)[:, None], 0.0, _cycles(values) - self.cycle_means)
        return tf.concat([trend, cycles], axis=1)

    def for_trees(self, values: tf.Tensor) -> tf.Tensor:
        return Number(**self.trend).for_trees(values)


def _cycles(days: tf.Tensor) -> tf.Tensor:
    """[bags, 11]: waves of a year and of half a year, then the weekday from Monday."""
    angle = tf.cast(days / _DAYS_A_YEAR % 1, tf.float32)[:, None] * (2 * np.pi) * [1.0, 2.0]
    sizes = [0.5, 0.25]
    weekday = tf.one_hot(tf.cast((days + 3) % 7, tf.int32), 7) / 2
    return tf.concat([tf.sin(angle) * sizes, tf.cos(angle) * sizes, weekday], axis=1)
