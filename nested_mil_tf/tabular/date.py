"""Columns of dates."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf

from nested_mil_tf.tabular.base import Coding
from nested_mil_tf.tabular.number import Number
from nested_mil_tf.tabular.typed_cells import typed_dates
from tf_records.bag import Column

_DAYS_A_YEAR = 365.2425
# Over less than about a year, a season can't be told from the trend.
_FEWEST_DAYS_FOR_SEASONS = 330
_WAVE_SIZES = (0.25, 0.125)
_WEEKDAY_SIZE = 0.3
_YEARS_AWAY = 10
_CALENDARS_START = "1904-01-01"  # The latest of Excel's and SQL Server's first days.


@dataclass(frozen=True)
class Date(Coding):
    """The trend, the season and the weekday."""

    trend: dict[str, Any]
    """The fields of the `Number` that codes the days since 1970."""
    has_seasons: bool
    cycle_means: list[float]
    """Empty if the column never varied."""

    @staticmethod
    def read(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        return typed_dates(cells, columns)

    @staticmethod
    def placeholders(column: Column) -> Sequence[float]:
        return list(map(_days, column.placeholders))

    @classmethod
    def fitted(cls, values: np.ndarray) -> Self:
        trend = Number.fitted(values)
        if not trend.width:
            return cls(asdict(trend), False, [])
        has_seasons = bool(np.ptp(values) >= _FEWEST_DAYS_FOR_SEASONS)
        means = np.mean(_cycles(tf.constant(values), has_seasons), axis=0)
        return cls(asdict(trend), has_seasons, means.tolist())

    @property
    def width(self) -> int:
        return Number(**self.trend).width + len(self.cycle_means)

    def features(self, values: tf.Tensor) -> tf.Tensor:
        trend = Number(**self.trend).features(values)
        if not self.cycle_means:
            return trend
        cycles = _cycles(values, self.has_seasons) - self.cycle_means
        return tf.concat([trend, tf.where(self.blank(values)[:, None], 0.0, cycles)], axis=1)

    def far_out(self, values: tf.Tensor) -> tf.Tensor:
        """New cases come after the training ones, so only by years; or at a calendar's start."""
        if not (knots := self.trend["knots"]):
            return super().far_out(values)
        margin = max(knots[-1] - knots[0], _YEARS_AWAY * _DAYS_A_YEAR)
        earliest = knots[0] - margin
        if knots[0] > _days(_CALENDARS_START) + _YEARS_AWAY * _DAYS_A_YEAR:
            earliest = max(earliest, _days(_CALENDARS_START) + 1)
        return (values < earliest) | (values > knots[-1] + margin)

    def for_trees(self, values: tf.Tensor) -> tf.Tensor:
        return Number(**self.trend).for_trees(values)


def _days(day: str) -> float:
    return float(np.datetime64(day, "D").astype(np.int64))


def _cycles(days: tf.Tensor, has_seasons: bool) -> tf.Tensor:
    """The weekday from Monday, one-hot, and then waves of a year and of half a year."""
    weekday = tf.one_hot(tf.cast((days + 3) % 7, tf.int32), 7, on_value=_WEEKDAY_SIZE)
    if not has_seasons:
        return weekday
    angle = tf.cast(days / _DAYS_A_YEAR % 1, tf.float32)[:, None] * [2 * np.pi, 4 * np.pi]
    return tf.concat([weekday, tf.sin(angle) * _WAVE_SIZES, tf.cos(angle) * _WAVE_SIZES], axis=1)
