"""The formats that a graph can decode: how to know each, read its header and get RGB from it.

A file is a scalar string. A decoder takes one to uint8 [height, width, 3], with Pillow's values.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_records.photos.bit_depth import (
    ONE_OUTLIER_IN,
    PNG_BITS_OFFSET,
    PNG_SIGNIFICANT_BITS_CHUNK,
    SAMPLED_SIDE,
    SHALLOWER_DEPTHS,
    WIDENING,
)
from tf_records.photos.graph_bytes import big_endian, little_endian, read_bytes, read_string
from tf_records.photos.graph_exif import jpeg_exif, png_chunk, png_exif, webp_exif
from tf_records.photos.preparation import MAX_JPEG_HALVINGS

_SIGNATURE_BYTES = 16
_PNG_SIZE_OFFSET = 16
_WEBP_VARIANT_OFFSET = 12
_WEBP_FIELDS_OFFSET = 20
_WEBP_ANIMATION_FLAG = 0x02
_WEBP_SIDE_LIMIT = 2**14  # The simple variants keep a side in 14 bits.
_BMP_INFO_OFFSET = 14
_BMP_SHORTEST_INFO = 40  # Older headers have another layout.


class Header(NamedTuple):
    """Holds what is known of a photo before its pixels are decoded, as scalars."""

    decoder: tf.Tensor
    """The int32 number of its decoder, for `decode_pixels`."""
    width: tf.Tensor
    height: tf.Tensor
    exif: tf.Tensor


def decode_jpeg(file: tf.Tensor, ratio: int = 1) -> tf.Tensor:
    """Returns uint8 [height / ratio, width / ratio, 3]. Only the accurate method matches Pillow."""
    return tf.io.decode_jpeg(file, channels=3, ratio=ratio, dct_method="INTEGER_ACCURATE")


def _decode_png(file: tf.Tensor) -> tf.Tensor:
    """Decodes a PNG of up to 8 bits a sample, and lays it on white if any of it is transparent."""
    pixels = tf.io.decode_png(file, channels=4)
    # With under 8 bits a sample, TensorFlow marks an opaque photo with 2 ** bits - 1, not 255.
    opaque = tf.cast(2 ** _png_bits(file) - 1, tf.uint8)
    is_opaque = tf.reduce_all(tf.equal(pixels[..., 3], opaque))
    return tf.cond(is_opaque, lambda: pixels[..., :3], lambda: _lay_on_white(pixels))


def _decode_deep_png(file: tf.Tensor) -> tf.Tensor:
    """Decodes a PNG of 16 bits a sample, of which fewer may be in use."""
    levels = tf.io.decode_png(file, channels=4, dtype=tf.uint16)
    significant_bits = read_bytes(png_chunk(file, PNG_SIGNIFICANT_BITS_CHUNK), 0, 1)[0]
    colours = _eight_bit_levels(levels[..., :3], stated_bits=tf.cast(significant_bits, tf.int32))
    opacity = _eight_bit_levels(levels[..., 3:], stated_bits=tf.constant(0))
    return _lay_on_white(tf.concat([colours, opacity], axis=2))


def _eight_bit_levels(levels: tf.Tensor, stated_bits: tf.Tensor) -> tf.Tensor:
    """Does what `bit_depth.eight_bit_levels` does to uint16 [height, width, channels].

    It keeps the top 8 of the bits that the bulk of the photo uses. The rules for that depth are
    those of `bit_depth.bit_depth` in reverse order, since here each `tf.where` overrides the last.
    """
    step = (tf.reduce_max(tf.shape(levels)[:2]) - 1) // SAMPLED_SIDE + 1
    sample = tf.cast(levels[::step, ::step], tf.int32)
    allowed_outliers = tf.math.count_nonzero(sample) // ONE_OUTLIER_IN

    def depth_if_enough(bits: tf.Tensor | int) -> tf.Tensor:
        outliers = tf.math.count_nonzero(tf.bitwise.right_shift(sample, bits))
        return tf.where(outliers <= allowed_outliers, bits, 16)

    depth = tf.reduce_min([depth_if_enough(bits) for bits in SHALLOWER_DEPTHS])
    was_widened_from_8_bits = tf.math.count_nonzero(sample % WIDENING) <= allowed_outliers
    depth = tf.where(was_widened_from_8_bits, 16, depth)
    is_stated = (stated_bits >= 8) & (stated_bits < 16)
    depth = tf.where(is_stated, depth_if_enough(stated_bits), depth)
    shifted = tf.bitwise.right_shift(levels, tf.cast(depth - 8, tf.uint16))
    return tf.cast(tf.minimum(shifted, 255), tf.uint8)


def _decode_webp(file: tf.Tensor) -> tf.Tensor:
    """Decodes a still WebP, and lays it on white if it has opacity."""
    # Unlike DecodeWebP, this op exists in older servers, which can then still load the model.
    pixels = tf.io.decode_image(file, expand_animations=False)
    has_opacity = tf.equal(tf.shape(pixels)[2], 4)
    return tf.cond(has_opacity, lambda: _lay_on_white(pixels), lambda: pixels)


def _decode_colour_bmp(file: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_bmp(file, channels=3)


def _decode_palette_bmp(file: tf.Tensor) -> tf.Tensor:
    """Decodes an 8-bit BMP, for which TensorFlow gives the palette's indices as greys."""
    indices = tf.cast(tf.io.decode_bmp(file)[..., 0], tf.int32)
    # The palette follows the header. Each entry is blue, green, red and a spare byte.
    header_length = little_endian(read_bytes(file, _BMP_INFO_OFFSET, 4))
    palette = tf.reshape(read_bytes(file, _BMP_INFO_OFFSET + header_length, 256 * 4), [256, 4])
    return tf.gather(tf.cast(palette[:, 2::-1], tf.uint8), indices)


