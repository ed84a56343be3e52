"""String operations for a graph, which give what Python's give on the same text.

TensorFlow can neither fold case nor normalise accents, so those are done from tables of characters.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from nested_mil_tf.lazy_imports import tf

# No later character has a case, a decomposition, a combining class or a digit's value.
_LAST_CHANGING_CHARACTER = 0x2FA1D
_COMBINING_CLASS_COUNT = 256
_OUTER_SPACE = r"^[\s\pZ\x0b\x1c-\x1f\x85]+|[\s\pZ\x0b\x1c-\x1f\x85]+$"


def folded_text(text: str) -> str:
    """Returns a name in the form in which names are compared: case-folded, NFD and stripped."""
    return unicodedata.normalize("NFD", text.casefold()).strip()


def folded(texts: tf.Tensor) -> tf.Tensor:
    """Does to strings of any shape what `folded_text` does to one.

    Two names come out equal wherever `sub_bag_name` would make them equal.
    """
    decomposed = _folding_table().replace(texts)
    return stripped(_sort_combining_marks(decomposed))


def stripped(texts: tf.Tensor) -> tf.Tensor:
    """Removes the white space that `str.strip` would."""
    return tf.strings.regex_replace(texts, _OUTER_SPACE, "")


def shortened(texts: tf.Tensor, most_characters: int) -> tf.Tensor:
    """Does what `text[:most_characters]` does: it counts characters, and not bytes."""
    return tf.strings.substr(texts, 0, most_characters, unit="UTF8_CHAR")


def joined(marks: tf.Tensor, names: Sequence[str], separator: str) -> tf.Tensor:
    """Returns, for each row of the booleans `marks` [rows, names], its marked names as one text.

    [True, False, True] with the names a, b and c, and the separator ";", gives "a;c".
    """
    prefixed_names = [separator + name for name in names]
    texts = tf.strings.reduce_join(tf.where(marks, prefixed_names, ""), axis=1)
    return tf.strings.regex_replace(texts, f"^{re.escape(separator)}", "")


def positions_in(names: Sequence[str], texts: tf.Tensor) -> tf.Tensor:
    """Returns the position among `names` of each of the strings `texts` [n], or -1.

    Unlike a lookup table, this needs no initialising when a SavedModel is loaded.
    """
    if not names:
        return tf.fill(tf.shape(texts), -1)
    listed = tf.constant(list(names))
    # Only numbers can be searched, so the search is among hashes, and its result is checked.
    name_hashes = tf.strings.to_hash_bucket_fast(listed, 2**62)
    text_hashes = tf.strings.to_hash_bucket_fast(texts, 2**62)
    order = tf.argsort(name_hashes)
    # Leaving out the last hash keeps every result of the search in range.
    ranks = tf.searchsorted(tf.gather(name_hashes, order[:-1]), text_hashes)
    positions = tf.gather(order, ranks)
    return tf.where(tf.gather(listed, positions) == texts, positions, -1)


@dataclass(frozen=True)
class CharacterTable:
    """Holds what a Python function makes of each character, so that a graph can do the same."""

    code_points: np.ndarray
    """The characters that change, in rising order."""
    replacements: np.ndarray
    """The UTF-8 bytes that each becomes."""

    @classmethod
    def of(cls, change: Callable[[str], str]) -> Self:
        """Tabulates `change`, which takes one character."""
        changed = {}
        for code_point in range(_LAST_CHANGING_CHARACTER + 1):
            replacement = change(chr(code_point))
            if replacement != chr(code_point):
                changed[code_point] = replacement.encode()
        return cls(np.array(list(changed), np.int32), np.array(list(changed.values()), object))

    def replace(self, texts: tf.Tensor) -> tf.Tensor:
        """Replaces characters in strings of any shape. Bytes that are not UTF-8 become U+FFFD."""
        characters = tf.strings.unicode_decode(tf.reshape(texts, [-1]), "UTF-8")
        code_points = tf.constant(self.code_points)
        # Leaving out the last code point keeps every result of the search in range.
        nearest = tf.searchsorted(code_points[:-1], characters.values)
        is_listed = tf.gather(code_points, nearest) == characters.values
        unchanged = tf.strings.unicode_encode(characters.values[:, None], "UTF-8")
        pieces = tf.where(is_listed, tf.gather(self.replacements, nearest), unchanged)
        replaced = tf.strings.unsorted_segment_join(
            pieces, characters.value_rowids(), characters.nrows()
        )
        return tf.reshape(replaced, tf.shape(texts))


@cache
def _folding_table() -> CharacterTable:
    """Returns the table that folds a character's case, and splits its accents off (NFD)."""
    return CharacterTable.of(lambda character: unicodedata.normalize("NFD", character.casefold()))


def _sort_combining_marks(texts: tf.Tensor) -> tf.Tensor:
    """Sorts the accents on each letter as NFD does. Vietnamese is typed in either order."""
    characters = tf.strings.unicode_decode(tf.reshape(texts, [-1]), "UTF-8")
    range_starts, range_classes = _combining_class_ranges()
    ranges = tf.searchsorted(range_starts, characters.values, side="right") - 1
    classes = tf.gather(range_classes, ranges)
    # A letter has combining class 0. Counting letters gives each the same number as the accents
    # after it, and adding the string's index keeps a leading accent out of the string before.
    letter_numbers = tf.cumsum(tf.cast(classes == 0, tf.int64)) + characters.value_rowids()
    order = tf.argsort(letter_numbers * _COMBINING_CLASS_COUNT + classes, stable=True)
    ordered = characters.with_values(tf.gather(characters.values, order))
    return tf.reshape(tf.strings.unicode_encode(ordered, "UTF-8"), tf.shape(texts))


@cache
def _combining_class_ranges() -> tuple[np.ndarray, np.ndarray]:
    """Returns the first code point of each range that shares a combining class, and the classes."""
    characters = map(chr, range(_LAST_CHANGING_CHARACTER + 1))
    classes = np.fromiter(map(unicodedata.combining, characters), np.int64)
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    return starts.astype(np.int32), classes[starts]
