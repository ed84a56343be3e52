"""Runs the grammars of `tf_records/tables` in a graph. Numbers and dates both need these steps."""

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
    return CharacterTable.of(normalize_character)


def rewrite(texts: tf.Tensor, rewrites: Rewrites) -> tf.Tensor:
    """Replaces every match of each pattern in turn."""
    for pattern, replacement in rewrites:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts


def split_numbers(texts: tf.Tensor, count: int, dtype: tf.DType) -> list[tf.Tensor]:
    """Reads texts that each hold `count` numbers between spaces. An empty text gives zeros."""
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

    The convention is a decimal comma, or the day before the month. If a cell has two different
    readings, its column's convention decides. If the column has none, the cell is unreadable,
    unless `suggests_convention` marks it as written in the manner of those who use the convention.
    """
    column_has_it = tf.constant([column.convention is True for column in columns])
    column_lacks_it = tf.constant([column.convention is False for column in columns])
    is_unsettled = tf.constant([column.convention is None for column in columns])

    fails_with = tf.math.is_nan(with_convention)
    has_no_rival = tf.math.is_nan(without_convention) | (with_convention == without_convention)
    takes_convention = column_has_it | (is_unsettled & suggests_convention) | has_no_rival
    otherwise = tf.where(column_lacks_it | fails_with, without_convention, UNREADABLE)
    return tf.where(takes_convention & ~fails_with, with_convention, otherwise)
