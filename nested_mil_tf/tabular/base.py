"""What every kind of column can do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from tf_records.bag import Column


class Coding(ABC):
    """How one column becomes features. Each kind is a dataclass of plain JSON values."""

    nothing: ClassVar[Any] = np.float64("nan")
    """What `numbers` gives for a blank."""

    @staticmethod
    @abstractmethod
    def read(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        """What the strings [bags, columns] say, for all the columns of this kind at once."""

    @staticmethod
    def blank(values: tf.Tensor) -> tf.Tensor:
        """Where `read` found nothing: it gives "" for strings, and NaN for numbers."""
        return tf.equal(values, "") if values.dtype == tf.string else tf.math.is_nan(values)

    @staticmethod
    def placeholders(column: Column) -> Sequence[float]:
        """The column's, as `read` gives them."""
        return ()

    @classmethod
    @abstractmethod
    def fitted(cls, values: np.ndarray) -> Self:
        """From one column's training values without the blank ones, of which none may remain."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    def numbers(self, values: tf.Tensor) -> tf.Tensor:
        """From one column of `read` to what the methods below take, which holds no text."""
        return values

    @abstractmethod
    def features(self, values: tf.Tensor) -> tf.Tensor:
        """Float32 [bags, width], centred on the training values. A blank gives zeros."""

    def unknown(self, values: tf.Tensor) -> tf.Tensor:
        """Bool [bags]: with no name or word that was kept. A blank may give either."""
        return tf.zeros(tf.shape(values)[:1], tf.bool)

    def far_out(self, values: tf.Tensor) -> tf.Tensor:
        """Bool [bags]: far beyond the training values."""
        return tf.zeros(tf.shape(values)[:1], tf.bool)

    @abstractmethod
    def for_trees(self, values: tf.Tensor) -> tf.Tensor:
        """Float32 [bags, few]."""
