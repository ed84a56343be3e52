"""Runs the grammars of `tf_records/tables` in a graph. Numbers and dates both need these steps.

A grammar is a list of regular expressions with their replacements, which rewrite a cell step by
step into a standard form.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from nested_mil_tf.layers.text import CharacterTable
from nested_mil_tf.lazy_imports import tf
from tf_records.schema import Column
from tf_records.tables.grammar import MAX_CELL_LENGTH, Rewrites, normalize_character

UNREADABLE = np.float64("nan")


def normalize_cells(cells: tf.Tensor) -> tf.Tensor:
    """Returns what a grammar starts from: plain characters, or "" for a cell that is too long."""
    is_short = tf.strings.length(cells, unit="UTF8_CHAR") <= MAX_CELL_LENGTH
    return _normal_forms().replace(tf.where(is_short, cells, ""))


@cache
def _normal_forms() -> CharacterTable:
    """Returns the table with which a graph does what `normalize_character` does."""
    return CharacterTable.of(normalize_character)


def rewrite(texts: tf.Tensor, rewrites: Rewrites) -> tf.Tensor:
    """Replaces every match of each pattern in turn."""
    for pattern, replacement in rewrites:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts


def split_numbers(texts: tf.Tensor, count: int, dtype: tf.DType) -> list[tf.Tensor]:
    """Splits texts such as "2024 3 17" into `count` tensors of numbers. "" gives zeros."""
    texts = tf.where(texts == "", " ".join(["0"] * count), texts)
    pattern = " ".join(["(.+)"] * count)
    parts = [tf.strings.regex_replace(texts, pattern, rf"\{group + 1}") for group in range(count)]
    return [tf.strings.to_number(part, dtype) for part in parts]


def choose_reading(
    with_convention: tf.Tensor,
    without_convention: tf.Tensor,
    columns: Sequence[Column],
    suggests_convention: tf.Tensor | bool,
) -> tf.Tensor:
    """Chooses between two readings [cases, columns] of each cell, either of which may be NaN.

    The convention is a decimal comma for numbers, and the day before the month for dates. So
    "1,200" is 1.2 with it and 1200 without, and "03/04/2024" is 3 April or 4 March.

    If only one reading is valid, or both agree, that is the value. If they differ,
    `Column.convention` decides. If that is None too, the cell is unreadable (NaN), unless
    `suggests_convention` marks it as written the way that users of the convention write, as
    "03.04.2024" is.
    """
    column_has_it = tf.constant([column.convention is True for column in columns])
    column_lacks_it = tf.constant([column.convention is False for column in columns])
    is_unsettled = tf.constant([column.convention is None for column in columns])

    fails_with = tf.math.is_nan(with_convention)
    has_no_rival = tf.math.is_nan(without_convention) | (with_convention == without_convention)
    takes_convention = column_has_it | (is_unsettled & suggests_convention) | has_no_rival
    otherwise = tf.where(column_lacks_it | fails_with, without_convention, UNREADABLE)
    return tf.where(takes_convention & ~fails_with, with_convention, otherwise)
