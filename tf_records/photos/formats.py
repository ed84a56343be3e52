"""The formats that a graph can decode: how to know each, read its header and get RGB from it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_records.photos.bit_depth import DEPTHS, ONE_OUTLIER_IN, SAMPLED_SIDE, WIDENING
from tf_records.photos.exif import jpeg_exif, png_chunk, png_exif, webp_exif
from tf_records.photos.graph_bytes import big_endian, bytes_at, little_endian, text_at
from tf_records.photos.stored_form import MAX_JPEG_HALVINGS, PNG_BITS_AT, PNG_SIGNIFICANT_BITS

_WEBP_ANIMATION_FLAG = 0x02


class Header(NamedTuple):
    """Scalars: what is known of a photo before its pixels are decoded."""

    decoder: tf.Tensor
    """int32, for `decode_pixels`."""
    width: tf.Tensor
    height: tf.Tensor
    exif: tf.Tensor


def decode_jpeg(encoded: tf.Tensor, ratio: int = 1) -> tf.Tensor:
    """uint8 [height / ratio, width / ratio, 3]. Only the accurate method matches Pillow."""
    return tf.io.decode_jpeg(encoded, channels=3, ratio=ratio, dct_method="INTEGER_ACCURATE")


def _decode_png(encoded: tf.Tensor) -> tf.Tensor:
    pixels = tf.io.decode_png(encoded, channels=4)
    # With under 8 bits a sample, TensorFlow marks an opaque photo with 2 ** bits - 1, not 255.
    opaque = tf.cast(2 ** bytes_at(encoded, PNG_BITS_AT, 1)[0] - 1, tf.uint8)
    is_opaque = tf.reduce_all(tf.equal(pixels[..., 3], opaque))
    return tf.cond(is_opaque, lambda: pixels[..., :3], lambda: _on_white(pixels))


def _decode_deep_png(encoded: tf.Tensor) -> tf.Tensor:
    levels = tf.io.decode_png(encoded, channels=4, dtype=tf.uint16)
    stated_bits = tf.cast(bytes_at(png_chunk(encoded, PNG_SIGNIFICANT_BITS), 0, 1)[0], tf.int32)
    colours = _eight_bit_levels(levels[..., :3], stated_bits)
    return _on_white(tf.concat([colours, _eight_bit_levels(levels[..., 3:], tf.constant(0))], 2))


def _eight_bit_levels(levels: tf.Tensor, stated_bits: tf.Tensor) -> tf.Tensor:
    """The graph's `bit_depth.eight_bit_levels`, for uint16 [height, width, channels]."""
    step = (tf.reduce_max(tf.shape(levels)[:2]) - 1) // SAMPLED_SIDE + 1
    sample = tf.cast(levels[::step, ::step], tf.int32)
    allowed = tf.math.count_nonzero(sample) // ONE_OUTLIER_IN

    def holds_the_bulk(bits: tf.Tensor | int) -> tf.Tensor:
        return tf.math.count_nonzero(tf.bitwise.right_shift(sample, bits)) <= allowed

    depth = tf.reduce_min([tf.where(holds_the_bulk(bits), bits, 16) for bits in DEPTHS[:-1]])
    depth = tf.where(tf.math.count_nonzero(sample % WIDENING) <= allowed, 16, depth)
    is_stated = (stated_bits >= 8) & (stated_bits < 16)
    depth = tf.where(is_stated, tf.where(holds_the_bulk(stated_bits), stated_bits, 16), depth)
    shifted = tf.bitwise.right_shift(levels, tf.cast(depth - 8, tf.uint16))
    return tf.cast(tf.minimum(shifted, 255), tf.uint8)


def _decode_webp(encoded: tf.Tensor) -> tf.Tensor:
    # Unlike DecodeWebP, this op exists in older servers, which can then still load the model.
    pixels = tf.io.decode_image(encoded, expand_animations=False)
    return tf.cond(tf.equal(tf.shape(pixels)[2], 4), lambda: _on_white(pixels), lambda: pixels)


