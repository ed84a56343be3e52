"""Dates as people type them: 2025-04-03T10:15 and 3.4.25 and Thursday, April 3rd, 2025."""

import numpy as np
import tensorflow as tf

_MONTHS = (
    "jan(?:uary)?",
    "feb(?:ruary)?",
    "mar(?:ch)?",
    "apr(?:il)?",
    "may",
    "june?",
    "july?",
    "aug(?:ust)?",
    "sep(?:tember|t)?",
    "oct(?:ober)?",
    "nov(?:ember)?",
    "dec(?:ember)?",
)
# In turn, these leave the date's parts with a space between, and March as m3.
_TIDYING = (
    (r"[\s\pZ]+", " "),
    (r"(?:t|,? (?:at )?)(?:\d\d?:\d\d.*|\d\d? ?[ap]m)$", ""),
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*", ""),
    (r"(\d)(?:st|nd|rd|th)\b(?: of\b)?", r"\1"),
    *((name, f" m{number} ") for number, name in enumerate(_MONTHS, 1)),
    (r"[-/., ]+", " "),
    (r"^ | $", ""),
)
_LONG_YEAR = r"([1-9]\d{3})"
_YEAR = r"([1-9]\d{3}|\d\d)"
_EITHER_ORDER = rf"(\d\d?) (\d\d?) {_YEAR}"
# Each form, and its year, month and day. A month alone stands for its first day.
_FORMS = (
    (_EITHER_ORDER, r"\3 \2 \1"),
    (rf"{_LONG_YEAR} m?(\d\d?) (\d\d?)", r"\1 \2 \3"),
    (rf"{_LONG_YEAR}(\d\d)(\d\d)", r"\1 \2 \3"),
    (rf"(\d\d?) m(\d\d?) {_YEAR}", r"\3 \2 \1"),
    (rf"m(\d\d?) (\d\d?) {_YEAR}", r"\3 \1 \2"),
    (rf"{_LONG_YEAR} m?(\d\d?)", r"\1 \2 1"),
    (rf"m?(\d\d?) {_LONG_YEAR}", r"\2 \1 1"),
)
_FIRST_SHORT_YEAR = 1969  # As POSIX reads two digits.


def typed_dates(cells: tf.Tensor, day_first: tf.Tensor | bool) -> tf.Tensor:
    """Float64 days since 1970 in the cells' shape, with NaN for all but real dates."""
    texts = tf.strings.lower(cells)
    for pattern, rewrite in _TIDYING:
        texts = tf.strings.regex_replace(texts, pattern, rewrite)
    ordered = tf.fill(tf.shape(texts), "0 0 0")
    for form, rewrite in _FORMS:
        rewritten = tf.strings.regex_replace(texts, f"^{form}$", rewrite)
        ordered = tf.where(tf.strings.regex_full_match(texts, form), rewritten, ordered)
    year, month, day = (
        tf.strings.to_number(tf.strings.regex_replace(ordered, "(.+) (.+) (.+)", part), tf.int32)
        for part in (r"\1", r"\2", r"\3")
    )
    year = tf.where(year < 100, _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100, year)
    month_first = (month > 12) | ((day <= 12) & tf.logical_not(day_first))
    swap = tf.strings.regex_full_match(texts, _EITHER_ORDER) & month_first
    month, day = tf.where(swap, day, month), tf.where(swap, month, day)
    days = _first_day(year, month) + day - 1
    real = (month >= 1) & (month <= 12) & (day >= 1) & (days < _first_day(year, month + 1))
    return tf.where(real, tf.cast(days, tf.float64), tf.constant(np.nan, tf.float64))


def _first_day(year: tf.Tensor, month: tf.Tensor) -> tf.Tensor:
    """Days since 1970. Years are counted from March, which puts the leap day last."""
    year, month = year + (month - 3) // 12, (month - 3) % 12
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * month + 2) // 5 - 719_468
