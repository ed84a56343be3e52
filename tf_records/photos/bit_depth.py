"""Brings deep pixels down to 8 bits. Cameras keep 10, 12 or 14 bits in 16, and seldom say so.

The depth is the smallest that holds the bulk of a photo: all but one in twenty of its values that
are not black. What is brighter becomes white. If the depth went by the maximum, one glint could
make a whole photo four times darker than the others. `graph_formats.py` takes the same steps for a
PNG inside a graph.
"""

import numpy as np

SHALLOWER_DEPTHS = (8, 10, 12, 14)
"""The numbers of bits, short of all 16, that a photo may use."""
ONE_OUTLIER_IN = 20
"""One in so many of the samples that are not black may lie beyond the depth."""
SAMPLED_SIDE = 1024
"""The depth is judged on at most so many rows and columns."""
WIDENING = 257
"""What 8-bit levels are multiplied by to fill 16 bits."""
PNG_BITS_OFFSET = 24
"""Where a PNG's header has the bits of a sample."""
PNG_SIGNIFICANT_BITS_CHUNK = b"sBIT"

_BULK_PERCENTILES = (100 / ONE_OUTLIER_IN, 100 - 100 / ONE_OUTLIER_IN)
_BULK_LEVELS = (32, 223)
# Floats whose bulk stays darker than this are not taken to be on a scale of 0 to 255.
_DARKEST_BULK = 64


def eight_bit_levels(pixels: np.ndarray, stated_bits: int = 0) -> np.ndarray:
    """Returns [height, width] or [height, width, channels] of any number type as uint8.

    `stated_bits` is how many bits the file says that it uses, or 0. A fourth channel is opacity,
    whose depth is found separately.
    """
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == bool:
        return pixels.astype(np.uint8) * 255
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        colours = eight_bit_levels(pixels[..., :3], stated_bits)
        return np.dstack([colours, eight_bit_levels(pixels[..., 3])])
    is_uint16 = pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2  # In either byte order.
    if is_uint16:
        shift = bit_depth(pixels, stated_bits) - 8
        return np.minimum(pixels >> shift, 255).astype(np.uint8)
    return _scale_unknown_range(np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0))


def bit_depth(levels: np.ndarray, stated_bits: int = 0) -> int:
    """Returns how many of the 16 bits are in use. `stated_bits` is what the file says, or 0."""
    sample = _sample(levels)
    allowed_outliers = np.count_nonzero(sample) // ONE_OUTLIER_IN

    def holds_the_bulk(bits: int) -> bool:
        return bool(np.count_nonzero(sample >> bits) <= allowed_outliers)

    if 8 <= stated_bits < 16:
        # A PNG should spread its significant bits over all 16, but not every camera does.
        return stated_bits if holds_the_bulk(stated_bits) else 16
    # 8-bit levels that were stretched to 16 bits are multiples of 257, and use all 16 however dark
    # the photo is.
    was_widened_from_8_bits = np.count_nonzero(sample % WIDENING) <= allowed_outliers
    if was_widened_from_8_bits:
        return 16
    return next(filter(holds_the_bulk, SHALLOWER_DEPTHS), 16)


def _sample(levels: np.ndarray) -> np.ndarray:
    """Returns evenly spaced rows and columns, at most `SAMPLED_SIDE` of each."""
    step = (max(levels.shape[:2]) - 1) // SAMPLED_SIDE + 1
    return levels[::step, ::step]


def _scale_unknown_range(levels: np.ndarray) -> np.ndarray:
    """Returns float32 levels as uint8, by guessing their scale from the bulk that is not black.

    Floats and 32-bit numbers have no agreed white, but most run to 1, to 255, or are 16-bit levels.
    """
    sample = _sample(levels)
    not_black = sample[sample != 0] if sample.any() else sample
    low, high = np.percentile(not_black, _BULK_PERCENTILES)
    if low >= 0 and 1 / 255 < high <= 1:
        scaled = levels * 255
    elif low >= 0 and high < 2**16 and (sample % 1 == 0).all():
        return eight_bit_levels(levels.clip(0, 2**16 - 1).astype(np.uint16))
    elif low >= 0 and _DARKEST_BULK <= high <= 255:
        scaled = levels
    else:
        # Measurements, such as temperatures. The bulk gets the middle levels, so that a spot that
        # is far hotter or colder still stands out.
        darkest, brightest = _BULK_LEVELS
        spread = high - low
        if spread == 0:
            spread = np.abs(levels - low).max() or 1
        scaled = darkest + (levels - low) / spread * (brightest - darkest)
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)
