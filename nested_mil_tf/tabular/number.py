"""Columns of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tabular.base import Coding, no_features, no_marks
from nested_mil_tf.tabular.graph_grammar import (
    UNREADABLE,
    choose_reading,
    normalize_cells,
    rewrite,
    split_numbers,
)
from tf_records.schema import Column
from tf_records.tables.number_grammar import (
    DAY,
    DIGITS_AND_UNIT,
    DURATION_PARTS,
    FLOAT,
    PARTS_IN_A_DAY,
    PLAIN_UNIT,
    UNIT,
)
from tf_records.tables.parse_values import LARGEST_NUMBER

_MOST_KNOTS = 65
_BUMP_CENTRES, _BUMP_SPACING = np.linspace(0, 1, 5, retstep=True)
# The standard deviation that each of a `Number`'s three parts is scaled to. Compare the features of
# a category or a text, which have a length of 1. The five bumps share one part's deviation, so they
# need larger weights, and the linear model's penalty prefers a straight line to a curve.
_PART_DEVIATION = 0.18


@dataclass(frozen=True)
class Number(Coding):
    """Gives features in three parts: the value with its outliers clipped, its rank, and five bumps.

    A bump is a triangle that peaks at one rank (0, 0.25, 0.5, 0.75 or 1). Together they let a
    linear model learn a curve.

    Every feature is stored at a few values, the knots. It is linear between them, and level beyond
    them. A knot is the mean of a few neighbouring training values, so that a model holds no single
    case's value.
    """

    knots: list[float]
    """In ascending order. There are none if the column never varied."""
    ranks: list[float]
    """The share of the training values that lie below each knot."""
    heights: list[list[float]]
    """[knots, width]: the features at each knot."""

    @staticmethod
    def parse(text: str) -> float:
        return float(text) if text else np.nan

    @staticmethod
    def parse_in_graph(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        """Returns float64 [cases, columns], with NaN for a blank or an unreadable cell.

        Each cell is read both with a decimal comma and with a decimal point, and `choose_reading`
        picks one. A duration, such as 36:00, is a number of days.
        """
        texts = normalize_cells(cells)
        digits_and_unit = rewrite(texts, DIGITS_AND_UNIT)
        durations = rewrite(texts, DURATION_PARTS)
        is_duration = durations != ""
        days = _duration_in_days(durations)
        units = tf.where(is_duration, DAY, rewrite(digits_and_unit, UNIT))
        # "50%" is 50 in a column that counts in percent, and 0.5 in any other.
        percent_divisors = np.array([1.0 if column.counts_percent else 100.0 for column in columns])

        def read_with(decimal_mark: str) -> tf.Tensor:
            digits = rewrite(digits_and_unit, FLOAT[decimal_mark])
            values = tf.strings.to_number(tf.where(digits == "", "nan", digits), tf.float64)
            values = tf.where(units == "%", values / percent_divisors, values)
            values = tf.where(is_duration, days, values)
            return tf.where(tf.abs(values) <= LARGEST_NUMBER, values, UNREADABLE)

        values = choose_reading(read_with(","), read_with("."), columns, suggests_convention=False)
        return tf.where(_unit_fits(units, columns), values, UNREADABLE)

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Places the knots, and standardises each part on the training values."""
        values = np.sort(values)
        means = _neighbour_means(values)
        if len(set(means)) < 2:
            return cls(knots=[], ranks=[], heights=[])
        # Beyond the fences, a value counts as an outlier.
        low, high = np.quantile(means, [0.1, 0.9])
        spread = high - low
        fences = np.clip([low - spread, high + spread], means[0], means[-1])
        knots = np.union1d(means, fences)

        clipped = (np.clip(knots, *fences) - fences[0]) / (np.ptp(fences) or 1)
        # Values that equal a knot count half.
        count_below = np.searchsorted(values, knots, "left")
        count_up_to = np.searchsorted(values, knots, "right")
        ranks = (count_below + count_up_to) / (2 * len(values))
        bumps = np.maximum(0, 1 - abs(ranks[:, None] - _BUMP_CENTRES) / _BUMP_SPACING)

        parts = (clipped[:, None], ranks[:, None], bumps)
        heights = _PART_DEVIATION * np.hstack([_standardise(part, knots, values) for part in parts])
        return cls(knots=knots.tolist(), ranks=ranks.tolist(), heights=heights.tolist())

    @property
    def width(self) -> int:
        return len(self.heights[0]) if self.knots else 0

    def features(self, numbers: Array) -> Array:
        """Returns the three parts, by interpolating between their `heights` at the knots."""
        return self._interpolate(numbers, np.array(self.heights))

    def tree_features(self, numbers: Array) -> Array:
        """Returns the rank alone, centred so that a blank lies in the middle."""
        return self._interpolate(numbers, np.array(self.ranks)[:, None] - 0.5)

    def is_far_out(self, numbers: Array) -> Array:
        """Marks values that lie beyond those of training by more than their whole range.

        Where none was negative, any negative one, such as -999, is marked too.
        """
        if not self.knots:
            return no_marks(numbers)
        spread = self.knots[-1] - self.knots[0]
        lowest = self.knots[0] - spread
        if self.knots[0] >= 0:
            lowest = max(lowest, 0)
        return (numbers < lowest) | (numbers > self.knots[-1] + spread)

    def _interpolate(self, numbers: Array, heights: np.ndarray) -> Array:
        """Interpolates `heights` [knots, n] at the numbers, to [cases, n]. A blank gives zeros."""
        if not self.knots:
            return no_features(numbers)
        xp = namespace_of(numbers)
        knots = xp.asarray(self.knots, numbers.dtype)
        heights = xp.asarray(heights, numbers.dtype)
        is_blank = xp.isnan(numbers)
        numbers = xp.clip(xp.where(is_blank, knots[0], numbers), knots[0], knots[-1])

        # The index of the knot that begins each number's segment.
        left = xp.sum(xp.astype(knots[1:] < numbers[:, None], np.int32), axis=1)
        left_knots = xp.take(knots, left, axis=0)
        gaps = xp.take(knots, left + 1, axis=0) - left_knots
        # In the float32 of a light export, two knots may be equal.
        fractions = (numbers - left_knots) / xp.where(gaps > 0, gaps, xp.ones_like(gaps))
        from_left = (1 - fractions[:, None]) * xp.take(heights, left, axis=0)
        from_right = fractions[:, None] * xp.take(heights, left + 1, axis=0)
        return xp.where(is_blank[:, None], 0.0, xp.astype(from_left + from_right, np.float32))


