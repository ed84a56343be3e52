"""Reads the cells of a model's columns as numbers.

Training, `predict`, the server and a light export all use `CellReader.read`. A SavedModel takes
strings, so it has the same steps in graph ops, in `CellReader.read_in_graph`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nested_mil_tf.layers.arrays import Array
from nested_mil_tf.layers.text import stripped
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.tabular.base import Coding
from nested_mil_tf.tabular.category import Category
from nested_mil_tf.tabular.date import Date
from nested_mil_tf.tabular.number import Number
from nested_mil_tf.tabular.sentence_encoder import SentenceEncoder
from nested_mil_tf.tabular.text import Text
from tf_records.schema import Column, ColumnKind
from tf_records.tables.cells import ESCAPED_RETURN, SPREADSHEET_ERROR
from tf_records.tables.parse_values import blanks_among, parse_cell
from tf_records.tables.truth_values import TRUTH_DIGITS

CODINGS: dict[ColumnKind, type[Coding]] = {
    "number": Number,
    "category": Category,
    "date": Date,
    "text": Text,
}

SharedVectors = dict[tuple[SentenceEncoder, int], "tf.Tensor"]
"""The sentence vectors in one graph, by their encoder and their column's position."""


def sentence_columns(columns: Sequence[Column]) -> list[int]:
    """Returns the positions of the columns that a sentence encoder can read."""
    return [index for index, column in enumerate(columns) if CODINGS[column.kind].takes_sentences]


class ReadCells(NamedTuple):
    """Holds some cases' cells without any text, as arrays or as tensors."""

    numbers: Sequence[Array]
    """For each column, [cases, ...], as its coding's `look_up` gives them."""
    blank: Array
    """Booleans [cases, columns]. An unreadable cell is blank too."""
    unreadable: Array
    """Booleans [cases, columns]: the cell holds something, which is no value of its column."""

    def of_cases(self, cases: np.ndarray | slice) -> ReadCells:
        """Returns the cells of the cases at these positions. They must be arrays."""
        numbers = [column[cases] for column in self.numbers]
        return ReadCells(numbers, self.blank[cases], self.unreadable[cases])


class ParsedColumn(NamedTuple):
    """Holds what one column's cells say. Each field is [cases]."""

    values: Array
    """Floats or strings, with NaN or "" for a blank."""
    blank: Array
    unreadable: Array


@dataclass(frozen=True)
class CellReader:
    """Reads strings [cases, columns], in which "" is a blank. No text makes it fail."""

    columns: Sequence[Column]
    vocabularies: Sequence[Sequence[str]]
    """For each column, its coding's `vocabulary`."""
    sentences: SentenceEncoder | None = None

    def read(self, cells: np.ndarray) -> ReadCells:
        """Parses the cells, and looks their names and terms up."""
        numbers = []
        blank = np.zeros(cells.shape, bool)
        unreadable = np.zeros(cells.shape, bool)
        for index, (column, texts) in enumerate(zip(self.columns, cells.T, strict=True)):
            parsed = parse_column(column, texts)
            coding = CODINGS[column.kind]
            looked_up = coding.look_up(parsed.values, self.vocabularies[index])
            if self.sentences and coding.takes_sentences:
                looked_up = np.hstack([looked_up, self.sentences.embed(parsed.values)])
            numbers.append(looked_up)
            blank[:, index] = parsed.blank
            unreadable[:, index] = parsed.unreadable
        return ReadCells(numbers, blank, unreadable)

    def read_in_graph(
        self, cells: tf.Tensor, sentence_vectors: SharedVectors | None = None
    ) -> ReadCells:
        """Gives what `read` gives, as tensors. It takes any bytes.

        Readers of the same cells may share `sentence_vectors`, which it fills.
        """
        sentence_vectors = {} if sentence_vectors is None else sentence_vectors
        cells = tf.ensure_shape(cells, [None, len(self.columns)])
        numbers = []
        # An empty first piece, so that `concat` works for a model without columns too.
        no_columns = tf.zeros([tf.shape(cells)[0], 0], tf.bool)
        blank = [no_columns]
        unreadable = [no_columns]
        for index, parsed in enumerate(_parse_columns_in_graph(self.columns, cells)):
            coding = CODINGS[self.columns[index].kind]
            looked_up = coding.look_up_in_graph(parsed.values, self.vocabularies[index])
            if self.sentences and coding.takes_sentences:
                key = self.sentences, index
                if key not in sentence_vectors:
                    sentence_vectors[key] = self.sentences.embed_in_graph(parsed.values)
                looked_up = tf.concat([looked_up, sentence_vectors[key]], axis=1)
            numbers.append(looked_up)
            blank.append(parsed.blank[:, None])
            unreadable.append(parsed.unreadable[:, None])
        return ReadCells(numbers, tf.concat(blank, axis=1), tf.concat(unreadable, axis=1))