def _one_black_pixel(file: tf.Tensor) -> tf.Tensor:
    """Stands in for a decoder where a file is refused, since every branch must give pixels."""
    return tf.zeros([1, 1, 3], tf.uint8)


def _lay_on_white(pixels: tf.Tensor) -> tf.Tensor:
    """Blends uint8 [height, width, 4] with white by its opacity, rounding as Pillow does."""
    wide = tf.cast(pixels, tf.uint16)
    darkness = 255 - wide[..., :3]
    opacity = wide[..., 3:]
    return tf.cast(255 - (darkness * opacity + 127) // 255, tf.uint8)


# A decoder's number is its index here. The JPEG decoders come first, so that the index of each is
# the number of times that it halves the photo.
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


def decode_pixels(file: tf.Tensor, decoder: tf.Tensor) -> tf.Tensor:
    """Returns uint8 [height, width, 3], not yet upright. `NO_DECODER` gives one black pixel."""
    pixels = tf.switch_case(decoder, [partial(decode, file) for decode in _DECODERS])
    return tf.ensure_shape(pixels, [None, None, 3])


def read_header(file: tf.Tensor, stored_size: int) -> Header:
    """Finds the format by the file's first bytes, and reads its header.

    An unknown format gets `NO_DECODER`. The op fails on a JPEG whose header is damaged.
    """
    readers_by_offset_and_signature = {
        (0, b"\xff\xd8\xff"): lambda: _jpeg_header(file, stored_size),
        (0, b"\x89PNG\r\n\x1a\n"): lambda: _png_header(file),
        (8, b"WEBPVP8"): lambda: _webp_header(file),
        (0, b"BM"): lambda: _bmp_header(file),
    }
    offsets, signatures = zip(*readers_by_offset_and_signature, strict=True)
    padded = tf.strings.join([read_string(file, 0, _SIGNATURE_BYTES), bytes(_SIGNATURE_BYTES)])
    found = tf.strings.substr(padded, offsets, [len(signature) for signature in signatures])
    # The last branch matches any file.
    matches = tf.concat([tf.equal(found, signatures), [True]], axis=0)
    branches = [*readers_by_offset_and_signature.values(), _unknown_header]
    return tf.switch_case(tf.cast(tf.where(matches)[0, 0], tf.int32), branches)


def _unknown_header() -> Header:
    """Returns the header of a file in no format that is known here."""
    zero = tf.constant(0, tf.int64)
    return Header(tf.constant(NO_DECODER), width=zero, height=zero, exif=tf.constant(b""))


def _jpeg_header(file: tf.Tensor, stored_size: int) -> Header:
    """Chooses the decoder that halves the photo as often as preparing it in Python does."""
    height, width, _ = tf.unstack(tf.io.extract_jpeg_shape(file, output_type=tf.int64), 3)
    scales = 2 ** np.arange(MAX_JPEG_HALVINGS, dtype=np.int64)
    longest_sides = (tf.maximum(width, height) + (scales - 1)) // scales
    # Pillow never scales by more than the shortest side.
    halves_again = (longest_sides >= 2 * stored_size) & (tf.minimum(width, height) >= 2 * scales)
    halvings = tf.reduce_sum(tf.cast(halves_again, tf.int32))
    return Header(halvings, width, height, jpeg_exif(file))


def _png_bits(file: tf.Tensor) -> tf.Tensor:
    """Returns the bits of a sample, as the PNG's header states them."""
    return read_bytes(file, PNG_BITS_OFFSET, 1)[0]


def _png_header(file: tf.Tensor) -> Header:
    """Reads the size, and chooses the decoder by the bits of a sample."""
    size_bytes = tf.reshape(read_bytes(file, _PNG_SIZE_OFFSET, 8), [2, 4])
    width, height = tf.unstack(big_endian(size_bytes))
    is_deep = tf.equal(_png_bits(file), 16)
    decoder = tf.where(is_deep, _DECODERS.index(_decode_deep_png), _DECODERS.index(_decode_png))
    return Header(decoder, width, height, png_exif(file))


def _webp_header(file: tf.Tensor) -> Header:
    """Reads the size, which each of WebP's three variants keeps in its way. Refuses animations."""
    variant = read_string(file, _WEBP_VARIANT_OFFSET, 4)
    fields = read_bytes(file, _WEBP_FIELDS_OFFSET, 10)
    # VP8X: after 4 bytes of flags, 3 bytes for each side less one.
    extended_size = little_endian(tf.reshape(fields[4:], [2, 3])) + 1
    # VP8L: after 1 byte, 14 bits for each side less one.
    lossless_size = little_endian(fields[1:5]) // [1, _WEBP_SIDE_LIMIT] % _WEBP_SIDE_LIMIT + 1
    # VP8: after 6 bytes, the low 14 bits of 2 bytes for each side.
    lossy_size = little_endian(tf.reshape(fields[6:], [2, 2])) % _WEBP_SIDE_LIMIT
    is_extended = tf.equal(variant, b"VP8X")
    simple_size = tf.where(tf.equal(variant, b"VP8L"), lossless_size, lossy_size)
    width, height = tf.unstack(tf.where(is_extended, extended_size, simple_size))
    # No header bounds the memory that an animation's frames take.
    is_animated = is_extended & (tf.bitwise.bitwise_and(fields[0], _WEBP_ANIMATION_FLAG) > 0)
    decoder = tf.where(is_animated, NO_DECODER, _DECODERS.index(_decode_webp))
    return Header(decoder, width, height, webp_exif(file))


def _bmp_header(file: tf.Tensor) -> Header:
    """Reads the size. Only an uncompressed BMP of 8, 24 or 32 bits a pixel gets a decoder."""
    fields = little_endian(tf.reshape(read_bytes(file, _BMP_INFO_OFFSET, 20), [5, 4]))
    header_length, width, height, planes_and_bits, compression = tf.unstack(fields)
    height = tf.minimum(height, 2**32 - height)  # It is negative when the top row comes first.
    bits = planes_and_bits // 2**16
    is_plain = (header_length >= _BMP_SHORTEST_INFO) & tf.equal(compression, 0)
    has_palette = is_plain & tf.equal(bits, 8)
    is_colour = is_plain & (tf.equal(bits, 24) | tf.equal(bits, 32))
    decoder = tf.where(has_palette, _DECODERS.index(_decode_palette_bmp), NO_DECODER)
    decoder = tf.where(is_colour, _DECODERS.index(_decode_colour_bmp), decoder)
    return Header(decoder, width, height, exif=tf.constant(b""))