def _decode_colour_bmp(encoded: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_bmp(encoded, channels=3)


def _decode_palette_bmp(encoded: tf.Tensor) -> tf.Tensor:
    # TensorFlow returns the palette's indices as if they were greys.
    indices = tf.cast(tf.io.decode_bmp(encoded)[..., 0], tf.int32)
    palette = bytes_at(encoded, 14 + little_endian(bytes_at(encoded, 14, 4)), 256 * 4)
    return tf.gather(tf.cast(tf.reshape(palette, [256, 4])[:, 2::-1], tf.uint8), indices)


def _one_black_pixel(_: tf.Tensor) -> tf.Tensor:
    return tf.zeros([1, 1, 3], tf.uint8)


def _on_white(pixels: tf.Tensor) -> tf.Tensor:
    """Lays uint8 [height, width, 4] on white, rounding as Pillow does."""
    wide = tf.cast(pixels, tf.uint16)
    return tf.cast(255 - ((255 - wide[..., :3]) * wide[..., 3:] + 127) // 255, tf.uint8)


# A JPEG's decoder is the number of halvings that it does.
_DECODERS: tuple[Callable[[tf.Tensor], tf.Tensor], ...] = (
    *(partial(decode_jpeg, ratio=2**halvings) for halvings in range(MAX_JPEG_HALVINGS + 1)),
    _decode_png,
    _decode_deep_png,
    _decode_webp,
    _decode_colour_bmp,
    _decode_palette_bmp,
    _one_black_pixel,
)
NO_DECODER = _DECODERS.index(_one_black_pixel)


def decode_pixels(encoded: tf.Tensor, decoder: tf.Tensor) -> tf.Tensor:
    """uint8 [height, width, 3], as the file has them; a black pixel for `NO_DECODER`."""
    pixels = tf.switch_case(decoder, [partial(decode, encoded) for decode in _DECODERS])
    return tf.ensure_shape(pixels, [None, None, 3])


def read_header(encoded: tf.Tensor, stored_size: int) -> Header:
    """Knows the format by its first bytes. The op fails on a JPEG whose header is damaged."""
    readers = {
        (0, b"\xff\xd8\xff"): lambda: _jpeg_header(encoded, stored_size),
        (0, b"\x89PNG\r\n\x1a\n"): lambda: _png_header(encoded),
        (8, b"WEBPVP8"): lambda: _webp_header(encoded),
        (0, b"BM"): lambda: _bmp_header(encoded),
    }
    starts, signatures = zip(*readers, strict=True)
    padded = tf.strings.join([text_at(encoded, 0, 16), bytes(16)])
    found = tf.strings.substr(padded, starts, [len(signature) for signature in signatures])
    matches = tf.concat([tf.equal(found, signatures), [True]], axis=0)
    zero = tf.constant(0, tf.int64)
    return tf.switch_case(
        tf.cast(tf.where(matches)[0, 0], tf.int32),
        [*readers.values(), lambda: Header(tf.constant(NO_DECODER), zero, zero, tf.constant(b""))],
    )


def _jpeg_header(encoded: tf.Tensor, stored_size: int) -> Header:
    height, width, _ = tf.unstack(tf.io.extract_jpeg_shape(encoded, output_type=tf.int64), 3)
    scales = 2 ** np.arange(MAX_JPEG_HALVINGS, dtype=np.int64)
    is_long = (tf.maximum(width, height) + (scales - 1)) // scales >= 2 * stored_size
    # Pillow never scales by more than the shortest side.
    halves = is_long & (tf.minimum(width, height) >= 2 * scales)
    return Header(tf.reduce_sum(tf.cast(halves, tf.int32)), width, height, jpeg_exif(encoded))


def _png_header(encoded: tf.Tensor) -> Header:
    width, height = tf.unstack(big_endian(tf.reshape(bytes_at(encoded, 16, 8), [2, 4])))
    is_deep = tf.equal(bytes_at(encoded, PNG_BITS_AT, 1)[0], 16)
    decoder = tf.where(is_deep, _DECODERS.index(_decode_deep_png), _DECODERS.index(_decode_png))
    return Header(decoder, width, height, png_exif(encoded))


def _webp_header(encoded: tf.Tensor) -> Header:
    variant, fields = text_at(encoded, 12, 4), bytes_at(encoded, 20, 10)
    is_extended = tf.equal(variant, b"VP8X")
    extended_size = little_endian(tf.reshape(fields[4:], [2, 3])) + 1
    lossless_size = little_endian(fields[1:5]) // [1, 2**14] % 2**14 + 1
    lossy_size = little_endian(tf.reshape(fields[6:], [2, 2])) % 2**14
    simple_size = tf.where(tf.equal(variant, b"VP8L"), lossless_size, lossy_size)
    width, height = tf.unstack(tf.where(is_extended, extended_size, simple_size))
    # No header bounds the memory that an animation's frames take.
    is_animated = is_extended & (tf.bitwise.bitwise_and(fields[0], _WEBP_ANIMATION_FLAG) > 0)
    decoder = tf.where(is_animated, NO_DECODER, _DECODERS.index(_decode_webp))
    return Header(decoder, width, height, webp_exif(encoded))


def _bmp_header(encoded: tf.Tensor) -> Header:
    fields = little_endian(tf.reshape(bytes_at(encoded, 14, 20), [5, 4]))
    header_length, width, height, planes_and_bits, compression = tf.unstack(fields)
    height = tf.minimum(height, 2**32 - height)  # Negative when the top row comes first.
    bits = planes_and_bits // 2**16
    is_plain = (header_length >= 40) & tf.equal(compression, 0)
    is_colour = is_plain & (tf.equal(bits, 24) | tf.equal(bits, 32))
    other = tf.where(is_plain & tf.equal(bits, 8), _DECODERS.index(_decode_palette_bmp), NO_DECODER)
    decoder = tf.where(is_colour, _DECODERS.index(_decode_colour_bmp), other)
    return Header(decoder, width, height, tf.constant(b""))