def parse_column(column: Column, cells: Sequence[str] | np.ndarray) -> ParsedColumn:
    """Parses one column's cells, each distinct text once."""
    coding = CODINGS[column.kind]
    # A cell may be a subclass of `str` that knows more than its text. `str` drops that, so the cell
    # is read by its characters alone, which are all that a graph gets.
    parsed = {cell: parse_cell(str(cell), column) for cell in set(cells)}
    values = {cell: coding.parse(parsed[cell].text) for cell in parsed}
    return ParsedColumn(
        values=np.array([values[cell] for cell in cells], coding.value_type),
        blank=np.array([not parsed[cell].text for cell in cells], bool),
        unreadable=np.array([parsed[cell].is_unreadable for cell in cells], bool),
    )


def _parse_columns_in_graph(columns: Sequence[Column], cells: tf.Tensor) -> list[ParsedColumn]:
    """Gives what `parse_column` gives, for each column of the strings [cases, columns].

    All columns of a kind are parsed together, so that the graph holds that kind's tables once.
    """
    cells = stripped(tf.strings.regex_replace(cells, ESCAPED_RETURN, "\r"))
    is_boolean = [column.is_boolean for column in columns]
    if any(is_boolean):
        cells = tf.where(is_boolean, _truth_digits_in_graph(cells), cells)

    parsed = {}
    for kind, coding in CODINGS.items():
        indices = [index for index, column in enumerate(columns) if column.kind == kind]
        if not indices:
            continue
        texts = tf.gather(cells, indices, axis=1)
        is_filled = ~_is_one_of(texts, sorted(blanks_among(kind)))
        is_error = tf.strings.regex_full_match(texts, SPREADSHEET_ERROR)
        texts = tf.where(is_filled & ~is_error, texts, "")
        values = coding.parse_in_graph(texts, [columns[index] for index in indices])
        for position, index in enumerate(indices):
            parsed[index] = _mark_blanks_in_graph(
                columns[index], values[:, position], is_filled[:, position]
            )
    return [parsed[index] for index in range(len(columns))]


def _mark_blanks_in_graph(column: Column, values: tf.Tensor, is_filled: tf.Tensor) -> ParsedColumn:
    """Marks the blank and the unreadable cells, and blanks placeholders such as -999.

    `is_filled` marks the cells that held more than a word for a blank, such as n/a.
    """
    if values.dtype == tf.string:
        return ParsedColumn(values, blank=values == "", unreadable=is_filled & (values == ""))
    unreadable = is_filled & tf.math.is_nan(values)
    for placeholder in column.placeholders:
        is_placeholder = values == CODINGS[column.kind].parse(placeholder)
        values = tf.where(is_placeholder, np.float64("nan"), values)
    return ParsedColumn(values, blank=tf.math.is_nan(values), unreadable=unreadable)


def _truth_digits_in_graph(cells: tf.Tensor) -> tf.Tensor:
    """Turns words such as yes and no into "1" and "0", as `as_truth_digit` does in Python.

    A word for a blank becomes "", and any other string stays as it is.
    """
    words_by_digit = {"": sorted(blanks_among("number"))}
    for word, digit in TRUTH_DIGITS.items():
        words_by_digit.setdefault(digit, []).append(word)
    for digit, words in words_by_digit.items():
        cells = tf.where(_is_one_of(cells, words), digit, cells)
    return cells


def _is_one_of(texts: tf.Tensor, words: Iterable[str]) -> tf.Tensor:
    """Marks the strings that are one of the words, in any letter case."""
    return tf.strings.regex_full_match(texts, "(?i)" + "|".join(map(re.escape, words)))
