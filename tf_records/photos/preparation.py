"""Turns a user's photo into the upright, bounded JPEG or PNG that records store.

`decoding.py` takes the same steps inside a graph, and tests hold the two to the same pixels.
"""

import io
import itertools
import os
import re
import warnings
from dataclasses import dataclass

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.Image import Transpose

from tf_records.bag import Box, Photo
from tf_records.limits import MAX_PHOTO_BYTES, MAX_PHOTO_PIXELS, MEGABYTE
from tf_records.photos.annotations import with_upright_annotations
from tf_records.photos.colours import to_rgb
from tf_records.photos.opening import TURNED_BY_THEIR_DECODER, open_photo, orientation_of
from tf_records.photos.orientation import TURNS, UPRIGHT, Turn
from tf_records.photos.other_formats import other_format
from tf_records.photos.stored_form import JPEG_QUALITY, MAX_JPEG_HALVINGS

_JPEG_FORMATS = ("JPEG", "MPO")
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"
_MARKER_THAT_ENDS_A_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7]")
_TOO_MANY_PIXELS = f"too many pixels (over {MAX_PHOTO_PIXELS // 10**6} megapixels)"


class RejectedPhoto(Exception):
    """A photo that can't be used. The message is a short reason, for the rejections file."""


@dataclass(frozen=True, slots=True)
class PreparedPhoto:
    """A photo as records store it. Everything is in the upright frame."""

    encoded: bytes
    width: int
    height: int
    boxes: tuple[Box, ...] | None
    proposals: np.ndarray | None


def prepare_photo(photo: Photo, stored_size: int) -> PreparedPhoto:
    """Halves the photo until its longest side is under twice `stored_size`, and turns it upright.

    Raises:
        RejectedPhoto: the file is missing, damaged, too large or not a photo.
    """
    if stored_size < 1:
        raise ValueError(f"stored_size must be at least 1, not {stored_size}.")
    original = _read(photo.content)
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow warns of damaged metadata.
            return _prepare(photo, original, stored_size)
    except RejectedPhoto:
        raise
    except Exception as error:  # Decoders report damage with almost any type of exception.
        raise RejectedPhoto(_reason(error, original)) from error


def _read(content: str | bytes) -> bytes:
    if isinstance(content, bytes):
        _check_length(len(content))
        return content
    if not content:
        raise RejectedPhoto("blank path")
    if not os.path.isfile(content):
        raise RejectedPhoto("not a file" if os.path.exists(content) else "missing file")
    try:
        _check_length(os.path.getsize(content))
        with open(content, "rb") as file:
            return file.read()
    except OSError as error:
        raise RejectedPhoto(f"unreadable ({error.strerror})") from error


def _check_length(length: int) -> None:
    if length == 0:
        raise RejectedPhoto("empty file")
    if length > MAX_PHOTO_BYTES:
        raise RejectedPhoto(f"too many bytes (over {MAX_PHOTO_BYTES // MEGABYTE} MB)")


def _reason(error: Exception, original: bytes) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_MANY_PIXELS
    if isinstance(error, UnidentifiedImageError):
        # The AVIF reader disowns a file that ends early, as it does any other damaged one.
        return "unreadable (AVIF)" if original[4:11] == b"ftypavi" else "not a photo"
    if isinstance(error, MemoryError):
        return "too large for this machine's memory"
    # The WebP decoder does not say why it failed, but the file states its own length.
    is_short = original[:4] == b"RIFF" and len(original) < 8 + int.from_bytes(
        original[4:8], "little"
    )
    says_so = re.search("truncated|end of file", str(error), re.IGNORECASE)
    return "truncated" if is_short or says_so else "unreadable"


def _prepare(photo: Photo, original: bytes, stored_size: int) -> PreparedPhoto:
    if name := other_format(original):
        raise RejectedPhoto(f"not a photo in a supported format ({name})")
    image = open_photo(io.BytesIO(original))
    if image.width * image.height > MAX_PHOTO_PIXELS:
        raise RejectedPhoto(_TOO_MANY_PIXELS)
    if image.format == "PNG":
        # Pillow decodes a PNG with a wrong checksum or no end, and TensorFlow does not.
        Image.open(io.BytesIO(original), formats=["PNG"]).verify()
        image.load()  # A PNG may keep its EXIF after the pixels.
    reduced = max(image.size) >= 2 * stored_size
    if image.format in _JPEG_FORMATS:
        _halve_while_decoding(image, stored_size)
    orientation = orientation_of(image)

    pixels = to_rgb(image, original)
    is_as_decoded = pixels is image or image.mode == "L"
    pixels.load()
    while max(pixels.size) >= 2 * stored_size:
        pixels = pixels.reduce(2)
    if image.format not in TURNED_BY_THEIR_DECODER:
        pixels = _turn_upright(pixels, TURNS[orientation])

    if reduced:
        encoded = _encode(pixels, "JPEG", quality=JPEG_QUALITY, subsampling="4:4:4")
    elif orientation == UPRIGHT and is_as_decoded and _is_plain(image, original):
        encoded = original
    else:
        encoded = _encode(pixels, "PNG", compress_level=1)
    upright = with_upright_annotations(photo, TURNS[orientation], pixels.size)
    return PreparedPhoto(encoded, *pixels.size, upright.boxes, upright.proposals)


def _halve_while_decoding(image: Image.Image, stored_size: int) -> None:
    """Has the JPEG decoder do the first halvings, which is many times faster."""
    scale = 1
    for _ in range(MAX_JPEG_HALVINGS):
        # Pillow never scales by more than the shortest side.
        if -(-max(image.size) // scale) >= 2 * stored_size and min(image.size) >= 2 * scale:
            scale *= 2
    image.draft(None, (image.width // scale, image.height // scale))


def _turn_upright(pixels: Image.Image, turn: Turn) -> Image.Image:
    steps = (Transpose.TRANSPOSE, Transpose.FLIP_TOP_BOTTOM, Transpose.FLIP_LEFT_RIGHT)
    for step in itertools.compress(steps, turn):
        pixels = pixels.transpose(step)
    return pixels


def _is_plain(image: Image.Image, original: bytes) -> bool:
    """Whether TensorFlow reads the original as Pillow does, and it is mostly pixels."""
    return (
        _ends_cleanly(image.format, original)
        and image.mode in ("RGB", "L")
        and not image.has_transparency_data
        and len(original) <= 4 * image.width * image.height + MEGABYTE // 16
    )


def _ends_cleanly(file_format: str | None, original: bytes) -> bool:
    """Pillow forgives a damaged ending, on which TensorFlow would fail during training."""
    if file_format == "JPEG":
        last_scan = original[original.rfind(_JPEG_SCAN) :]
        return _MARKER_THAT_ENDS_A_SCAN.findall(last_scan) == [_JPEG_SCAN, _JPEG_END]
    return file_format == "PNG" and original.endswith(_PNG_END)


def _encode(pixels: Image.Image, file_format: str, **options: int | str) -> bytes:
    pixels.info = {}  # Pillow would copy comments and colour profiles.
    file = io.BytesIO()
    pixels.save(file, file_format, **options)
    return file.getvalue()
