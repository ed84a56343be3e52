"""Numbers, dates and truth values in a graph, by the grammars that the source readers run."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np
import tensorflow as tf

from nested_mil_tf.layers.text import Replacements
from tf_records.bag import Column
from tf_records.tables.column_kinds import blanks_among
from tf_records.tables.conventions import LARGEST
from tf_records.tables.grammar import LONGEST, Rewrites, plain_character
from tf_records.tables.typed_dates import DATE_PARTS, WITH_POINTS, YEAR_MONTH_DAY
from tf_records.tables.typed_durations import DAY, DURATION_PARTS, PARTS_IN_A_DAY
from tf_records.tables.typed_numbers import DIGITS_AND_UNIT, FLOAT, PLAIN_UNIT, UNIT
from tf_records.tables.typed_truths import TRUTH_DIGITS

_UNREADABLE = np.float64("nan")


def typed_numbers(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
    """Float64 [bags, columns], with NaN where `Spelling.meaning` gives nothing."""
    texts = _plain(cells)
    parts, durations = _rewritten(texts, DIGITS_AND_UNIT), _rewritten(texts, DURATION_PARTS)
    units = tf.where(durations == "", _rewritten(parts, UNIT), DAY)
    percent = tf.constant([1 if column.counts_percent else 100 for column in columns], tf.float64)
    days = _duration_in_days(durations)

    def with_mark(mark: str) -> tf.Tensor:
        digits = _rewritten(parts, FLOAT[mark])
        values = tf.strings.to_number(tf.where(digits == "", "nan", digits), tf.float64)
        values = tf.where(units == "%", values / percent, values)
        values = tf.where(durations == "", values, days)
        return tf.where(tf.abs(values) <= LARGEST, values, _UNREADABLE)

    values = _chosen(with_mark(","), with_mark("."), columns, is_usual=False)
    own = tf.constant([column.unit for column in columns])
    is_plain = tf.strings.regex_full_match(units, PLAIN_UNIT)
    return tf.where((units == "") | (units == own) | (is_plain & (own == "")), values, _UNREADABLE)


def typed_dates(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
    """As `typed_numbers`, in days since 1970."""
    texts = _plain(cells)
    parts = _rewritten(texts, DATE_PARTS)
    day_first, month_first = (
        _days(_rewritten(parts, YEAR_MONTH_DAY[own])) for own in (True, False)
    )
    return _chosen(day_first, month_first, columns, tf.strings.regex_full_match(texts, WITH_POINTS))


def truth_digits(cells: tf.Tensor) -> tf.Tensor:
    """Does to strings of any shape what `as_truth_digit` does to one."""
    spellings = {"": sorted(blanks_among("number"))}
    for word, digit in TRUTH_DIGITS.items():
        spellings.setdefault(digit, []).append(word)
    for digit, words in spellings.items():
        pattern = "|".join(map(re.escape, words))
        cells = tf.where(tf.strings.regex_full_match(cells, f"(?i){pattern}"), digit, cells)
    return cells


def _chosen(
    by_it: tf.Tensor, without: tf.Tensor, columns: Sequence[Column], is_usual: tf.Tensor | bool
) -> tf.Tensor:
    """Of the values by a convention and without it. `is_usual` marks cells that speak for it."""
    has_it, lacks_it, is_open = (
        tf.constant([column.convention is own for column in columns]) for own in (True, False, None)
    )
    takes_it = has_it | (is_open & is_usual) | tf.math.is_nan(without) | (by_it == without)
    other = tf.where(lacks_it | tf.math.is_nan(by_it), without, _UNREADABLE)
    return tf.where(takes_it & ~tf.math.is_nan(by_it), by_it, other)


def _plain(cells: tf.Tensor) -> tf.Tensor:
    is_short = tf.strings.length(cells, unit="UTF8_CHAR") <= LONGEST
    return _plain_characters()(tf.where(is_short, cells, ""))


@cache
def _plain_characters() -> Replacements:
    return Replacements.of(plain_character)


def _rewritten(texts: tf.Tensor, rewrites: Rewrites) -> tf.Tensor:
    for pattern, replacement in rewrites:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts


def _duration_in_days(durations: tf.Tensor) -> tf.Tensor:
    texts = tf.where(durations == "", "0 0 0 0", durations)
    days = tf.zeros(tf.shape(texts), tf.float64)
    for group, count in enumerate(PARTS_IN_A_DAY, start=1):
        part = tf.strings.regex_replace(texts, "(.+) (.+) (.+) (.+)", rf"\{group}")
        days += tf.strings.to_number(part, tf.float64) / count
    return days


def _days(year_month_day: tf.Tensor) -> tf.Tensor:
    texts = tf.where(year_month_day == "", "0 0 0", year_month_day)
    year, month, day = (
        tf.strings.to_number(tf.strings.regex_replace(texts, "(.+) (.+) (.+)", part), tf.int32)
        for part in (r"\1", r"\2", r"\3")
    )
    days = _first_day(year, month) + day - 1
    is_real = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1)
    is_real &= days < _first_day(year, month + 1)
    return tf.where(is_real, tf.cast(days, tf.float64), _UNREADABLE)


def _first_day(year: tf.Tensor, month: tf.Tensor) -> tf.Tensor:
    """Days since 1970. Years are counted from March, which puts the leap day last."""
    year, month = year + (month - 3) // 12, (month - 3) % 12
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * month + 2) // 5 - 719_468
