"""Puts the features of all of a model's columns side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.storage.migrations.column_encoders import upgrade_column_encoder
from nested_mil_tf.tabular.base import Coding, no_features
from nested_mil_tf.tabular.reader import (
    CODINGS,
    CellReader,
    ReadCells,
    parse_column,
    sentence_columns,
)
from nested_mil_tf.tabular.sentence_encoder import SentenceEncoder
from tf_records import storage
from tf_records.schema import Column

_BLANK_INDICATOR_SCALE = 0.5
_MOST_UNKNOWN_SHARE = 0.005


@dataclass(frozen=True)
class ColumnEncoder:
    """Turns cells into features. No case's features depend on another's.

    The methods that take `ReadCells` return arrays for arrays, and tensors for tensors.
    """

    columns: tuple[Column, ...]
    codings: tuple[Coding, ...]
    blank_shares: tuple[float, ...]
    """For each column, the share of its training cells that were blank."""
    watched: tuple[bool, ...]
    """For each column, whether a cell with no known name or term is a reason for review. That is
    so only where such cells were rare in training."""
    sentences: SentenceEncoder | None = None
    """The encoder that adds a vector to each text's words. It is stored apart from the rest."""
    text_gain: float = 1.0
    """The factor on the features of free text. A lower one has a model lean on them less."""

    @classmethod
    def fitted(cls, columns: Sequence[Column], cells: np.ndarray) -> Self:
        """Fits each column's coding to the training strings [cases, columns]."""
        codings = []
        blank_shares = []
        unknown_counts = []
        for column, texts in zip(columns, cells.T, strict=True):
            parsed = parse_column(column, texts)
            values = parsed.values[~parsed.blank]
            coding = CODINGS[column.kind].fit(values)
            codings.append(coding)
            blank_shares.append(float(parsed.blank.mean()) if len(cells) else 1.0)
            unknown_counts.append(
                coding.is_unknown(coding.look_up(values, coding.vocabulary)).sum()
            )
        watched = _choose_watched(unknown_counts, case_count=len(cells))
        return cls(tuple(columns), tuple(codings), tuple(blank_shares), watched)

    def with_sentences(self, sentences: SentenceEncoder, cells: np.ndarray) -> Self:
        """Returns a copy that also reads text by this encoder. It takes the training cells."""
        codings = list(self.codings)
        for index in sentence_columns(self.columns):
            parsed = parse_column(self.columns[index], cells[:, index])
            vectors = sentences.embed(parsed.values[~parsed.blank])
            codings[index] = codings[index].with_sentences(vectors, sentences.network.spread)
        return replace(self, codings=tuple(codings), sentences=sentences)

    def to_json(self) -> dict[str, Any]:
        return storage.to_json(
            {name: part for name, part in vars(self).items() if name != "sentences"}
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], path: str = "model.json") -> Self:
        """Reads what `to_json` gave, or raises that the file at `path` is damaged.

        A coding's type is not stored, so each is read as the one for its column's kind.
        """
        stored = upgrade_column_encoder(stored)
        columns = storage.from_json(stored["columns"], tuple[Column, ...], path)
        codings = tuple(
            storage.from_json(fields, CODINGS[column.kind], path)
            for column, fields in zip(columns, stored["codings"], strict=True)
        )
        blank_shares = tuple(stored["blank_shares"])
        watched = tuple(stored["watched"])
        return cls(columns, codings, blank_shares, watched, text_gain=stored["text_gain"])

    @property
    def has_text_and_more(self) -> bool:
        """Whether both free text and other columns give features."""
        is_text = [coding.takes_sentences for coding in self.codings if coding.width]
        return any(is_text) and not all(is_text)

    @property
    def vocabularies(self) -> list[Sequence[str]]:
        """Returns each column's names or terms, as a `CellReader` takes them."""
        return [coding.vocabulary for coding in self.codings]

    @property
    def reader(self) -> CellReader:
        return CellReader(self.columns, self.vocabularies, self.sentences)

    def read(self, cells: np.ndarray) -> ReadCells:
        """Reads strings [cases, columns], in which "" is a blank."""
        return self.reader.read(cells)

    def blanked(self, cells: ReadCells, marks: Array) -> ReadCells:
        """Returns the cells with those columns made blank where `marks` [columns] is True."""
        xp = namespace_of(cells.blank)
        numbers = []
        for index, coding in enumerate(self.codings):
            blank_number = xp.asarray(coding.blank_number, cells.numbers[index].dtype)
            numbers.append(xp.where(marks[index], blank_number, cells.numbers[index]))
        return cells._replace(numbers=numbers, blank=cells.blank | marks)

    def features(self, cells: ReadCells) -> Array:
        """Returns float32 [cases, width] for a linear model.

        The features are centred and of like scale, so that one penalty on the weights suits them
        all. A column that was sometimes blank in training gets one more, which says whether it is.
        """
        blocks = []
        for index, coding in enumerate(self.codings):
            features = coding.features(cells.numbers[index])
            blocks.append(features * self.text_gain if coding.takes_sentences else features)
            if self._has_blank_indicator(index):
                centred_indicator = _blank_indicator(cells, index) - self.blank_shares[index]
                blocks.append(centred_indicator * _BLANK_INDICATOR_SCALE)
        return _side_by_side(blocks, cells)

    def tree_features(self, cells: ReadCells) -> Array:
        """Returns float32 [cases, few]: ranks, the commonest categories, and marks for blanks."""
        blocks = []
        for index, coding in enumerate(self.codings):
            blocks.append(coding.tree_features(cells.numbers[index]))
            if self._has_blank_indicator(index):
                blocks.append(_blank_indicator(cells, index))
        return _side_by_side(blocks, cells)

    def strange(self, cells: ReadCells) -> Array:
        """Marks the cells [cases, columns] that are unlike those of training, for review.

        Such a cell is unreadable, or far beyond training's values, or in a `watched` column has no
        known name or term.
        """
        is_unlike_training = []
        for coding, numbers, is_watched in zip(
            self.codings, cells.numbers, self.watched, strict=True
        ):
            marks = coding.is_far_out(numbers)
            if is_watched:
                marks = marks | coding.is_unknown(numbers)
            is_unlike_training.append(marks)
        by_column = namespace_of(cells.blank).stack(is_unlike_training, axis=1)
        return cells.unreadable | (~cells.blank & by_column)

    def _has_blank_indicator(self, index: int) -> bool:
        """Whether the column gets a feature for blanks: if training saw it blank and filled."""
        return 0 < self.blank_shares[index] < 1


def _choose_watched(unknown_counts: Sequence[int], case_count: int) -> tuple[bool, ...]:
    """Chooses the columns in which an unknown name or term sends a case to review.

    `unknown_counts` has each column's number of such cells in training. Columns are taken from the
    fewest up, for as long as their total is within `_MOST_UNKNOWN_SHARE` of the cases.
    """
    order = np.argsort(unknown_counts, kind="stable")
    watched = np.zeros(len(unknown_counts), bool)
    watched[order] = np.cumsum(np.sort(unknown_counts)) <= _MOST_UNKNOWN_SHARE * case_count
    return tuple(watched.tolist())


def _blank_indicator(cells: ReadCells, index: int) -> Array:
    """Returns float32 [cases, 1]: 1 where this column is blank."""
    return namespace_of(cells.blank).astype(cells.blank[:, index, None], np.float32)


def _side_by_side(blocks: Sequence[Array], cells: ReadCells) -> Array:
    """Joins blocks [cases, n] of features. Empty ones are left out of the graph."""
    blocks = [block for block in blocks if block.shape[1]]
    if not blocks:
        return no_features(cells.blank)
    return namespace_of(cells.blank).concat(blocks, axis=1)
