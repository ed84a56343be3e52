"""Splits a text into the pieces of a unigram vocabulary (Kudo, 2018), in Python and in graph ops.

Of all the ways to cut a text into known pieces, it takes the one whose scores add up to the most.
SentencePiece does the same, but a SavedModel must need TensorFlow alone. The pieces are folded as
texts are, so that letter case and the way of typing an accent make no difference.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import regex

from nested_mil_tf.backbones.text_networks import NO_PIECE, Piece
from nested_mil_tf.layers.text import shortened
from nested_mil_tf.lazy_imports import tf

MOST_PIECES = 126
"""A text is cut to `MOST_CHARACTERS`, and then to this many pieces."""
MOST_CHARACTERS = 640

_WORD_START = "\u2581"  # SentencePiece's sign for a space.
_SPACES = rf"[\t-\r\pZ{_WORD_START}]+"
_LONGEST_PIECE = 24
# Scores are whole numbers, so that both ways of splitting settle a tie alike.
_STEPS_A_NAT = 1000
# A character that is in no piece is skipped, at a greater cost than any piece has.
_SCORE_OF_SKIPPING = -50 * _STEPS_A_NAT
_IMPOSSIBLE = -(2**29)
_HASH_RANGE = 2**62


@dataclass(frozen=True, eq=False)
class WordPieces:
    """Holds a vocabulary. A piece's number is its position in it."""

    pieces: Sequence[str]
    scores: np.ndarray
    """int32 [pieces]: each one's log probability, in thousandths."""
    marks_first_word: bool
    """Whether a text's first word has the sign for a space before it, as the others do."""

    @classmethod
    def folded(cls, pieces: Iterable[Piece], marks_first_word: bool) -> tuple[Self, list[int]]:
        """Returns the vocabulary of these pieces, and the row of each that it keeps.

        Of pieces that are equal once folded, such as "Haus" and "haus", the likeliest stays.
        """
        best: dict[str, Piece] = {}
        for piece in pieces:
            name = unicodedata.normalize("NFD", piece.text.casefold())
            is_usable = len(name) <= _LONGEST_PIECE and _WORD_START not in name[1:]
            if is_usable and (name not in best or piece.score > best[name].score):
                best[name] = piece
        scores = np.array([round(piece.score * _STEPS_A_NAT) for piece in best.values()], np.int32)
        return cls(list(best), scores, marks_first_word), [piece.row for piece in best.values()]

    @property
    def _text_start(self) -> str:
        return _WORD_START if self.marks_first_word else ""

    def split(self, text: str) -> list[int]:
        """Returns the numbers of the first pieces of a folded text."""
        # No piece reaches from one word into the next.
        first_word, *later_words = regex.split(_SPACES, text[:MOST_CHARACTERS])
        numbers = self._split_word(self._text_start + first_word)
        for word in later_words:
            numbers += self._split_word(_WORD_START + word)
        return [number for number in numbers if number != NO_PIECE][:MOST_PIECES]

    def _split_word(self, word: str) -> list[int]:
        """Finds the best split of each of the word's endings, the shortest first (Viterbi)."""
        numbers_by_piece, scores = self._numbers_by_piece, self._score_list
        best_totals = [0] * (len(word) + 1)
        first_pieces = [(NO_PIECE, 1)] * len(word)
        for start in reversed(range(len(word))):
            best_totals[start] = _SCORE_OF_SKIPPING + best_totals[start + 1]
            for length in range(1, min(_LONGEST_PIECE, len(word) - start) + 1):
                number = numbers_by_piece.get(word[start : start + length])
                if number is not None:
                    total = scores[number] + best_totals[start + length]
                    if total > best_totals[start]:
                        best_totals[start], first_pieces[start] = total, (number, length)
        numbers = []
        start = 0
        while start < len(word):
            number, length = first_pieces[start]
            numbers.append(number)
            start += length
        return numbers

    @cached_property
    def _numbers_by_piece(self) -> dict[str, int]:
        return {piece: number for number, piece in enumerate(self.pieces)}

    @cached_property
    def _score_list(self) -> list[int]:
        return self.scores.tolist()

    def split_in_graph(self, texts: tf.Tensor) -> tf.Tensor:
        """Does what `split` does to strings [texts], and pads the rows with NO_PIECE."""
        spaced = tf.strings.regex_replace(shortened(texts, MOST_CHARACTERS), _SPACES, _WORD_START)
        numbers, scores = self._pieces_at_each_start(self._text_start + spaced)
        lengths = _best_first_lengths(scores)
        chosen = tf.gather(numbers, lengths - 1, batch_dims=2)
        is_kept = _piece_starts(lengths) & (chosen != NO_PIECE)
        kept = tf.ragged.boolean_mask(chosen, is_kept).to_tensor(NO_PIECE)
        return kept[:, :MOST_PIECES]

    def _pieces_at_each_start(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the number and the score of each stretch, [texts, starts, lengths from 1]."""
        sizes = tf.strings.length(texts, unit="UTF8_CHAR")
        starts = tf.range(tf.reduce_max(tf.concat([sizes, [1]], axis=0)))
        ends = starts[:, None] + tf.range(1, _LONGEST_PIECE + 1)
        fits = ends <= sizes[:, None, None]
        places = tf.cast(tf.where(fits), tf.int32)
        stretches = tf.strings.substr(
            tf.gather(texts, places[:, 0]), places[:, 1], places[:, 2] + 1, unit="UTF8_CHAR"
        )
        sorted_hashes, order, piece_scores = self._tensors
        hashes = tf.strings.to_hash_bucket_fast(stretches, _HASH_RANGE)
        ranks = tf.minimum(tf.searchsorted(sorted_hashes, hashes), len(self.pieces) - 1)
        found = tf.where(
            tf.gather(sorted_hashes, ranks) == hashes, tf.gather(order, ranks), NO_PIECE
        )
        numbers = tf.tensor_scatter_nd_update(tf.fill(tf.shape(fits), NO_PIECE), places, found)
        if_unknown = [_SCORE_OF_SKIPPING] + [_IMPOSSIBLE] * (_LONGEST_PIECE - 1)
        known_scores = tf.gather(piece_scores, tf.maximum(numbers, 0))
        return numbers, tf.where(numbers == NO_PIECE, if_unknown, known_scores)

    @cached_property
    def _tensors(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the pieces' sorted hashes, their numbers in that order, and their scores.

        They are made outside any graph, so that an export has one copy, and sorts nothing.
        """
        with tf.init_scope():
            hashes = tf.strings.to_hash_bucket_fast(list(self.pieces), _HASH_RANGE)
            order = tf.argsort(hashes)
            return tf.gather(hashes, order), order, tf.constant(self.scores)


def _best_first_lengths(scores: tf.Tensor) -> tf.Tensor:
    """Returns [texts, starts]: the first piece's length in the best split of each ending."""

    def step_back(later: tuple[tf.Tensor, tf.Tensor], here: tf.Tensor) -> tuple[tf.Tensor, ...]:
        later_totals, _ = later  # Those of the next few endings, the longest first.
        totals = here + later_totals
        best = tf.reduce_max(totals, axis=1, keepdims=True)
        lengths = tf.where(totals == best, tf.range(1, _LONGEST_PIECE + 1), _LONGEST_PIECE)
        return tf.concat([best, later_totals[:, :-1]], axis=1), tf.reduce_min(lengths, axis=1)

    at_the_end = tf.zeros_like(scores[:, 0]), tf.zeros_like(scores[:, 0, 0])
    _, lengths = tf.scan(step_back, tf.transpose(scores, [1, 0, 2]), at_the_end, reverse=True)
    return tf.transpose(lengths)


def _piece_starts(lengths: tf.Tensor) -> tf.Tensor:
    """Marks [texts, starts] where the pieces begin, going from each by its length to the next."""

    def step(left_before: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
        return tf.where(left_before == 0, length, left_before) - 1

    left_after = tf.scan(step, tf.transpose(lengths), tf.zeros_like(lengths[:, 0]))
    return tf.pad(tf.transpose(left_after), [[0, 0], [1, 0]])[:, :-1] == 0
