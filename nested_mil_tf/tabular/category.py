"""Columns of names or codes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from nested_mil_tf.layers.text import folded, places_in, shortened
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tabular import text_rules as rules
from nested_mil_tf.tabular.base import Coding
from tf_records.bag import Column

_MOST_NAMES = 512
_MOST_FOR_TREES = 12


@dataclass(frozen=True)
class Category(Coding):
    """One feature a name. Any other name gives zeros, as a blank does."""

    nothing = -1

    names: list[str]
    """Folded, the commonest first. Rare names are not kept."""
    shares: list[float]
    """Of the training cells that hold one of the names."""

    @staticmethod
    def read(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        names = folded(shortened(cells, rules.MOST_NAME_CHARACTERS))
        names = tf.strings.regex_replace(names, *rules.POINT_ZERO)
        return tf.strings.regex_replace(names, *rules.LEADING_ZEROS)

    @classmethod
    def fitted(cls, values: np.ndarray) -> Self:
        commonest = Counter(sorted(values)).most_common(_MOST_NAMES)
        counts = {name.decode(): count for name, count in commonest if count >= FEWEST_CASES}
        total = sum(counts.values())
        return cls(list(counts), [count / total for count in counts.values()])

    @property
    def width(self) -> int:
        return len(self.names)

    def numbers(self, values: tf.Tensor) -> tf.Tensor:
        """Each name's place, or -1. Version 2 kept the zeros in its names."""
        return places_in([re.sub(*rules.LEADING_ZEROS, name) for name in self.names], values)

    def features(self, values: tf.Tensor) -> tf.Tensor:
        centred = tf.one_hot(values, self.width) - tf.constant(self.shares, tf.float32)
        return tf.where(values[:, None] >= 0, centred, 0.0)

    def unknown(self, values: tf.Tensor) -> tf.Tensor:
        return values < 0

    def for_trees(self, values: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(values, min(self.width, _MOST_FOR_TREES))
