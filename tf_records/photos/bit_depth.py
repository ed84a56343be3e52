"""Brings deep pixels down to 8 bits. Cameras keep 10, 12 or 14 bits in 16, and seldom say so.

The depth is the smallest that holds the bulk of a photo, and what is brighter becomes white. Going
by the maximum, one glint or mark would make a whole photo four times darker than its neighbours.
`formats.py` takes the same steps for a PNG inside a graph.
"""

import numpy as np

DEPTHS = (8, 10, 12, 14, 16)
ONE_OUTLIER_IN = 20
"""So few of the samples that are not black may lie beyond the depth."""
SAMPLED_SIDE = 1024
"""The depth is judged on at most so many rows and columns."""
WIDENING = 257
"""What 8-bit levels are multiplied by to fill 16 bits."""

_BULK = (100 / ONE_OUTLIER_IN, 100 - 100 / ONE_OUTLIER_IN)
_BULK_LEVELS = (32, 223)


def eight_bit_levels(pixels: np.ndarray, stated_bits: int = 0) -> np.ndarray:
    """Returns [height, width] or [height, width, channels] of any number type as uint8.

    A fourth channel is opacity, which has a depth of its own.
    """
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == bool:
        return pixels.astype(np.uint8) * 255
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        colours = eight_bit_levels(pixels[..., :3], stated_bits)
        return np.dstack([colours, eight_bit_levels(pixels[..., 3])])
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        shift = bit_depth(pixels, stated_bits) - 8
        return np.minimum(pixels >> shift, 255).astype(np.uint8)
    return _from_any_range(np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0))


def bit_depth(levels: np.ndarray, stated_bits: int = 0) -> int:
    """Returns how many of the 16 bits are in use. `stated_bits` is what the file says, or 0."""
    sample = _sampled(levels)
    allowed = np.count_nonzero(sample) // ONE_OUTLIER_IN
    if 8 <= stated_bits < 16:
        # A PNG should spread its significant bits over all 16, but not every camera does.
        return stated_bits if np.count_nonzero(sample >> stated_bits) <= allowed else 16
    if np.count_nonzero(sample % WIDENING) <= allowed:
        return 16
    return next((bits for bits in DEPTHS[:-1] if np.count_nonzero(sample >> bits) <= allowed), 16)


def _sampled(levels: np.ndarray) -> np.ndarray:
    step = (max(levels.shape[:2]) - 1) // SAMPLED_SIDE + 1
    return levels[::step, ::step]


def _from_any_range(levels: np.ndarray) -> np.ndarray:
    """Floats and 32-bit numbers have no agreed white, but most are on one of the usual scales."""
    sample = _sampled(levels)
    low, high = np.percentile(sample[sample != 0] if sample.any() else sample, _BULK)
    if low >= 0 and 1 / 255 < high <= 1:
        scaled = levels * 255
    elif low >= 0 and high < 2**16 and (sample % 1 == 0).all():
        return eight_bit_levels(levels.clip(0, 2**16 - 1).astype(np.uint16))
    elif low >= 0 and 64 <= high <= 255:
        scaled = levels
    else:
        # Measurements, such as temperatures. The levels beyond the bulk are left for marks.
        darkest, brightest = _BULK_LEVELS
        spread = high - low or np.abs(levels - low).max() or 1
        scaled = darkest + (levels - low) / spread * (brightest - darkest)
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)