def _neighbour_means(sorted_values: np.ndarray) -> np.ndarray:
    """Returns the candidate knots: each the mean of `FEWEST_CASES` values that are neighbours.

    Those stretches are spread evenly over the sorted values, and don't overlap.
    """
    count = min(_MOST_KNOTS, len(sorted_values) // FEWEST_CASES)
    starts = np.linspace(0, len(sorted_values) - FEWEST_CASES, count).astype(int)
    stretches = sorted_values[starts[:, None] + np.arange(FEWEST_CASES)]
    # Rounding must not move the mean of equal values off them.
    return stretches.mean(axis=1).clip(stretches[:, 0], stretches[:, -1])


def _standardise(heights: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Shifts and scales `heights` [knots, n], so that the features of the `values` have means of 0.

    Their variances add up to 1, unless all are 0.
    """
    features = np.stack([np.interp(values, knots, curve) for curve in heights.T], axis=1)
    deviation = np.sqrt(features.var(axis=0).sum())
    return (heights - features.mean(axis=0)) / (deviation or 1)


def _duration_in_days(durations: tf.Tensor) -> tf.Tensor:
    """Adds up texts of the form `DAYS HOURS MINUTES SECONDS`. An empty text gives 0."""
    parts = split_numbers(durations, len(PARTS_IN_A_DAY), tf.float64)
    return sum(part / per_day for part, per_day in zip(parts, PARTS_IN_A_DAY, strict=True))


def _unit_fits(units: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
    """Marks the cells [cases, columns] that have no unit, or their column's.

    A column without a unit also takes any currency, and percentages.
    """
    column_units = tf.constant([column.unit for column in columns])
    is_plain = tf.strings.regex_full_match(units, PLAIN_UNIT)
    return (units == "") | (units == column_units) | (is_plain & (column_units == ""))
