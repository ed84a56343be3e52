"""A photo's fingerprints: short vectors that stay close when the photo is edited.

Each photo is looked up by two, since each survives edits that the other does not:

- its content, from the model's backbone or, without a model, from its colours. That outlives a
  crop, but among look-alikes a frame or a filter moves it more than the subject does;
- its outline, a perceptual hash of light and shade. That ignores frames and filters, and is lost
  by a crop.
"""

import io
import math
from functools import cache

import cv2
import numpy as np
from PIL import Image

FINGERPRINT_WIDTH = 128

_COLOUR_IMAGE_SIDE = 96
# A histogram bin's size in brightness, and in the two colour differences, which vary far less.
_COLOUR_BIN_SIZES = (32, 6, 6)
_COLOUR_BIN_COUNTS = [256 // size + 1 for size in _COLOUR_BIN_SIZES]
# Each channel's first and last edge. They lie between whole values, where rounding can't matter.
_COLOUR_RANGES = [
    edge - 0.5 for size in _COLOUR_BIN_SIZES for edge in (0, size * (256 // size + 1))
]

_FRAME_SEARCH_SIDE = 56
# A pixel within so many grey levels of the corner's may be part of a frame.
_FRAME_TOLERANCE = 4.0
# A line belongs to the picture if more than this share of its pixels differ from the frame.
_PICTURE_LINE_SHARE = 0.3
# Captions, and the corners that turning leaves empty, lie within this share of the edge.
_MARGIN = 0.15
_DCT_SIDE = 32

_ROWS, _COLUMNS = np.indices((_DCT_SIDE, _DCT_SIDE)).reshape(2, -1)
_FREQUENCIES = np.hypot(_ROWS, _COLUMNS)
# The lowest frequencies, after the three that only say how bright the photo is, and on which side.
_KEPT_COEFFICIENTS = np.argsort(_FREQUENCIES, kind="stable")[3 : 3 + FINGERPRINT_WIDTH]
_KEPT_ROWS = _ROWS[_KEPT_COEFFICIENTS]
_KEPT_COLUMNS = _COLUMNS[_KEPT_COEFFICIENTS]
_KEPT_FREQUENCIES = _FREQUENCIES[_KEPT_COEFFICIENTS].astype(np.float32)
# Mirroring a photo negates the coefficients of odd horizontal frequency, and flipping it upside
# down those of odd vertical frequency. Transposing it swaps each one's row and column.
_MIRROR_SIGNS = np.where(_KEPT_COLUMNS % 2, -1, 1).astype(np.float32)
_FLIP_SIGNS = np.where(_KEPT_ROWS % 2, -1, 1).astype(np.float32)
_TRANSPOSED = np.argmax(
    (_KEPT_COLUMNS * _DCT_SIDE + _KEPT_ROWS)[:, None] == _KEPT_COEFFICIENTS, axis=1
)


def colour_fingerprint(photo: bytes) -> np.ndarray:
    """Returns [FINGERPRINT_WIDTH]: a random projection of the photo's log colour histogram."""
    size = (_COLOUR_IMAGE_SIDE, _COLOUR_IMAGE_SIDE)
    image = Image.open(io.BytesIO(photo))
    image.draft("RGB", size)
    pixels = cv2.cvtColor(np.asarray(image.convert("RGB").resize(size)), cv2.COLOR_RGB2YCrCb)
    counts = cv2.calcHist([pixels], [0, 1, 2], None, _COLOUR_BIN_COUNTS, _COLOUR_RANGES).ravel()
    used_bins = np.flatnonzero(counts > 0)
    return np.log1p(counts[used_bins]) @ _colour_projection()[used_bins]


@cache
def _colour_projection() -> np.ndarray:
    """Returns [bins, FINGERPRINT_WIDTH] random signs, which stored fingerprints depend on.

    NumPy promises never to change what `RandomState` draws.
    """
    signs = np.array([-0.01, 0.01], np.float32)
    shape = (math.prod(_COLOUR_BIN_COUNTS), FINGERPRINT_WIDTH)
    return np.random.RandomState(0).choice(signs, shape)


def outline_fingerprint(grey: np.ndarray) -> np.ndarray:
    """Returns [FINGERPRINT_WIDTH]: the outline of a grey photo."""
    scale = 1 / max(min(grey.shape) // _FRAME_SEARCH_SIDE, 1)
    reduced = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    pixels = _without_frame(reduced.astype(np.float32))
    height, width = pixels.shape
    top = round(_MARGIN * height)
    left = round(_MARGIN * width)
    middle = pixels[top : height - top, left : width - left]
    square = cv2.resize(middle, (_DCT_SIDE, _DCT_SIDE), interpolation=cv2.INTER_AREA)
    return _perceptual_hash(square)


def in_every_orientation(outlines: np.ndarray) -> np.ndarray:
    """Returns [..., 8, FINGERPRINT_WIDTH]: the outlines that the photos would have if turned.

    The first four are after 0 to 3 quarter turns to the left, and the others are those mirrored.
    """
    turned = [outlines]
    for _ in range(3):
        turned.append(turned[-1][..., _TRANSPOSED] * _FLIP_SIGNS)
    unmirrored = np.stack(turned, axis=-2)
    return np.concatenate([unmirrored, unmirrored * _MIRROR_SIGNS], axis=-2)


def _perceptual_hash(pixels: np.ndarray) -> np.ndarray:
    """Returns the low frequencies of the cosine transform, scaled to about length 1.

    A photo's higher frequencies are weaker, so each is multiplied by its frequency.
    """
    whitened = cv2.dct(pixels).take(_KEPT_COEFFICIENTS) * _KEPT_FREQUENCIES
    # The offset is for a plain photo: a vector of zeros has no direction to search in.
    return whitened / (math.sqrt(whitened @ whitened) + 1e-6) + 1e-4


def _without_frame(pixels: np.ndarray) -> np.ndarray:
    """Returns the pixels without any border of the corner's shade on two opposite sides."""
    differs = np.abs(pixels - pixels[0, 0]) > _FRAME_TOLERANCE
    height, width = pixels.shape
    rows = _inside_frame(differs.sum(axis=1) > _PICTURE_LINE_SHARE * width)
    columns = _inside_frame(differs.sum(axis=0) > _PICTURE_LINE_SHARE * height)
    return pixels[rows, columns]


def _inside_frame(is_picture_line: np.ndarray) -> slice:
    """Returns the rows or columns between a frame's two sides, or all if there is no frame.

    `is_picture_line` marks those that differ from the frame's shade. It counts as a frame only if
    it is on both sides, and leaves more than a third of the lines as picture.
    """
    count = len(is_picture_line)
    (lines,) = is_picture_line.nonzero()
    if len(lines) > count / 3 and lines[0] > 0 and lines[-1] < count - 1:
        return slice(lines[0], lines[-1] + 1)
    return slice(None)
