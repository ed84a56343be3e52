"""Columns of free text, as a bag of words and of character n-grams, and as sentence vectors."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import regex

from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.layers.text import folded, folded_text, positions_in, shortened
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tabular.base import Coding, no_features
from tf_records.schema import Column

_MOST_TERMS = 2048
_MOST_BYTES_TO_FIT = 500_000
_MOST_CHARACTERS = 2000
_MOST_WORD_CHARACTERS = 32
_WORD_NGRAM_LENGTH = 4
_LEAST_SPREAD = 1e-3

_ACCENTS = "[\u0300-\u036f]"
# Chinese and Japanese, with the voicing and length marks that belong to no script.
_UNSPACED_SIGNS = "\\p{Han}\\p{Hiragana}\\p{Katakana}\u3099\u309a\u30fc"
# These have no spaces either, but letters: a word is several of them.
_UNSPACED_LETTERS = "\\p{Thai}\\p{Lao}\\p{Khmer}\\p{Myanmar}"
_BETWEEN_WORDS = rf"[^\pL\pM\pN]|[{_UNSPACED_SIGNS}]"
_BETWEEN_WORDS_PATTERN = regex.compile(_BETWEEN_WORDS)
# For each family of scripts without spaces: what separates its runs, and their n-grams' lengths.
_NGRAM_LENGTHS_BY_SEPARATOR = {f"[^{_UNSPACED_SIGNS}]+": [1, 2], f"[^{_UNSPACED_LETTERS}]+": [3]}


@dataclass(frozen=True)
class Text(Coding):
    """Marks which of the commonest terms a text has, and scales the marks to a length of 1.

    A term is a word or an n-gram of characters. A text with none of them gives zeros, as a blank
    does. Rare terms get no extra weight, since IDF cross-validated worse: the penalty ought to hold
    back what few cases support.

    Terms that fewer than `FEWEST_CASES` texts have are not kept, since they could give a case away.
    On short and varied texts that costs accuracy, which a sentence encoder wins back.
    """

    value_type = object
    blank_number = 0.0
    takes_sentences = True

    terms: list[str]
    """The commonest comes first."""
    means: list[float]
    """Each term's mean scaled mark, over the training texts that have any term."""
    sentence_mean: list[float] = field(default_factory=list)
    """The mean of the training texts' sentence vectors. Empty if it takes none."""
    sentence_gain: float = 0.0
    """The factor on a vector's distance from that mean."""

    @staticmethod
    def parse(text: str) -> str:
        """Returns the start of the text, folded so that letter case makes no difference."""
        return folded_text(text[:_MOST_CHARACTERS])

    @staticmethod
    def parse_in_graph(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
        """Does what `parse` does. Free text has no format, so the `columns` are not needed."""
        return folded(shortened(cells, _MOST_CHARACTERS))

    @staticmethod
    def look_up(values: np.ndarray, vocabulary: Sequence[str]) -> np.ndarray:
        """Returns float32 [cases, terms]: 1 for each term that a text has."""
        positions = {term: position for position, term in enumerate(vocabulary)}

        @cache  # Most words come again and again.
        def positions_of(word: str) -> list[int]:
            return [positions[term] for term in _word_terms(word) if term in positions]

        marks = np.zeros((len(values), len(vocabulary)), np.float32)
        for row, text in enumerate(values):
            found = [positions[term] for term in _unspaced_terms(text) if term in positions]
            for word in _words(text):
                found += positions_of(word)
            marks[row, found] = 1
        return marks

    @staticmethod
    def look_up_in_graph(values: tf.Tensor, vocabulary: Sequence[str]) -> tf.Tensor:
        """Does what `look_up` does: counts a text's known terms, and caps each count at 1."""
        terms = _terms_in_graph(values)
        positions = positions_in(vocabulary, terms.strings)
        hits = tf.boolean_mask(tf.stack([terms.rows, positions], axis=1), positions >= 0)
        shape = [tf.shape(values)[0], len(vocabulary)]
        counts = tf.scatter_nd(hits, tf.ones_like(hits[:, 0], tf.float32), shape)
        return tf.sign(counts)

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Keeps the terms that the most texts have, in a random sample of bounded size."""
        # Sorting first makes the sample independent of the order of the cases.
        shuffled = np.random.default_rng(0).permutation(np.sort(values))
        total_bytes = np.cumsum([len(text.encode()) for text in shuffled])
        word_terms = cache(_word_terms)
        term_sets = [
            set(_unspaced_terms(text)).union(*map(word_terms, _words(text)))
            for text in shuffled[total_bytes <= _MOST_BYTES_TO_FIT]
        ]

        counts = Counter(term for terms in term_sets for term in terms)
        common = [term for term, count in counts.items() if count >= FEWEST_CASES]
        kept = sorted(common, key=lambda term: (-counts[term], term))[:_MOST_TERMS]

        # Each term's total of the scaled marks that `features` gives, for the means that centre it.
        sums = dict.fromkeys(kept, 0.0)
        texts_with_terms = 0
        for terms in term_sets:
            present = terms & sums.keys()
            if present:
                texts_with_terms += 1
            for term in present:
                sums[term] += len(present) ** -0.5
        return cls(terms=kept, means=[total / texts_with_terms for total in sums.values()])

    def with_sentences(self, vectors: np.ndarray, spread: float) -> Self:
        """Finds what centres and scales the vectors. Those of too few texts get no weight."""
        if len(vectors) < FEWEST_CASES:
            return replace(self, sentence_mean=[0.0] * vectors.shape[1])
        found_spread = float(np.sqrt(vectors.var(axis=0).sum()))
        gain = spread / found_spread if found_spread > _LEAST_SPREAD else 0.0
        return replace(self, sentence_mean=vectors.mean(axis=0).tolist(), sentence_gain=gain)

    @property
    def vocabulary(self) -> Sequence[str]:
        return self.terms

    @property
    def width(self) -> int:
        return len(self.terms) + len(self.sentence_mean)

    def features(self, numbers: Array) -> Array:
        """Returns the features of the terms, and after them those of any sentence vector."""
        if not self.sentence_mean:
            return self._term_features(numbers)
        xp = namespace_of(numbers)
        vectors = numbers[:, len(self.terms) :]
        centred = (vectors - np.array(self.sentence_mean, np.float32)) * self.sentence_gain
        of_sentences = xp.where(xp.any(vectors != 0, axis=1, keepdims=True), centred, 0.0)
        if not self.terms:
            return of_sentences
        return xp.concat([self._term_features(numbers[:, : len(self.terms)]), of_sentences], axis=1)

    def _term_features(self, marks: Array) -> Array:
        """Scales each text's marks to a length of 1 and centres them. No known term gives zeros."""
        xp = namespace_of(marks)
        term_counts = xp.sum(marks, axis=1)[:, None]
        unit_length = marks / xp.sqrt(xp.maximum(term_counts, 1.0))
        return xp.where(term_counts == 0, 0.0, unit_length - np.array(self.means, np.float32))

    def tree_features(self, numbers: Array) -> Array:
        """Returns no features: the trees do not read free text."""
        return no_features(numbers)

    def is_unknown(self, numbers: Array) -> Array:
        """Marks the texts that have no term of the vocabulary, and blanks."""
        marks = numbers[:, : len(self.terms)]
        return namespace_of(marks).sum(marks, axis=1) == 0


def _words(text: str) -> list[str]:
    """Returns a folded text's words, without their accents."""
    return _BETWEEN_WORDS_PATTERN.sub(" ", re.sub(_ACCENTS, "", text)).split()


def _word_terms(word: str) -> list[str]:
    """Returns the word with a space at each end, and the n-grams of that.

    So "dent" gives " dent ", " den", "dent" and "ent ".
    """
    padded = f" {word[:_MOST_WORD_CHARACTERS]} "
    return [padded, *_ngrams(padded, [_WORD_NGRAM_LENGTH])]


def _unspaced_terms(text: str) -> list[str]:
    """Returns the n-grams of each run of a script without spaces, such as Chinese or Thai."""
    terms: list[str] = []
    if not text.isascii():
        for separator, lengths in _NGRAM_LENGTHS_BY_SEPARATOR.items():
            for run in regex.split(separator, text):
                terms += _ngrams(run, lengths)
    return terms


def _ngrams(text: str, lengths: Sequence[int]) -> list[str]:
    """Returns every stretch of the text that has one of the lengths."""
    ngrams = []
    for length in lengths:
        ngrams += [text[start : start + length] for start in range(len(text) - length + 1)]
    return ngrams


class _Pieces(NamedTuple):
    """Holds pieces of several texts in one flat list."""

    strings: tf.Tensor
    rows: tf.Tensor
    """The text that each piece came from."""


def _terms_in_graph(texts: tf.Tensor) -> _Pieces:
    """Finds the words' terms and the unspaced ones of each string [cases], with repeats."""
    without_accents = tf.strings.regex_replace(texts, _ACCENTS, "")
    words = _split_in_graph(without_accents, _BETWEEN_WORDS)
    padded = words._replace(strings=" " + shortened(words.strings, _MOST_WORD_CHARACTERS) + " ")
    found = [padded, _ngrams_in_graph(padded, [_WORD_NGRAM_LENGTH])]
    for separator, lengths in _NGRAM_LENGTHS_BY_SEPARATOR.items():
        found.append(_ngrams_in_graph(_split_in_graph(texts, separator), lengths))
    return _Pieces(
        strings=tf.concat([pieces.strings for pieces in found], axis=0),
        rows=tf.concat([pieces.rows for pieces in found], axis=0),
    )


def _split_in_graph(texts: tf.Tensor, separator: str) -> _Pieces:
    """Splits strings [cases] wherever the pattern `separator` matches."""
    spaced = tf.strings.regex_replace(texts, separator, " ")
    split = tf.raw_ops.StringSplitV2(input=spaced, sep="")
    return _Pieces(split.values, tf.cast(split.indices[:, 0], tf.int32))


def _ngrams_in_graph(words: _Pieces, lengths: list[int]) -> _Pieces:
    """Finds what `_ngrams` finds in each of the words."""
    # [words, lengths]: how many n-grams of each length a word has.
    counts = tf.strings.length(words.strings, unit="UTF8_CHAR")[:, None] - lengths + 1
    # A row for each n-gram: its word, the index of its length, and its first character.
    indices = tf.cast(tf.where(tf.sequence_mask(counts)), tf.int32)
    word_indices, length_indices, starts = tf.unstack(indices, 3, axis=1)
    ngrams = tf.strings.substr(
        tf.gather(words.strings, word_indices),
        starts,
        tf.gather(lengths, length_indices),
        unit="UTF8_CHAR",
    )
    return _Pieces(ngrams, tf.gather(words.rows, word_indices))
