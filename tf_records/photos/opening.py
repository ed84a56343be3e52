"""Opens a photo with Pillow, and reads what its header says."""

import warnings
from typing import IO

import pillow_heif
from PIL import Image

from tf_records.limits import MAX_PHOTO_PIXELS
from tf_records.photos.orientation import ORIENTATION_TAG, TURNS, UPRIGHT, read_orientation

pillow_heif.register_heif_opener()
# Pillow's own limit would refuse a 200-megapixel phone photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PHOTO_PIXELS)

# AVIF goes before HEIF, whose reader would claim some AVIF files and then fail on them.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP")
TURNED_BY_THEIR_DECODER = ("HEIF", "TIFF")


def open_photo(file: IO[bytes]) -> Image.Image:
    return Image.open(file, formats=_FORMATS)


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. Where the graph decodes too, XMP's is ignored."""
    if image.format == "TIFF":
        value = image.getexif().get(ORIENTATION_TAG)  # Loading removes it.
    elif image.format == "HEIF":
        value = image.info.get("original_orientation")
    else:
        value = read_orientation(image.info.get("exif", b""))
    return value if value in TURNS else UPRIGHT


def drawable_sizes(path: str) -> list[tuple[int, int]]:
    """The upright width and height, then the file's own if it lies sideways; none if unreadable."""
    try:
        with warnings.catch_warnings(action="ignore"), open(path, "rb") as file:
            image = open_photo(file)
            is_sideways = TURNS[orientation_of(image)].swap_axes
    except Exception:  # Preparing the photo will say what is wrong with it.
        return []
    if not is_sideways:
        return [image.size]
    swapped = (image.height, image.width)
    is_upright = image.format in TURNED_BY_THEIR_DECODER
    return [image.size, swapped] if is_upright else [swapped, image.size]
