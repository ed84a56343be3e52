"""The graph's reading of typed numbers, which a test holds to `sources.typed_numbers`."""

import re
import unicodedata
from functools import cache

import numpy as np
import tensorflow as tf

from nested_mil_tf.layers.text import Replacements

_MOST_BYTES = 1000
_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_CURRENCY = "(?:[A-Z]{0,2}\\$|[¢-¥\u20a0-\u20bf])"
_AMOUNT = (
    rf"^([-+]?)\s*(?:{_CURRENCY}\s*([-+]?))? *([\d.,' ]*\d[.,]?(?:[eE][-+]?\d+)?)"
    rf"\s*(?:%|{_CURRENCY})?$"
)
_DIGITS = r"\d+(?:_\d+)*"
_FLOAT = rf"[-+]?(?:{_DIGITS}\.?|(?:{_DIGITS})?\.{_DIGITS})(?:[eE][-+]?{_DIGITS})?"


def typed_numbers(cells: tf.Tensor, decimal_comma: tf.Tensor | bool) -> tf.Tensor:
    """Float64 in the cells' shape, with NaN for all but finite numbers."""
    cells = tf.where(tf.strings.length(cells) <= _MOST_BYTES, cells, "")
    texts = tf.strings.strip(_plain_characters()(cells))
    signed = tf.strings.regex_replace(texts, r"(?s)^\((.*)\)$", r"-\1")
    is_amount = tf.strings.regex_full_match(signed, _AMOUNT)
    bare = tf.where(is_amount, tf.strings.regex_replace(signed, _AMOUNT, r"\1\2\3"), "")
    by_point, by_comma = _reading(bare, "."), _reading(bare, ",")
    usual = tf.where(decimal_comma, by_comma, by_point)
    other = tf.where(decimal_comma, by_point, by_comma)
    plain = tf.where(is_amount, tf.where(tf.equal(usual, ""), other, usual), texts)
    plain = tf.where(tf.strings.regex_full_match(plain, _FLOAT), plain, "nan")
    values = tf.strings.to_number(tf.strings.regex_replace(plain, "_", ""), tf.float64)
    values = tf.where(tf.strings.regex_full_match(signed, "(?s).*%"), values / 100, values)
    return tf.where(tf.math.is_finite(values), values, tf.constant(np.nan, tf.float64))


def _reading(bare: tf.Tensor, mark: str) -> tf.Tensor:
    """The number with a point and no separators if `mark` can be its decimal mark, or else ""."""
    separators = [re.escape(separator) for separator in ".,' " if separator != mark]
    # Indian grouping has twos before the last three.
    groups = "|".join(rf"{s}(?:(?:\d{{3}}{s})*|(?:\d\d{s})*)" for s in separators)
    exponent = r"(?:[eE][-+]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}(?:{groups})\d{{3}}(?:[{mark}]\d*{exponent})?"
    ungrouped = rf"(?:\d+[{mark}]?|\d*[{mark}]\d+){exponent}"
    fits = tf.strings.regex_full_match(bare, rf"[-+]?(?:{grouped}|{ungrouped})")
    joined = tf.strings.regex_replace(bare, "|".join(separators), "")
    return tf.where(fits, tf.strings.regex_replace(joined, ",", "."), "")


@cache
def _plain_characters() -> Replacements:
    """Other forms of a number's characters, such as wide digits and thin spaces."""

    def plain(character: str) -> str:
        form = unicodedata.normalize("NFKC", character).translate(_SIGNS)
        if form.isspace():
            return form if form == " " else "\t"
        if form.isdecimal():
            return "".join(str(int(digit)) for digit in form)
        return form if form != character and min(form) <= "\u20bf" else character

    return Replacements.of(plain)
