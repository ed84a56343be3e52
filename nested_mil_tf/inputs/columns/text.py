"""Columns of free text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from nested_mil_tf.inputs.columns.base import Coding
from nested_mil_tf.layers.text import folded, places_in, shortened
from tf_records.bag import Column

_MOST_CHARACTERS = 2000
_MOST_TERMS = 2048


@dataclass(frozen=True)
class Text(Coding):
    """TF-IDF. A text with none of the terms gives zeros, as a blank does."""

    terms: list[str]
    weights: list[float]
    means: list[float]

    @staticmethod
    def read(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        return folded(shortened(cells, _MOST_CHARACTERS))

    @classmethod
    def fitted(cls, values: np.ndarray) -> Self:
        found, rows = _terms(tf.constant(values, tf.string))
        pairs = set(zip(found.numpy(), rows.numpy(), strict=True))
        commonest = Counter(sorted(term for term, _ in pairs)).most_common(_MOST_TERMS)
        counts = {term.decode(): count for term, count in commonest if count > 1}
        if not counts:
            return cls([], [], [])
        weights = (1 + np.log(len(values) / np.array(list(counts.values())))).tolist()
        raw = cls(list(counts), weights, [0.0] * len(counts)).features(tf.constant(values)).numpy()
        return cls(list(counts), weights, raw[raw.any(axis=1)].mean(axis=0).tolist())

    @property
    def width(self) -> int:
        return len(self.terms)

    def features(self, values: tf.Tensor) -> tf.Tensor:
        found, rows = _terms(values)
        places = places_in(self.terms, found)
        hits = tf.boolean_mask(tf.stack([rows, places], axis=1), places >= 0)
        shape = [tf.shape(values)[0], self.width]
        present = tf.scatter_nd(hits, tf.ones_like(hits[:, 0], tf.float32), shape) > 0
        weighted = tf.where(present, tf.constant(self.weights, tf.float32), 0.0)
        centred = tf.math.l2_normalize(weighted, axis=1) - tf.constant(self.means, tf.float32)
        return tf.where(tf.reduce_any(present, axis=1, keepdims=True), centred, 0.0)

    def for_trees(self, values: tf.Tensor) -> tf.Tensor:
        return tf.zeros([tf.shape(values)[0], 0])


def _terms(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Every term of the texts, and the row that each came from."""
    words = tf.strings.split(tf.strings.regex_replace(texts, r"[^\pL\pM\pN]+", " "))
    return words.values, tf.cast(words.value_rowids(), tf.int32)
