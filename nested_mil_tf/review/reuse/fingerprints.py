"""A photo's fingerprints: short vectors that stay close when the photo is edited.

Each photo is looked up by two, since each survives edits that the other does not:

- its content, from the model's backbone or, without a model, from its colours. That outlives a
  crop, but among look-alikes a frame or a filter moves it more than the subject does;
- its outline, a perceptual hash of light and shade. That ignores frames and filters, and is lost
  by a crop.
"""

import io
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from tf_records.bag import Bag, Photo

FINGERPRINT_WIDTH = 128

_COLOUR_IMAGE_SIDE = 96
# A histogram bin's size in brightness, and in the two colour differences, which vary far less.
_COLOUR_BIN_SIZES = np.array([32, 6, 6])
_COLOUR_BIN_COUNTS = 256 // _COLOUR_BIN_SIZES + 1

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
# Mirroring a photo negates the coefficients of odd horizontal frequency.
_MIRROR_SIGNS = np.where(_COLUMNS[_KEPT_COEFFICIENTS] % 2, -1, 1).astype(np.float32)


class PhotoDescriptors(NamedTuple):
    """What is known of each of a bag's photos, in the bag's order."""

    fingerprints: np.ndarray
    """[photos, FINGERPRINT_WIDTH], of their content. An unusable photo has zeros."""
    ood_scores: np.ndarray
    """[photos]: their out-of-distribution scores."""


def photo_bytes(photo: Photo) -> bytes:
    """Returns the encoded content of a photo that has been prepared."""
    assert isinstance(photo.content, bytes)
    return photo.content


def describe_by_colours(bag: Bag) -> PhotoDescriptors:
    """Describes a prepared bag's photos without a model, so none of them counts as unfamiliar."""
    fingerprints = [colour_fingerprint(photo_bytes(photo)) for photo in bag.photos]
    return PhotoDescriptors(np.array(fingerprints), np.zeros(len(fingerprints)))


def colour_fingerprint(photo: bytes) -> np.ndarray:
    """Returns [FINGERPRINT_WIDTH]: a random projection of the photo's log colour histogram."""
    size = (_COLOUR_IMAGE_SIDE, _COLOUR_IMAGE_SIDE)
    image = Image.open(io.BytesIO(photo))
    image.draft("RGB", size)
    pixels = cv2.cvtColor(np.asarray(image.convert("RGB").resize(size)), cv2.COLOR_RGB2YCrCb)
    bin_by_channel = pixels.reshape(-1, 3) // _COLOUR_BIN_SIZES
    bins = np.ravel_multi_index(tuple(bin_by_channel.T), _COLOUR_BIN_COUNTS)
    used_bins, counts = np.unique(bins, return_counts=True)
    return np.log1p(counts, dtype=np.float32) @ _colour_projection()[used_bins]


@cache
def _colour_projection() -> np.ndarray:
    """Returns [bins, FINGERPRINT_WIDTH] random signs, which stored fingerprints depend on.

    NumPy promises never to change what `RandomState` draws.
    """
    signs = np.array([-0.01, 0.01], np.float32)
    return np.random.RandomState(0).choice(signs, (_COLOUR_BIN_COUNTS.prod(), FINGERPRINT_WIDTH))


def outline_fingerprints(grey: np.ndarray) -> np.ndarray:
    """Returns [4, FINGERPRINT_WIDTH]: a grey photo's outline after 0 to 3 left quarter turns."""
    scale = 1 / max(min(grey.shape) // _FRAME_SEARCH_SIDE, 1)
    reduced = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    pixels = _without_frame(reduced.astype(np.float32))
    height, width = pixels.shape
    top = round(_MARGIN * height)
    left = round(_MARGIN * width)
    middle = pixels[top : height - top, left : width - left]
    square = cv2.resize(middle, (_DCT_SIDE, _DCT_SIDE), interpolation=cv2.INTER_AREA)
    return np.stack([_perceptual_hash(np.rot90(square, turns)) for turns in range(4)])


def mirrored_outline(outline: np.ndarray) -> np.ndarray:
    """Returns the outline that the photo would have if it were mirrored left to right."""
    return outline * _MIRROR_SIGNS


def _perceptual_hash(pixels: np.ndarray) -> np.ndarray:
    """Returns the low frequencies of the cosine transform, scaled to about length 1.

    A photo's higher frequencies are weaker, so each is multiplied by its frequency.
    """
    coefficients = cv2.dct(np.ascontiguousarray(pixels)).ravel()
    whitened = coefficients[_KEPT_COEFFICIENTS] * _FREQUENCIES[_KEPT_COEFFICIENTS]
    # The offset is for a plain photo: a vector of zeros has no direction to search in.
    return (whitened / (np.linalg.norm(whitened) + 1e-6) + 1e-4).astype(np.float32)


def _without_frame(pixels: np.ndarray) -> np.ndarray:
    """Returns the pixels without any border of the corner's shade on two opposite sides."""
    differs = np.abs(pixels - pixels[0, 0]) > _FRAME_TOLERANCE
    rows = _inside_frame(differs.mean(axis=1) > _PICTURE_LINE_SHARE)
    columns = _inside_frame(differs.mean(axis=0) > _PICTURE_LINE_SHARE)
    return pixels[rows, columns]


def _inside_frame(is_picture_line: np.ndarray) -> slice:
    """Returns the rows or columns between a frame's two sides, or all if there is no frame.

    `is_picture_line` marks those that differ from the frame's shade. It counts as a frame only if
    it is on both sides, and leaves more than a third of the lines as picture.
    """
    count = len(is_picture_line)
    lines = np.flatnonzero(is_picture_line)
    if len(lines) > count / 3 and lines[0] > 0 and lines[-1] < count - 1:
        return slice(lines[0], lines[-1] + 1)
    return slice(None)
