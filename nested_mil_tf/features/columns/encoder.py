"""All of a model's columns, side by side."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import tensorflow as tf

from nested_mil_tf.features.columns.base import Coding
from nested_mil_tf.features.columns.category import Category
from nested_mil_tf.features.columns.date import Date
from nested_mil_tf.features.columns.number import Number
from nested_mil_tf.features.columns.text import Text
from nested_mil_tf.layers.text import stripped
from tf_records.bag import Column, ColumnKind
from tf_records.sources.tables.cells import ESCAPED_RETURN, SPREADSHEET_ERROR
from tf_records.sources.tables.column_kinds import blanks_among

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
            unknown.append(np.sum(codings[-1].unknown(values).numpy() & ~blank))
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

    def __call__(self, cells: Cells) -> tf.Tensor:
        """Float32 [bags, width], centred, for linear models with one penalty on all weights."""
        return self._side_by_side(cells, for_trees=False)

    def for_trees(self, cells: Cells) -> tf.Tensor:
        """Float32 [bags, few]: ranks, the commonest categories and flags for blanks."""
        return self._side_by_side(cells, for_trees=True)

    def blank(self, cells: Cells) -> tf.Tensor:
        """Bool [bags, columns], true where a cell is blank or unreadable."""
        flags = [Coding.blank(values)[:, None] for values, _ in _read(self.columns, cells)]
        return tf.concat([tf.zeros([tf.shape(cells)[0], 0], tf.bool), *flags], axis=1)

    def strange(self, cells: Cells) -> tf.Tensor:
        """Bool [bags, columns]: unreadable, far out, or unknown in a watched column."""
        flags = [tf.zeros([tf.shape(cells)[0], 0], tf.bool)]
        read = _read(self.columns, cells)
        for coding, is_watched, own in zip(self.codings, self.watched, read, strict=True):
            is_unlike = coding.far_out(own.values) | (coding.unknown(own.values) & is_watched)
            flags.append(tf.where(Coding.blank(own.values), own.is_unreadable, is_unlike)[:, None])
        return tf.concat(flags, axis=1)

    def _side_by_side(self, cells: Cells, for_trees: bool) -> tf.Tensor:
        blocks = [tf.zeros([tf.shape(cells)[0], 0])]
        read = _read(self.columns, cells)
        for coding, share, (values, _) in zip(self.codings, self.blank_shares, read, strict=True):
            blocks.append(coding.for_trees(values) if for_trees else coding.features(values))
            if _varies(share):
                flag = tf.cast(Coding.blank(values), tf.float32)[:, None]
                blocks.append(flag if for_trees else (flag - share) * _BLANK_FLAG_SIZE)
        return tf.concat(blocks, axis=1)


def _varies(blank_share: float) -> bool:
    return 0 < blank_share < 1


class _Read(NamedTuple):
    values: tf.Tensor
    """[bags]."""
    is_unreadable: tf.Tensor
    """Blank, though the cell holds something that is no way to say so."""


def _read(columns: Sequence[Column], cells: Cells) -> list[_Read]:
    """Of each column. A kind is read once, so a graph holds its tables once."""
    cells = tf.ensure_shape(tf.convert_to_tensor(cells, tf.string), [None, len(columns)])
    cells = stripped(tf.strings.regex_replace(cells, ESCAPED_RETURN, "\r"))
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
