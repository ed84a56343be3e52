"""Finds a photo's EXIF block and reads its orientation, with graph ops only.

Files and blocks are scalar strings. Whatever their bytes, nothing here fails.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tf_records.photos.graph_bytes import (
    big_endian,
    byte_count,
    little_endian,
    read_bytes,
    read_string,
)
from tf_records.photos.orientation import (
    BIG_ENDIAN,
    ENTRY_BYTES,
    EXIF_PREFIX,
    LITTLE_ENDIAN,
    LONG_TYPE,
    ORIENTATION_TAG,
    TURNS,
    UPRIGHT,
)

# Enough for a PNG of the largest size in the usual 8 KB chunks; it bounds the time spent on junk.
_MOST_CHUNKS = 2**16
_JPEG_MARKER = 0xFF
_JPEG_APP1 = 0xE1
_JPEG_START_OF_SCAN = 0xDA


class _Chunk(NamedTuple):
    """Holds what one step through a file's chunks found."""

    next_start: tf.Tensor
    content: tf.Tensor
    """Empty unless this is the chunk that is looked for."""


def jpeg_exif(file: tf.Tensor) -> tf.Tensor:
    """Returns a JPEG's EXIF block, or an empty string."""
    file_length = byte_count(file)

    def read_segment(start: tf.Tensor) -> _Chunk:
        # A segment is a marker byte, its kind, and a 2-byte length that counts itself.
        marker, kind, length_high, length_low = tf.unstack(read_bytes(file, start, 4), 4)
        length = length_high * 256 + length_low
        is_segment = tf.equal(marker, _JPEG_MARKER) & (kind > 0) & (kind < _JPEG_MARKER)
        is_exif = is_segment & tf.equal(kind, _JPEG_APP1) & (length > 2)
        is_exif &= tf.equal(read_string(file, start + 4, len(EXIF_PREFIX)), EXIF_PREFIX)
        exif = read_string(file, start + 4, tf.where(is_exif, length - 2, 0))
        # The search ends at the pixels. Decoders step over stray bytes between segments.
        step = tf.where(tf.equal(kind, _JPEG_START_OF_SCAN), file_length, length + 2)
        return _Chunk(start + tf.where(is_segment, step, 1), exif)

    return _find_chunk(file, read_segment, first_start=2)


def png_exif(file: tf.Tensor) -> tf.Tensor:
    """Returns a PNG's EXIF block, or an empty string."""
    return png_chunk(file, b"eXIf")


def png_chunk(file: tf.Tensor, name: bytes) -> tf.Tensor:
    """Returns the content of a PNG's first chunk of this name, or an empty string."""

    def read_chunk(start: tf.Tensor) -> _Chunk:
        # A chunk has 4 bytes each of length and name, its content, and 4 bytes of checksum.
        length = big_endian(read_bytes(file, start, 4))
        is_wanted = tf.equal(read_string(file, start + 4, 4), name)
        content = read_string(file, start + 8, tf.where(is_wanted, length, 0))
        return _Chunk(start + 12 + length, content)

    return _find_chunk(file, read_chunk, first_start=8)


def webp_exif(file: tf.Tensor) -> tf.Tensor:
    """Returns a WebP's EXIF block, or an empty string."""

    def read_chunk(start: tf.Tensor) -> _Chunk:
        # A chunk has 4 bytes each of name and length, and its content, padded to an even length.
        is_exif = tf.equal(read_string(file, start, 4), b"EXIF")
        length = little_endian(read_bytes(file, start + 4, 4))
        exif = read_string(file, start + 8, tf.where(is_exif, length, 0))
        return _Chunk(start + 8 + length + length % 2, exif)

    return _find_chunk(file, read_chunk, first_start=12)


def _find_chunk(
    file: tf.Tensor, read_chunk: Callable[[tf.Tensor], _Chunk], first_start: int
) -> tf.Tensor:
    """Steps through a file's chunks, and returns the first content that `read_chunk` gives."""
    file_length = byte_count(file)
    _, content = tf.while_loop(
        cond=lambda start, content: (start < file_length) & tf.equal(content, b""),
        body=lambda start, _: tuple(read_chunk(start)),
        loop_vars=(tf.constant(first_start, tf.int64), tf.constant(b"")),
        maximum_iterations=_MOST_CHUNKS,
    )
    return content


def exif_orientation(exif: tf.Tensor) -> tf.Tensor:
    """Returns what `orientation.read_orientation` does, as a scalar int64 from 1 to 8.

    `orientation.py` describes the block's layout.
    """
    tiff = tf.strings.regex_replace(exif, r"^(Exif\x00\x00){1,2}", "")
    signature = read_string(tiff, 0, 4)
    is_little_endian = tf.equal(signature, LITTLE_ENDIAN)
    is_tiff = is_little_endian | tf.equal(signature, BIG_ENDIAN)

    def number(digits: tf.Tensor) -> tf.Tensor:
        return tf.where(is_little_endian, little_endian(digits), big_endian(digits))

    directory_start = number(read_bytes(tiff, 4, 4))
    entry_count = number(read_bytes(tiff, directory_start, 2))
    directory = read_string(tiff, directory_start + 2, entry_count * ENTRY_BYTES)
    whole_entries = read_string(directory, 0, byte_count(directory) // ENTRY_BYTES * ENTRY_BYTES)
    entries = tf.cast(tf.io.decode_raw(whole_entries, tf.uint8), tf.int64)
    entries = tf.reshape(entries, [-1, ENTRY_BYTES])

    matches = tf.where(tf.equal(number(entries[:, :2]), ORIENTATION_TAG))
    entry = tf.reduce_sum(tf.gather_nd(entries, matches[:1]), axis=0)  # Zeros if there is none.
    is_long = tf.equal(number(entry[2:4]), LONG_TYPE)
    value = tf.where(is_long, number(entry[8:]), number(entry[8:10]))
    return tf.where(is_tiff & (value > 0) & (value <= len(TURNS)), value, UPRIGHT)
