"""Opens a photo with Pillow, and reads what its header says."""

import warnings
from typing import IO

import pillow_heif
from PIL import Image

from tf_records.limits import MAX_PHOTO_PIXELS
from tf_records.photos.orientation import ORIENTATION_TAG, TURNS, UPRIGHT, read_orientation

pillow_heif.register_heif_opener()
# Pillow's limit would refuse a 200-megapixel phone photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PHOTO_PIXELS)

# AVIF goes before HEIF, whose reader would claim some AVIF files and then fail on them.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP")
JPEG_FORMATS = ("JPEG", "MPO")
"""Pillow calls a JPEG that holds several pictures MPO."""
TURNED_BY_THEIR_DECODER = ("HEIF", "TIFF")
"""The formats that Pillow gives upright already."""


def open_photo(file: IO[bytes]) -> Image.Image:
    """Reads the header of a photo in a supported format. Its pixels are decoded when needed."""
    return Image.open(file, formats=_FORMATS)


def orientation_of(image: Image.Image) -> int:
    """Returns the EXIF orientation, 1 to 8. Call it before the pixels of a TIFF are loaded.

    In a JPEG, PNG or WebP it ignores an orientation in XMP metadata, because a SavedModel's graph
    does too, and the two must agree.
    """
    if image.format == "TIFF":
        value = image.getexif().get(ORIENTATION_TAG)
    elif image.format == "HEIF":
        value = image.info.get("original_orientation")
    else:
        value = read_orientation(image.info.get("exif", b""))
    return value if value in TURNS else UPRIGHT


def drawable_sizes(path: str) -> list[tuple[int, int]]:
    """Returns each (width, height) at which a program may have shown the photo to an annotator.

    The upright size is first. If the file's pixels lie sideways, their size follows. An unreadable
    file has none.
    """
    try:
        with warnings.catch_warnings(action="ignore"), open(path, "rb") as file:
            image = open_photo(file)
            is_sideways = TURNS[orientation_of(image)].swap_axes
    except Exception:  # Preparing the photo will say what is wrong with it.
        return []
    if not is_sideways:
        return [image.size]
    swapped_size = (image.height, image.width)
    if image.format in TURNED_BY_THEIR_DECODER:
        return [image.size, swapped_size]
    return [swapped_size, image.size]
