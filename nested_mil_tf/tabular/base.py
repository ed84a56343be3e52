"""What every kind of column must provide."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of, one_hot
from tf_records.schema import Column

if TYPE_CHECKING:
    import tensorflow as tf


class Coding(ABC):
    """Reads one kind of column, and holds what training found out about one such column.

    A subclass is a dataclass, whose fields a model stores as JSON.

    A cell's text is parsed to a value, which is a float or a tidied string. `look_up` turns values
    into "numbers", which hold no text, and `features` turns those into a model's input.

    `parse` and `look_up` are in Python. Each has a twin that ends in `_in_graph`, which only a
    SavedModel uses. The features are written once, for arrays and for tensors.
    """

    value_type: ClassVar[type] = np.float64
    """The dtype of an array of parsed values: float64, or `object` for strings."""
    blank_number: ClassVar[float] = np.nan
    """What `look_up` gives for a blank."""
    takes_sentences: ClassVar[bool] = False
    """Whether a sentence encoder can read its values. Their vectors then follow its numbers."""

    @staticmethod
    @abstractmethod
    def parse(text: str) -> float | str:
        """Returns the value of a text that tf_records' `parse_cell` gave.

        That parser has made any blank "", and has put a number or a date in its canonical form. The
        value of a blank is NaN, or "" where values are strings.
        """

    @staticmethod
    @abstractmethod
    def parse_in_graph(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        """Parses strings [cases, columns], for all columns of this kind at once.

        Unlike `parse`, it gets the cells as the user typed them, only stripped, and with any blank
        made "". `columns` gives each one's format. The caller blanks placeholders such as -999
        afterwards.
        """

    @staticmethod
    def look_up(values: np.ndarray, vocabulary: Sequence[str]) -> np.ndarray:
        """Turns one column's values [cases] into numbers [cases, ...], which hold no text.

        By default the values are numbers already, and there is no vocabulary.
        """
        return values

    @staticmethod
    def look_up_in_graph(values: tf.Tensor, vocabulary: Sequence[str]) -> tf.Tensor:
        """Does what `look_up` does, to a tensor."""
        return values

    @classmethod
    @abstractmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Learns from one column's training values that are not blank. There may be none."""

    def with_sentences(self, vectors: np.ndarray, spread: float) -> Self:
        """Returns a copy that also takes sentence vectors, given those of the training values.

        It scales them so that a typical one lies `spread` from their mean.
        """
        raise NotImplementedError("Only a coding that `takes_sentences` does.")

    @property
    def vocabulary(self) -> Sequence[str]:
        """Returns the names or terms that training kept, for `look_up`."""
        return []

    @property
    @abstractmethod
    def width(self) -> int:
        """Returns the number of features."""

    @abstractmethod
    def features(self, numbers: Array) -> Array:
        """Returns float32 [cases, width], centred on the training values. A blank gives zeros."""

    @abstractmethod
    def tree_features(self, numbers: Array) -> Array:
        """Returns the few float32 features [cases, few] that suit decision trees."""

    def is_unknown(self, numbers: Array) -> Array:
        """Marks the cases that have no name or term of the vocabulary. By default none is marked.

        A blank may be marked or not, since callers leave blanks out.
        """
        return no_marks(numbers)

    def is_far_out(self, numbers: Array) -> Array:
        """Marks the cases whose value is far beyond those of training. By default none is."""
        return no_marks(numbers)


def no_marks(numbers: Array) -> Array:
    """Returns False for each case."""
    xp = namespace_of(numbers)
    return xp.zeros(xp.shape(numbers)[:1], bool)


def no_features(numbers: Array) -> Array:
    """Returns float32 [cases, 0]."""
    xp = namespace_of(numbers)
    return xp.zeros([xp.shape(numbers)[0], 0], np.float32)


def indicators(positions: Array, width: int) -> Array:
    """Returns float32 [cases, width] for int32 `positions`. One out of range gives zeros."""
    return namespace_of(positions).astype(one_hot(positions, width), np.float32)
