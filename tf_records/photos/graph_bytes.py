"""Reads fields of a file inside a graph. Reading past the end gives nothing, never an error.

A file is a scalar string, and offsets and lengths are int64.
"""

from typing import TypeAlias

import numpy as np
import tensorflow as tf

Offset: TypeAlias = tf.Tensor | int


def byte_count(file: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(file), tf.int64)


def read_string(file: tf.Tensor, start: Offset, length: Offset) -> tf.Tensor:
    """Returns at most `length` bytes from `start`, as a scalar string."""
    start = tf.minimum(byte_count(file), start)
    return tf.strings.substr(file, start, tf.convert_to_tensor(length, tf.int64))


def read_bytes(file: tf.Tensor, start: Offset, length: int) -> tf.Tensor:
    """Returns the bytes from `start` as int64 [length], with zeros past the end."""
    values = tf.io.decode_raw(read_string(file, start, length), tf.uint8, fixed_length=length)
    return tf.cast(values, tf.int64)


def little_endian(digits: tf.Tensor) -> tf.Tensor:
    """Joins int64 bytes [..., width] into numbers [...], the least significant first."""
    return tf.reduce_sum(digits * _place_values(digits.shape[-1]), axis=-1)


def big_endian(digits: tf.Tensor) -> tf.Tensor:
    """Joins int64 bytes [..., width] into numbers [...], the most significant first."""
    return tf.reduce_sum(digits * _place_values(digits.shape[-1])[::-1], axis=-1)


def _place_values(width: int) -> np.ndarray:
    return 256 ** np.arange(width, dtype=np.int64)
