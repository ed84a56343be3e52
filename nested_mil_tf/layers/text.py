"""Comparing typed names inside a graph, as the source readers compare them."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import tensorflow as tf

# No later character has a case, a decomposition, a combining class or a digit's value.
_LAST_CHANGING = 0x2FA1D
_OUTER_SPACE = r"^[\s\pZ\x0b\x1c-\x1f\x85]+|[\s\pZ\x0b\x1c-\x1f\x85]+$"


def folded(texts: tf.Tensor) -> tf.Tensor:
    """Strings of any shape, made equal wherever `sub_bag_name` would make them equal.

    TensorFlow can neither fold case nor compose accents, so each character is replaced from a
    table of its folded, decomposed form.
    """
    return stripped(_marks_in_order(_folding()(texts)))


def stripped(texts: tf.Tensor) -> tf.Tensor:
    """As `str.strip`."""
    return tf.strings.regex_replace(texts, _OUTER_SPACE, "")


def shortened(texts: tf.Tensor, most_characters: int) -> tf.Tensor:
    return tf.strings.substr(texts, 0, most_characters, unit="UTF8_CHAR")


def joined(marks: tf.Tensor, names: Sequence[str], separator: str) -> tf.Tensor:
    """For each row of `marks` [n, names], the marked names."""
    texts = tf.strings.reduce_join(tf.where(marks, [separator + n for n in names], ""), axis=1)
    return tf.strings.regex_replace(texts, f"^{re.escape(separator)}", "")


def places_in(names: Sequence[str], texts: tf.Tensor) -> tf.Tensor:
    """Where each of the strings [n] is among the names, or -1. It needs no table initialised."""
    if not names:
        return tf.fill(tf.shape(texts), -1)
    listed = tf.constant(list(names))
    # Only numbers can be searched.
    hashes, wanted = (tf.strings.to_hash_bucket_fast(each, 2**62) for each in (listed, texts))
    order = tf.argsort(hashes)
    places = tf.gather(order, tf.searchsorted(tf.gather(hashes, order[:-1]), wanted))
    return tf.where(tf.gather(listed, places) == texts, places, -1)


@dataclass(frozen=True)
class Replacements:
    """Replaces characters in strings of any shape. Bytes that are not UTF-8 become U+FFFD."""

    characters: np.ndarray
    replacements: np.ndarray

    @classmethod
    def of(cls, change: Callable[[str], str]) -> Self:
        forms = ((code, change(chr(code))) for code in range(_LAST_CHANGING + 1))
        changed = {code: form.encode() for code, form in forms if form != chr(code)}
        return cls(np.array(list(changed), np.int32), np.array(list(changed.values()), object))

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        codes = tf.strings.unicode_decode(tf.reshape(texts, [-1]), "UTF-8")
        characters = tf.constant(self.characters)
        at = tf.searchsorted(characters[:-1], codes.values)
        unchanged = tf.strings.unicode_encode(codes.values[:, None], "UTF-8")
        is_listed = tf.gather(characters, at) == codes.values
        pieces = tf.where(is_listed, tf.gather(self.replacements, at), unchanged)
        joined = tf.strings.unsorted_segment_join(pieces, codes.value_rowids(), codes.nrows())
        return tf.reshape(joined, tf.shape(texts))


def _marks_in_order(texts: tf.Tensor) -> tf.Tensor:
    """Sorts the accents on each letter as NFD does. Vietnamese is typed in either order."""
    codes = tf.strings.unicode_decode(tf.reshape(texts, [-1]), "UTF-8")
    starts, classes = _combining_classes()
    kinds = tf.gather(classes, tf.searchsorted(starts, codes.values, side="right") - 1)
    letters = tf.cumsum(tf.cast(kinds == 0, tf.int64)) + codes.value_rowids()
    order = tf.argsort(letters * 256 + kinds, stable=True)
    ordered = tf.strings.unicode_encode(codes.with_values(tf.gather(codes.values, order)), "UTF-8")
    return tf.reshape(ordered, tf.shape(texts))


@cache
def _combining_classes() -> tuple[np.ndarray, np.ndarray]:
    """The first character of each stretch that shares a class, and that class."""
    characters = map(chr, range(_LAST_CHANGING + 1))
    classes = np.fromiter(map(unicodedata.combining, characters), np.int64)
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    return starts.astype(np.int32), classes[starts]


@cache
def _folding() -> Replacements:
    return Replacements.of(lambda character: unicodedata.normalize("NFD", character.casefold()))
