"""Resizes photos in NumPy, to the very pixels that TensorFlow gives.

A model learns from the pixels of the tf.data pipeline, and a SavedModel resizes in its graph too.
Pillow has the same filter, but adds in float64 and columns first. That rounds a few pixels the
other way, which in a small photo moves an answer. So the steps here are those of TensorFlow's
kernels, in their order and in float32.
"""

import numpy as np

_HALF = np.float32(0.5)


def resize_to_square(pixels: np.ndarray, side: int) -> np.ndarray:
    """Squashes uint8 [height, width, 3] to uint8 [side, side, 3], as `decoding.resize_photo`."""
    if max(pixels.shape[:2]) > side:
        resized = resize_with_antialiasing(pixels, side, side)
    else:
        widened = _transpose(_interpolate_rows(_transpose(pixels), side))
        resized = _interpolate_rows(widened, side)
    return resized.round().astype(np.uint8)


def resize_with_antialiasing(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Returns float32 [height, width, 3], as `tf.image.resize(..., antialias=True)` does."""
    right_height = _filter_rows(pixels, height)
    return _transpose(_filter_rows(_transpose(right_height), width))


def _transpose(pixels: np.ndarray) -> np.ndarray:
    """Swaps rows and columns. The result is a copy, since whole rows are quicker to gather."""
    return np.ascontiguousarray(pixels.swapaxes(0, 1))


def _filter_rows(pixels: np.ndarray, new_height: int) -> np.ndarray:
    """Makes each new row a mean of the old rows near it, weighted by a triangle.

    When the photo shrinks, the triangle widens to cover all the rows that a new one replaces.
    """
    height = len(pixels)
    step = 1 / (np.float32(new_height) / np.float32(height))
    radius = max(step, np.float32(1))
    centres = (np.arange(new_height, dtype=np.float32) + _HALF) * step
    first_rows = np.clip(np.ceil(centres - radius - _HALF), 0, height - 1)
    last_rows = np.clip(np.floor(centres + radius - _HALF), 0, height - 1)

    # Each is [taps, new rows]. A tap past a new row's last source has no weight.
    tap_count = int((last_rows - first_rows).max()) + 1
    sources = first_rows + np.arange(tap_count, dtype=np.float32)[:, None]
    weights = np.maximum(1 - np.abs((sources + _HALF - centres) * (1 / radius)), 0)
    weights[sources > last_rows] = 0
    # Unlike `sum`, `cumsum` always adds one after another.
    weights *= 1 / weights.cumsum(axis=0)[-1]

    resized = np.zeros((new_height, *pixels.shape[1:]), np.float32)
    for rows, row_weights in zip(np.minimum(sources, last_rows).astype(int), weights, strict=True):
        resized += row_weights[:, None, None] * pixels[rows]
    return resized


def _interpolate_rows(pixels: np.ndarray, new_height: int) -> np.ndarray:
    """Makes each new row a linear blend of the two old rows around it."""
    height = len(pixels)
    step = np.float32(height) / np.float32(new_height)
    positions = (np.arange(new_height, dtype=np.float32) + _HALF) * step - _HALF
    above = pixels[np.maximum(np.floor(positions), 0).astype(int)].astype(np.float32)
    below = pixels[np.minimum(np.ceil(positions), height - 1).astype(int)].astype(np.float32)
    fractions = positions - np.floor(positions)
    return above + (below - above) * fractions[:, None, None]
