"""Columns of names or codes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.layers.text import folded, folded_text, positions_in, shortened
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tabular.base import Coding, indicators
from tf_records.schema import Column

_MOST_NAMES = 512
_MOST_NAMES_FOR_TREES = 12
_MOST_NAME_CHARACTERS = 256
# Each is a pattern and its replacement, which undo what other programs do to a code.
_CODE_REWRITES = (
    # A spreadsheet or a data frame turns the code 7 into 7.0. But 7.000 may be thousands.
    (r"^(-?[0-9]+)[.,]00?$", r"\1"),
    # Excel saves the postcode 02134 as 2134.
    (r"^0+([0-9]+)$", r"\1"),
)


@dataclass(frozen=True)
class Category(Coding):
    """Gives one feature for each common name. Any other name gives zeros, as a blank does.

    A cell's number is its name's position in `names`, or -1 for a blank or an unknown name.
    """

    value_type = object
    blank_number = -1

    names: list[str]
    """The parsed names, the commonest first. Rare names are not kept."""
    shares: list[float]
    """Each name's share of the training cells that hold one of the names."""

    @staticmethod
    def parse(text: str) -> str:
        """Returns one spelling for equal names: "Red" and "red", or "007" and "7.0"."""
        name = folded_text(text[:_MOST_NAME_CHARACTERS])
        for pattern, replacement in _CODE_REWRITES:
            name = re.sub(pattern, replacement, name)
        return name

    @staticmethod
    def parse_in_graph(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        """Does what `parse` does. Names have no format, so the `columns` are not needed."""
        names = folded(shortened(cells, _MOST_NAME_CHARACTERS))
        for pattern, replacement in _CODE_REWRITES:
            names = tf.strings.regex_replace(names, pattern, replacement)
        return names

    @staticmethod
    def look_up(values: np.ndarray, vocabulary: Sequence[str]) -> np.ndarray:
        """Returns int32 [cases]: each name's position in the vocabulary, or -1 if it is not there.

        A vocabulary may list a name twice, and then the first counts. A model of format version 2
        could keep 007 and 7 apart, and converting it spells both as 7.
        """
        positions: dict[str, int] = {}
        for position, name in enumerate(vocabulary):
            positions.setdefault(name, position)
        return np.array([positions.get(name, -1) for name in values], np.int32)

    @staticmethod
    def look_up_in_graph(values: tf.Tensor, vocabulary: Sequence[str]) -> tf.Tensor:
        return positions_in(vocabulary, values)

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Keeps the commonest names, but only those that at least `FEWEST_CASES` cases have."""
        # Sorting makes the order of equally common names independent of that of the cases.
        commonest = Counter(sorted(values)).most_common(_MOST_NAMES)
        counts = {name: count for name, count in commonest if count >= FEWEST_CASES}
        total = sum(counts.values())
        return cls(names=list(counts), shares=[count / total for count in counts.values()])

    @property
    def vocabulary(self) -> Sequence[str]:
        return self.names

    @property
    def width(self) -> int:
        return len(self.names)

    def features(self, numbers: Array) -> Array:
        """Returns each name's one-hot vector less its training mean. A number of -1 gives zeros."""
        centred = indicators(numbers, self.width) - np.array(self.shares, np.float32)
        return namespace_of(numbers).where(numbers[:, None] >= 0, centred, 0.0)

    def tree_features(self, numbers: Array) -> Array:
        """Returns one-hot features for the few commonest names alone."""
        return indicators(numbers, min(self.width, _MOST_NAMES_FOR_TREES))

    def is_unknown(self, numbers: Array) -> Array:
        """Marks the names that training did not keep, and blanks."""
        return numbers < 0
