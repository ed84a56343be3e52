"""Encodes a photo that a table holds in a cell, so that it is then read as any file is."""

import io
from typing import Any

import numpy as np
from PIL import Image

from tf_records.errors import InputError
from tf_records.photos.bit_depth import eight_bit_levels

_CHANNEL_COUNTS = (1, 3, 4)
# The Pillow modes that PNG holds, and those that need TIFF. Any other is converted to RGB.
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_TIFF_MODES = ("I", "F", "I;16B")
# Floats are taken to be normalised, as for a network, if their minimum is below the first of these
# and their maximum below the second.
_NORMALISED_MINIMUM = -0.25
_NORMALISED_MAXIMUM = 16


def encode_upload(content: Any, where: str) -> bytes:
    """Returns the bytes of an image file, given such bytes, a PIL image or an array of pixels.

    Bytes are returned as they are. The others are saved as PNG or TIFF, which compress without
    loss. `where` locates the cell, for the error if an array is no photo.
    """
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    image = content if isinstance(content, Image.Image) else _to_image(np.asarray(content), where)
    file = io.BytesIO()
    if image.mode in _TIFF_MODES:
        image.save(file, "TIFF")
        return file.getvalue()
    exif = image.getexif()
    colour_profile = image.info.get("icc_profile")
    if image.mode not in _PNG_MODES:
        image = image.convert("RGB")
        colour_profile = None
    image.save(file, "PNG", compress_level=1, exif=exif, icc_profile=colour_profile)
    return file.getvalue()


def _to_image(pixels: np.ndarray, where: str) -> Image.Image:
    """Makes an 8-bit image of an array: [height, width], or that with channels last or first."""
    shape = pixels.shape
    if pixels.ndim == 3 and shape[2] not in _CHANNEL_COUNTS and shape[0] in _CHANNEL_COUNTS:
        pixels = pixels.transpose(1, 2, 0)  # PyTorch puts the channels first.
    has_channels = pixels.ndim == 3 and pixels.shape[2] in _CHANNEL_COUNTS
    if not pixels.size or not (pixels.ndim == 2 or has_channels):
        raise InputError(
            f"{where}: a photo's array has the shape {list(shape)}, and not [height, width, 3]."
        )
    is_float = pixels.dtype.kind == "f"
    if is_float and pixels.min() < _NORMALISED_MINIMUM and pixels.max() < _NORMALISED_MAXIMUM:
        raise InputError(f"{where}: a photo's pixels were normalised; give them from 0 to 255.")
    levels = eight_bit_levels(pixels)
    if has_channels and levels.shape[2] == 1:
        levels = levels[..., 0]
    return Image.fromarray(levels)
