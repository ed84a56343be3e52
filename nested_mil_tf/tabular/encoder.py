"""All of a model's columns, side by side."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import tensorflow as tf

from nested_mil_tf.layers.text import stripped
from nested_mil_tf.tabular.base import Coding
from nested_mil_tf.tabular.category import Category
from nested_mil_tf.tabular.date import Date
from nested_mil_tf.tabular.number import Number
from nested_mil_tf.tabular.text import Text
from nested_mil_tf.tabular.typed_cells import truth_digits
from tf_records.bag import Column, ColumnKind
from tf_records.tables.cells import ESCAPED_RETURN, SPREADSHEET_ERROR
from tf_records.tables.column_kinds import blanks_among

Cells: TypeAlias = tf.Tensor | np.ndarray
"""Strings [bags, columns], with "" for a blank."""

_BLANK_FLAG_SIZE = 0.5
_MOST_UNKNOWN_SHARE = 0.005
_CODINGS: dict[ColumnKind, type[Coding]] = {
    "number": Number,
    "category": Category,
    "date": Date,
    "text": Text,
}


class ReadCells(NamedTuple):
    numbers: Sequence[tf.Tensor]
    """For each column, its coding's."""
    blank: tf.Tensor
    """[bags, columns]; an unreadable cell is blank too."""
    unreadable: tf.Tensor


@dataclass(frozen=True)
class ColumnEncoder:
    """Raw cells to features. It takes any bytes, and no bag's result depends on another's."""

    columns: tuple[Column, ...]
    codings: tuple[Coding, ...]
    blank_shares: tuple[float, ...]
    """Of each column's training cells."""
    watched: tuple[bool, ...]
    """Whether unknown names or words were so rare in training that one makes a case unfamiliar."""

    @classmethod
    def fitted(cls, columns: Sequence[Column], cells: np.ndarray) -> Self:
        codings, shares, unknown = [], [], []
        for column, (values, _) in zip(columns, _read(columns, cells), strict=True):
            blank = Coding.blank(values).numpy()
            codings.append(_CODINGS[column.kind].fitted(values.numpy()[~blank]))
            shares.append(float(blank.mean()) if len(blank) else 1.0)
            is_unknown = codings[-1].unknown(codings[-1].numbers(values))
            unknown.append(np.sum(is_unknown.numpy() & ~blank))
        order = np.argsort(unknown, kind="stable")
        watched = np.zeros(len(columns), bool)
        watched[order] = np.cumsum(np.sort(unknown)) <= _MOST_UNKNOWN_SHARE * len(cells)
        return cls(tuple(columns), tuple(codings), tuple(shares), tuple(watched.tolist()))

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": [asdict(column) for column in self.columns],
            "codings": [dict(vars(coding)) for coding in self.codings],
            "blank_shares": list(self.blank_shares),
            "watched": list(self.watched),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        columns = tuple(Column(**fields) for fields in stored["columns"])
        pairs = zip(columns, stored["codings"], strict=True)
        codings = tuple(_CODINGS[column.kind](**fields) for column, fields in pairs)
        return cls(columns, codings, tuple(stored["blank_shares"]), tuple(stored["watched"]))

    def read(self, cells: Cells) -> ReadCells:
        """The one step that handles text."""
        read = _read(self.columns, cells)
        none = tf.zeros([tf.shape(cells)[0], 0], tf.bool)
        return ReadCells(
            [coding.numbers(own.values) for coding, own in zip(self.codings, read, strict=True)],
            tf.concat([none, *(Coding.blank(own.values)[:, None] for own in read)], axis=1),
            tf.concat([none, *(own.is_unreadable[:, None] for own in read)], axis=1),
        )

    def blanked(self, cells: ReadCells, marks: tf.Tensor) -> ReadCells:
        """With the columns that `marks` [columns] marks left blank."""
        pairs = enumerate(zip(self.codings, cells.numbers, strict=True))
        numbers = [
            tf.where(marks[at], tf.cast(coding.nothing, own.dtype), own)
            for at, (coding, own) in pairs
        ]
        return cells._replace(numbers=numbers, blank=cells.blank | marks)

    def features(self, cells: ReadCells) -> tf.Tensor:
        """Float32 [bags, width], centred, for linear models with one penalty on all weights."""
        return self._side_by_side(cells, for_trees=False)

    def for_trees(self, cells: ReadCells) -> tf.Tensor:
        """Float32 [bags, few]: ranks, the commonest categories and flags for blanks."""
        return self._side_by_side(cells, for_trees=True)

    def strange(self, cells: ReadCells) -> tf.Tensor:
        """Bool [bags, columns]: unreadable, far out, or unknown in a watched column."""
        is_unlike = [
            coding.far_out(own) | (coding.unknown(own) & is_watched)
            for coding, is_watched, own in zip(
                self.codings, self.watched, cells.numbers, strict=True
            )
        ]
        return cells.unreadable | (~cells.blank & tf.stack(is_unlike, axis=1))

    def _side_by_side(self, cells: ReadCells, for_trees: bool) -> tf.Tensor:
        blocks = [tf.zeros([tf.shape(cells.blank)[0], 0])]
        for at, (coding, share) in enumerate(zip(self.codings, self.blank_shares, strict=True)):
            blocks.append((coding.for_trees if for_trees else coding.features)(cells.numbers[at]))
            if 0 < share < 1:
                flag = tf.cast(cells.blank[:, at, None], tf.float32)
                blocks.append(flag if for_trees else (flag - share) * _BLANK_FLAG_SIZE)
        return tf.concat([own for own in blocks if own.shape[1]] or blocks, axis=1)


class _Read(NamedTuple):
    values: tf.Tensor
    """[bags]."""
    is_unreadable: tf.Tensor
    """Blank, though the cell holds something that is no way to say so."""


def _read(columns: Sequence[Column], cells: Cells) -> list[_Read]:
    """Of each column. A kind is read once, so a graph holds its tables once."""
    cells = tf.ensure_shape(tf.convert_to_tensor(cells, tf.string), [None, len(columns)])
    cells = stripped(tf.strings.regex_replace(cells, ESCAPED_RETURN, "\r"))
    if any(are_boolean := [column.is_boolean for column in columns]):
        cells = tf.where(are_boolean, truth_digits(cells), cells)
    read: dict[int, _Read] = {}
    for kind, coding in _CODINGS.items():
        if not (places := [at for at, column in enumerate(columns) if column.kind == kind]):
            continue
        texts = tf.gather(cells, places, axis=1)
        blanks = "|".join(map(re.escape, sorted(blanks_among(kind))))
        is_filled = ~tf.strings.regex_full_match(texts, f"(?i){blanks}")
        is_sound = is_filled & ~tf.strings.regex_full_match(texts, SPREADSHEET_ERROR)
        values = coding.read(tf.where(is_sound, texts, ""), [columns[at] for at in places])
        is_unreadable = is_filled & Coding.blank(values)
        for order, at in enumerate(places):
            own = values[:, order]
            for placeholder in coding.placeholders(columns[at]):
                own = tf.where(own == placeholder, np.float64("nan"), own)
            read[at] = _Read(own, is_unreadable[:, order])
    return [read[at] for at in range(len(columns))]
