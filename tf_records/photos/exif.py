"""Finds a photo's EXIF block and reads its orientation, with graph ops only."""

from collections.abc import Callable

import tensorflow as tf

from tf_records.photos.graph_bytes import big_endian, byte_count, bytes_at, little_endian, text_at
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
_MAX_BLOCKS = 2**16
_JPEG_MARK, _JPEG_APP1, _JPEG_START_OF_SCAN = 0xFF, 0xE1, 0xDA

_BlockReader = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""From a block's offset to the next block's offset and its EXIF, which is empty if it has none."""


def jpeg_exif(encoded: tf.Tensor) -> tf.Tensor:
    """The EXIF block of a scalar string, or an empty string."""

    def read_segment(start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mark, kind, high, low = tf.unstack(bytes_at(encoded, start, 4), 4)
        length = high * 256 + low
        # Decoders step over padding and stray bytes between segments.
        is_segment = tf.equal(mark, _JPEG_MARK) & (kind > 0) & (kind < _JPEG_MARK)
        is_exif = is_segment & tf.equal(kind, _JPEG_APP1) & (length > 2)
        is_exif &= tf.equal(text_at(encoded, start + 4, len(EXIF_PREFIX)), EXIF_PREFIX)
        step = tf.where(tf.equal(kind, _JPEG_START_OF_SCAN), end, length + 2)
        exif = text_at(encoded, start + 4, tf.where(is_exif, length - 2, 0))
        return start + tf.where(is_segment, step, 1), exif

    end = byte_count(encoded)
    return _first_content(read_segment, 2, end)


def png_exif(encoded: tf.Tensor) -> tf.Tensor:
    """The EXIF block of a scalar string, or an empty string."""
    return png_chunk(encoded, b"eXIf")


def png_chunk(encoded: tf.Tensor, name: bytes) -> tf.Tensor:
    """The content of a PNG's first chunk of that name, or an empty string."""

    def read_chunk(start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        length = big_endian(bytes_at(encoded, start, 4))
        is_wanted = tf.equal(text_at(encoded, start + 4, 4), name)
        return start + 12 + length, text_at(encoded, start + 8, tf.where(is_wanted, length, 0))

    return _first_content(read_chunk, 8, byte_count(encoded))


def webp_exif(encoded: tf.Tensor) -> tf.Tensor:
    """The EXIF block of a scalar string, or an empty string."""

    def read_chunk(start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        length = little_endian(bytes_at(encoded, start + 4, 4))
        is_exif = tf.equal(text_at(encoded, start, 4), b"EXIF")
        exif = text_at(encoded, start + 8, tf.where(is_exif, length, 0))
        return start + 8 + length + length % 2, exif

    return _first_content(read_chunk, 12, byte_count(encoded))


def _first_content(read_block: _BlockReader, first: int, end: tf.Tensor) -> tf.Tensor:
    _, exif = tf.while_loop(
        lambda start, exif: (start < end) & tf.equal(exif, b""),
        lambda start, _: read_block(start),
        (tf.constant(first, tf.int64), tf.constant(b"")),
        maximum_iterations=_MAX_BLOCKS,
    )
    return exif


def exif_orientation(exif: tf.Tensor) -> tf.Tensor:
    """The graph's `read_orientation`: a scalar int64 from 1 to 8, whatever the bytes."""
    tiff = tf.strings.regex_replace(exif, r"^(Exif\x00\x00){1,2}", "")
    signature = text_at(tiff, 0, 4)
    is_little = tf.equal(signature, LITTLE_ENDIAN)

    def number(digits: tf.Tensor) -> tf.Tensor:
        return tf.where(is_little, little_endian(digits), big_endian(digits))

    directory = number(bytes_at(tiff, 4, 4))
    table = text_at(tiff, directory + 2, number(bytes_at(tiff, directory, 2)) * ENTRY_BYTES)
    whole_entries = text_at(table, 0, byte_count(table) // ENTRY_BYTES * ENTRY_BYTES)
    entries = tf.cast(tf.io.decode_raw(whole_entries, tf.uint8), tf.int64)
    entries = tf.reshape(entries, [-1, ENTRY_BYTES])
    matches = tf.where(tf.equal(number(entries[:, :2]), ORIENTATION_TAG))
    entry = tf.reduce_sum(tf.gather_nd(entries, matches[:1]), axis=0)  # Zeros if there is none.
    is_long = tf.equal(number(entry[2:4]), LONG_TYPE)
    value = tf.where(is_long, number(entry[8:]), number(entry[8:10]))
    is_valid = (is_little | tf.equal(signature, BIG_ENDIAN)) & (value > 0) & (value <= len(TURNS))
    return tf.where(is_valid, value, UPRIGHT)
