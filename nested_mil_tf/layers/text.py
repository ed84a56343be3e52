"""Comparing typed names inside a graph, as the source readers compare them."""

import unicodedata
from functools import cache

import numpy as np
import tensorflow as tf

from tf_records.sources.names import sub_bag_name

# No later character has a case or a decomposition.
_LAST_CHANGING = 0x2FA1D
_OUTER_SPACE = r"^[\s\pZ\x0b\x1c-\x1f\x85]+|[\s\pZ\x0b\x1c-\x1f\x85]+$"


def folded(texts: tf.Tensor) -> tf.Tensor:
    """Strings of any shape, made equal wherever `sub_bag_name` would make them equal.

    TensorFlow can neither fold case nor compose accents, so each character is replaced from a
    table of that function's own results, decomposed.
    """
    characters, replacements = _table()
    codes = tf.strings.unicode_decode(tf.reshape(texts, [-1]), "UTF-8")
    at = tf.minimum(tf.searchsorted(characters, codes.values), len(characters) - 1)
    unchanged = tf.strings.unicode_encode(codes.values[:, None], "UTF-8")
    is_listed = tf.gather(characters, at) == codes.values
    pieces = tf.where(is_listed, tf.gather(replacements, at), unchanged)
    joined = tf.strings.unsorted_segment_join(pieces, codes.value_rowids(), codes.nrows())
    return tf.reshape(tf.strings.regex_replace(joined, _OUTER_SPACE, ""), tf.shape(texts))


@cache
def _table() -> tuple[np.ndarray, np.ndarray]:
    """The characters that change, in order, and what each becomes."""
    changed = {}
    for character in map(chr, range(_LAST_CHANGING + 1)):
        if character.casefold() != character or not unicodedata.is_normalized("NFD", character):
            plain = unicodedata.normalize("NFD", sub_bag_name(f"({character})")[1:-1])
            changed[ord(character)] = plain.encode()
    return np.array(list(changed), np.int32), np.array(list(changed.values()), object)
