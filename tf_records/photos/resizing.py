"""Resizes photos in NumPy, to the very pixels that TensorFlow gives.

A SavedModel resizes in its graph, and so does the tf.data pipeline that fine-tuning learns from.
Pillow has the same filter, but adds in float64 and columns first. That rounds a few pixels the
other way, which in a small photo moves an answer. So the steps here are those of TensorFlow's
kernels, in their order and in float32.

NumPy is quick only on long rows. So a photo is held as a matrix [height, width * 3], and its width
is changed by changing the rows of its transpose.
"""

from functools import lru_cache

import numpy as np

_HALF = np.float32(0.5)


def resize_to_square(pixels: np.ndarray, side: int) -> np.ndarray:
    """Squashes uint8 [height, width, 3] to uint8 [side, side, 3], as `decoding.resize_photo`."""
    if max(pixels.shape[:2]) > side:
        resized = resize_with_antialiasing(pixels, side, side).reshape(side, -1)
    else:
        widened = _interpolate_rows(_columns(pixels.reshape(len(pixels), -1)), side)
        resized = _interpolate_rows(_rows(widened), side)
    return np.rint(resized, out=resized).astype(np.uint8, order="C").reshape(side, side, 3)


def resize_with_antialiasing(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Returns float32 [height, width, 3], as `tf.image.resize(..., antialias=True)` does."""
    right_height = _filter_rows(pixels.reshape(len(pixels), -1), height)
    return _rows(_filter_rows(_columns(right_height), width)).reshape(height, width, 3)


def _columns(rows: np.ndarray) -> np.ndarray:
    """Turns [height, width * 3] into [width, 3 * height]."""
    return np.ascontiguousarray(rows.T).reshape(-1, 3 * len(rows))


def _rows(columns: np.ndarray) -> np.ndarray:
    """Turns [width, 3 * height] back into [height, width * 3], without a copy."""
    return columns.reshape(3 * len(columns), -1).T


def _filter_rows(rows: np.ndarray, new_height: int) -> np.ndarray:
    """Makes each new row a weighted mean of the old rows near it."""
    rows = rows.astype(np.float32, copy=False)
    sources, weights = _triangle_taps(len(rows), new_height)
    resized = rows[sources[0]]
    resized *= weights[0, :, None]
    weighted = np.empty_like(resized)
    for tap in range(1, len(sources)):
        # In its default mode, `take` would copy twice.
        rows.take(sources[tap], axis=0, out=weighted, mode="clip")
        weighted *= weights[tap, :, None]
        resized += weighted
    return resized


@lru_cache(maxsize=1024)
def _triangle_taps(height: int, new_height: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the old rows that each new row is made of, and their weights, as [taps, new rows].

    The weights form a triangle, which widens to cover all the rows that a new one replaces.
    """
    step = 1 / (np.float32(new_height) / np.float32(height))
    radius = max(step, np.float32(1))
    centres = (np.arange(new_height, dtype=np.float32) + _HALF) * step
    first_rows = np.clip(np.ceil(centres - radius - _HALF), 0, height - 1)
    last_rows = np.clip(np.floor(centres + radius - _HALF), 0, height - 1)

    # A tap past a new row's last source has no weight.
    tap_count = int((last_rows - first_rows).max()) + 1
    sources = first_rows + np.arange(tap_count, dtype=np.float32)[:, None]
    weights = np.maximum(1 - np.abs((sources + _HALF - centres) * (1 / radius)), 0)
    weights[sources > last_rows] = 0
    # Unlike `sum`, `cumsum` always adds one after another.
    weights *= 1 / weights.cumsum(axis=0)[-1]
    return np.minimum(sources, last_rows).astype(int), weights


def _interpolate_rows(rows: np.ndarray, new_height: int) -> np.ndarray:
    """Makes each new row a linear blend of the two old rows around it."""
    rows = np.ascontiguousarray(rows, np.float32)
    step = np.float32(len(rows)) / np.float32(new_height)
    positions = (np.arange(new_height, dtype=np.float32) + _HALF) * step - _HALF
    above = rows[np.maximum(np.floor(positions), 0).astype(int)]
    blend = rows[np.minimum(np.ceil(positions), len(rows) - 1).astype(int)]
    # This is `above + (below - above) * fraction`, without its temporary arrays.
    blend -= above
    blend *= (positions - np.floor(positions))[:, None]
    blend += above
    return blend
