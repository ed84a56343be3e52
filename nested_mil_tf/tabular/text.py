"""Columns of free text."""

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

_MOST_TERMS = 2048
_MOST_BYTES_TO_FIT = 500_000


@dataclass(frozen=True)
class Text(Coding):
    """Which of the commonest words and pieces of words a text has, scaled to a length of 1.

    A text with none of them gives zeros, as a blank does. Rare terms get no extra weight, since
    IDF cross-validated worse: the penalty ought to hold back what few cases support.
    """

    nothing = 0.0

    terms: list[str]
    means: list[float]

    @staticmethod
    def read(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        return folded(shortened(cells, rules.MOST_CHARACTERS))

    @classmethod
    def fitted(cls, values: np.ndarray) -> Self:
        shuffled = np.random.default_rng(0).permutation(np.sort(values))
        sample = shuffled[np.cumsum([len(text) for text in shuffled]) <= _MOST_BYTES_TO_FIT]
        found, rows = _terms(tf.constant(sample, tf.string))
        terms, places = (each.numpy() for each in tf.unique(found))
        rows, places = np.divmod(
            np.unique(np.int64(len(terms)) * rows.numpy() + places), len(terms)
        )
        counts = np.bincount(places, minlength=len(terms))
        kept = np.lexsort((terms, -counts))[: min(_MOST_TERMS, np.sum(counts >= FEWEST_CASES))]
        is_kept = np.isin(places, kept)
        rows, places = rows[is_kept], places[is_kept]
        sums = np.bincount(places, np.bincount(rows)[rows] ** -0.5, len(terms))
        return cls([term.decode() for term in terms[kept]], (sums[kept] / len(set(rows))).tolist())

    @property
    def width(self) -> int:
        return len(self.terms)

    def numbers(self, values: tf.Tensor) -> tf.Tensor:
        """[bags, terms]: 1 for those that a text has."""
        found, rows = _terms(values)
        places = places_in(self.terms, found)
        hits = tf.boolean_mask(tf.stack([rows, places], axis=1), places >= 0)
        shape = [tf.shape(values)[0], self.width]
        return tf.sign(tf.scatter_nd(hits, tf.ones_like(hits[:, 0], tf.float32), shape))

    def features(self, values: tf.Tensor) -> tf.Tensor:
        centred = tf.math.l2_normalize(values, axis=1) - tf.constant(self.means, tf.float32)
        return tf.where(self.unknown(values)[:, None], 0.0, centred)

    def unknown(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values, axis=1) == 0

    def for_trees(self, values: tf.Tensor) -> tf.Tensor:
        return tf.zeros([tf.shape(values)[0], 0])


def _terms(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Every term of the texts, and the row that each came from."""
    spaced = tf.strings.regex_replace(texts, rules.ACCENTS, "")
    spaced = tf.strings.regex_replace(spaced, rules.BETWEEN_WORDS, " ")
    words, word_rows = _split(spaced)
    words = " " + shortened(words, rules.MOST_WORD_CHARACTERS) + " "
    found = [(words, word_rows), _pieces(words, word_rows, [rules.PIECE_LENGTH])]
    for between, lengths in rules.BETWEEN_RUNS.items():
        runs = tf.strings.regex_replace(texts, between, " ")
        found.append(_pieces(*_split(runs), lengths))
    terms, rows = zip(*found, strict=True)
    return tf.concat(terms, 0), tf.concat(rows, 0)


def _split(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    split = tf.raw_ops.StringSplitV2(input=texts, sep="")
    return split.values, tf.cast(split.indices[:, 0], tf.int32)


def _pieces(words: tf.Tensor, rows: tf.Tensor, lengths: list[int]) -> tuple[tf.Tensor, tf.Tensor]:
    """Every stretch of the words that has one of the lengths, and its row."""
    room = tf.strings.length(words, unit="UTF8_CHAR")[:, None] - lengths
    fits = tf.cast(tf.where(tf.sequence_mask(room + 1)), tf.int32)
    word, length, start = tf.unstack(fits, 3, axis=1)
    pieces = tf.strings.substr(
        tf.gather(words, word), start, tf.gather(lengths, length), unit="UTF8_CHAR"
    )
    return pieces, tf.gather(rows, word)
