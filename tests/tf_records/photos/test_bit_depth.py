"""A photo of 10, 12 or 14 bits in 16, or of floats, looks as its 8-bit twin does."""

import struct

import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.tf_records.photos.samples import encode, pixels_of, png_chunk, prepare, raw_png
from tf_records.photos.decoding import decode_as_stored

COLOURS = np.random.default_rng(0).integers(20, 256, (24, 32, 3)).astype(np.uint8)
GREYS = COLOURS[..., :1].repeat(3, axis=2)
served = tf.function(
    lambda encoded: decode_as_stored(encoded, 448)[0], [tf.TensorSpec([], tf.string)]
)


def widened(pixels, bits):
    return pixels.astype(np.uint16) << (bits - 8)


def png(levels, extra=b""):
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[np.atleast_3d(levels).shape[2]]
    rows = [row.astype(">u2").tobytes() for row in levels]
    return raw_png(levels.shape[1], len(levels), 16, colour_type, rows, extra)


def tiff(levels):
    return cv2.imencode(".tiff", levels[..., ::-1] if levels.ndim == 3 else levels)[1].tobytes()


def seen(content):
    """The pixels that are stored. Of a PNG, the SavedModel's decoder must give the same."""
    pixels = pixels_of(prepare(content).encoded)
    if content.startswith(b"\x89PNG"):
        np.testing.assert_array_equal(served(content), pixels)
    return pixels


@pytest.mark.parametrize("file_of", [png, tiff])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_every_depth_gives_the_8_bit_photo(bits, file_of):
    np.testing.assert_array_equal(seen(file_of(widened(COLOURS, bits))), COLOURS)
    np.testing.assert_array_equal(seen(file_of(widened(GREYS[..., 0], bits))), GREYS)


@pytest.mark.parametrize("opaque", [1023, 65535])
@pytest.mark.parametrize(("channels", "expected"), [(3, COLOURS), (1, GREYS)])
def test_opacity_has_a_depth_of_its_own(opaque, channels, expected):
    levels = np.dstack([widened(COLOURS[..., :channels], 10), np.full((24, 32), opaque)])
    levels[0, :, -1] = 0
    pixels = seen(png(levels))
    assert (pixels[0] == 255).all()
    np.testing.assert_array_equal(pixels[1:], expected[1:])


@pytest.mark.parametrize(
    ("levels", "mark"),
    [
        (widened(GREYS[..., 0], 10), 4095),
        (widened(GREYS[..., 0], 12), 65535),
        (GREYS[..., 0] / np.float32(300), 40.0),
        (GREYS[..., 0] * np.float32(0.9), 900.0),
        (GREYS[..., 0].astype(np.int32), 100_000),
        (290 + GREYS[..., 0] / np.float32(30), 600.0),
        (GREYS[..., 0].astype(np.int32) - 1000, 3000),
    ],
)
def test_a_bright_mark_is_seen_and_leaves_the_rest_as_it_was(levels, mark):
    marked = levels.copy()
    marked[:3, :3] = mark

    def file_of(values):
        return png(values) if values.dtype == np.uint16 else encode(Image.fromarray(values), "TIFF")

    before, after = seen(file_of(levels)), seen(file_of(marked))
    assert before.std() > 50 and (after[:3, :3] == 255).all()
    np.testing.assert_allclose(after[3:].astype(int), before[3:], atol=5)


def test_floats_from_0_to_1_keep_their_brightness():
    dim = GREYS // 2
    content = encode(Image.fromarray(dim[..., 0] / np.float32(255)), "TIFF")
    np.testing.assert_array_equal(seen(content), dim)


def test_a_dark_photo_stays_dark_if_its_file_shows_the_depth():
    dark = GREYS // 8
    twelve_bits = widened(dark[..., 0], 12)
    for content in (
        png(twelve_bits, png_chunk(b"sBIT", b"\x0c")),
        png(twelve_bits << 4, png_chunk(b"sBIT", b"\x0c")),
        png(dark.astype(np.uint16) * 257),
        encode(Image.fromarray(twelve_bits), "TIFF", tiffinfo={281: 4095}),
    ):
        np.testing.assert_array_equal(seen(content), dark)


def test_a_small_object_on_black_keeps_its_texture():
    pixels = np.zeros_like(COLOURS)
    pixels[:4, :4] = COLOURS[:4, :4]
    np.testing.assert_array_equal(seen(png(widened(pixels, 16))), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_colour_tiff_is_turned_upright(orientation):
    content = tiff(widened(COLOURS, 12))
    # OpenCV writes no orientation, so the tag for interleaved channels, a default, makes way.
    interleaved = struct.pack("<HHII", 284, 3, 1, 1)
    assert content.count(interleaved) == 1
    turned = content.replace(interleaved, struct.pack("<HHII", 274, 3, 1, orientation))
    twin = encode(Image.fromarray(COLOURS), "PNG", orientation)
    np.testing.assert_array_equal(seen(turned), seen(twin))


def test_a_long_photo_is_sampled_alike_in_the_graph():
    levels = np.full((2, 1100), 1000, np.uint16)
    levels[:, 1::2] = 4000
    content = png(levels)
    np.testing.assert_array_equal(served(content), pixels_of(prepare(content).encoded))
