"""Columns of names or codes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from nested_mil_tf.inputs.columns.base import Coding
from nested_mil_tf.layers.text import folded, places_in, shortened
from tf_records.bag import Column

_MOST_NAMES = 512
_MOST_FOR_TREES = 12
_MOST_CHARACTERS = 256


@dataclass(frozen=True)
class Category(Coding):
    """One feature a name. Any other name gives zeros, as a blank does."""

    names: list[str]
    """Folded, the commonest first. A name that came only once is not kept."""
    shares: list[float]
    """Of the training cells that hold one of the names."""

    @staticmethod
    def read(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        names = folded(shortened(cells, _MOST_CHARACTERS))
        # A spreadsheet or a data frame turns the code 7 into 7.0. But 7.000 may be thousands.
        return tf.strings.regex_replace(names, r"^(-?\d+)[.,]00?$", r"\1")

    @classmethod
    def fitted(cls, values: np.ndarray) -> Self:
        commonest = Counter(sorted(values)).most_common(_MOST_NAMES)
        counts = {name.decode(): count for name, count in commonest if count > 1}
        total = sum(counts.values())
        return cls(list(counts), [count / total for count in counts.values()])

    @property
    def width(self) -> int:
        return len(self.names)

    def features(self, values: tf.Tensor) -> tf.Tensor:
        places = places_in(self.names, values)
        centred = tf.one_hot(places, self.width) - tf.constant(self.shares, tf.float32)
        return tf.where(places[:, None] >= 0, centred, 0.0)

    def strange(self, values: tf.Tensor) -> tf.Tensor:
        return places_in(self.names, values) < 0

    def for_trees(self, values: tf.Tensor) -> tf.Tensor:
        names = self.names[:_MOST_FOR_TREES]
        return tf.one_hot(places_in(names, values), len(names))
