"""Columns of dates. A date's value is its number of days since 1970."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.tabular.base import Coding, indicators, no_marks
from nested_mil_tf.tabular.graph_grammar import (
    UNREADABLE,
    choose_reading,
    normalize_cells,
    rewrite,
    split_numbers,
)
from nested_mil_tf.tabular.number import Number
from tf_records.schema import Column
from tf_records.tables.date_grammar import DATE_PARTS, WITH_POINTS, YEAR_MONTH_DAY

_DAYS_A_YEAR = 365.2425
_THURSDAY = 3  # The weekday of 1 January 1970, counted from Monday.
_DAYS_FROM_MARCH_0000_TO_1970 = 719_468
# Over less than about a year, a season can't be told from the trend.
_FEWEST_DAYS_FOR_SEASONS = 330
# One wave has a period of a year, and one of half a year.
_WAVE_RADIANS_A_YEAR = np.array([2 * np.pi, 4 * np.pi], np.float32)
_WAVE_AMPLITUDES = np.array([0.25, 0.125], np.float32)
_WEEKDAY_AMPLITUDE = 0.3
_FAR_DAYS = 10 * _DAYS_A_YEAR
# A program may save an empty date as the first day of its calendar. Of the first days that Excel
# and SQL Server use, this is the latest.
_CALENDAR_START = "1904-01-01"


@dataclass(frozen=True)
class Date(Coding):
    """Gives the trend over time, the weekday and the season."""

    trend: Number
    has_seasons: bool
    cycle_means: list[float]
    """The means of the weekday's and the season's features. Empty if the column never varied."""

    @staticmethod
    def parse(text: str) -> float:
        """Returns the days since 1970 of an ISO date, or NaN for a blank."""
        return _days_since_1970(text) if text else np.nan

    @staticmethod
    def parse_in_graph(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        """Returns float64 days since 1970 [cases, columns], with NaN for a blank or no date.

        Each cell is read both day first and month first, and `choose_reading` picks one. A date
        with points, such as 03.04.2024, suggests that the day is first.
        """
        texts = normalize_cells(cells)
        parts = rewrite(texts, DATE_PARTS)
        day_first = _days_in_graph(rewrite(parts, YEAR_MONTH_DAY[True]))
        month_first = _days_in_graph(rewrite(parts, YEAR_MONTH_DAY[False]))
        has_points = tf.strings.regex_full_match(texts, WITH_POINTS)
        return choose_reading(day_first, month_first, columns, suggests_convention=has_points)

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Fits the trend as a column of numbers, and finds the means that centre the cycles.

        Dates that never varied get no features, and a span of under about a year gets no seasons.
        """
        trend = Number.fit(values)
        if not trend.width:
            return cls(trend, has_seasons=False, cycle_means=[])
        has_seasons = bool(np.ptp(values) >= _FEWEST_DAYS_FOR_SEASONS)
        return cls(trend, has_seasons, _cycles(values, has_seasons).mean(axis=0).tolist())

    @property
    def width(self) -> int:
        return self.trend.width + len(self.cycle_means)

    def features(self, numbers: Array) -> Array:
        """Returns the trend's features, and then the centred weekday and season."""
        trend = self.trend.features(numbers)
        if not self.cycle_means:
            return trend
        xp = namespace_of(numbers)
        is_blank = xp.isnan(numbers)
        days = xp.where(is_blank, xp.zeros_like(numbers), numbers)
        centred = _cycles(days, self.has_seasons) - np.array(self.cycle_means, np.float32)
        return xp.concat([trend, xp.where(is_blank[:, None], 0.0, centred)], axis=1)

    def tree_features(self, numbers: Array) -> Array:
        """Returns the date's rank among those of training, without its weekday or season."""
        return self.trend.tree_features(numbers)

    def is_far_out(self, numbers: Array) -> Array:
        """Marks dates that are many years from those of training, or are a stand-in for no date.

        The margin is wide because new cases always come after the training ones. A date up to
        `_CALENDAR_START`, such as 1900-01-01, is a stand-in unless training had dates near it.
        """
        knots = self.trend.knots
        if not knots:
            return no_marks(numbers)
        margin = max(knots[-1] - knots[0], _FAR_DAYS)
        earliest = knots[0] - margin
        calendar_start = _days_since_1970(_CALENDAR_START)
        if knots[0] > calendar_start + _FAR_DAYS:
            earliest = max(earliest, calendar_start + 1)
        return (numbers < earliest) | (numbers > knots[-1] + margin)


def _days_since_1970(iso_date: str) -> float:
    return float(np.datetime64(iso_date, "D").astype(np.int64))


def _cycles(days: Array, has_seasons: bool) -> Array:
    """Returns float32 [cases, 7 or 11]: the one-hot weekday, then any seasons' waves."""
    xp = namespace_of(days)
    weekdays = _WEEKDAY_AMPLITUDE * indicators(xp.astype((days + _THURSDAY) % 7, np.int32), 7)
    if not has_seasons:
        return weekdays
    part_of_year = xp.astype(days / _DAYS_A_YEAR % 1, np.float32)
    angles = part_of_year[:, None] * _WAVE_RADIANS_A_YEAR
    sines = xp.sin(angles) * _WAVE_AMPLITUDES
    cosines = xp.cos(angles) * _WAVE_AMPLITUDES
    return xp.concat([weekdays, sines, cosines], axis=1)


def _days_in_graph(year_month_day: tf.Tensor) -> tf.Tensor:
    """Turns texts `YEAR MONTH DAY` into float64 days since 1970: NaN if there is no such day."""
    year, month, day = split_numbers(year_month_day, 3, tf.int32)
    days = _first_of_month(year, month) + day - 1
    is_real = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1)
    is_real &= days < _first_of_month(year, month + 1)
    return tf.where(is_real, tf.cast(days, tf.float64), UNREADABLE)


def _first_of_month(year: tf.Tensor, month: tf.Tensor) -> tf.Tensor:
    """Returns the days from 1970 to a month's first day. Month 13 is the next January.

    Years are counted from March, which puts the leap day last. From March on, every five months
    have 153 days.
    """
    years = year + (month - 3) // 12
    months_since_march = (month - 3) % 12
    leap_days = years // 4 - years // 100 + years // 400
    days_since_march = (153 * months_since_march + 2) // 5
    return 365 * years + leap_days + days_since_march - _DAYS_FROM_MARCH_0000_TO_1970
