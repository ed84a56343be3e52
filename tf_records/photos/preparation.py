"""Turns a user's photo into the upright, bounded JPEG or PNG that records store.

`decoding.py` takes the same steps inside a graph, and tests hold the two to the same pixels.
"""

import io
import math
import os
import re
import warnings
from dataclasses import dataclass

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.Image import Transpose

from tf_records.bag import Box, Photo
from tf_records.limits import MAX_PHOTO_BYTES, MAX_PHOTO_PIXELS, MEGABYTE
from tf_records.photos.colours import to_rgb
from tf_records.photos.fetched_photos import UnfetchedPhoto
from tf_records.photos.metadata import without_metadata
from tf_records.photos.opening import (
    JPEG_FORMATS,
    TURNED_BY_THEIR_DECODER,
    open_photo,
    orientation_of,
)
from tf_records.photos.orientation import TURNS, UPRIGHT, Turn, with_upright_annotations
from tf_records.photos.unsupported_formats import name_unsupported_format

JPEG_QUALITY = 95
"""The quality at which a reduced photo is stored."""
MAX_JPEG_HALVINGS = 3
"""A JPEG decoder can scale by 1/2, 1/4 or 1/8 while it decodes."""

_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_JPEG_START_OF_SCAN = b"\xff\xda"
_JPEG_END = b"\xff\xd9"
_MARKER_THAT_ENDS_A_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7]")
# A file that is larger than these allow holds much besides pixels, and is not stored as it is.
_MOST_BYTES_A_PIXEL = 4
_MOST_METADATA_BYTES = MEGABYTE // 16
_TOO_MANY_PIXELS = f"too many pixels (over {MAX_PHOTO_PIXELS // 10**6} megapixels)"


class RejectedPhoto(Exception):
    """Says that a photo can't be used. The message is a short reason, for the rejections file."""


@dataclass(frozen=True, slots=True)
class PreparedPhoto:
    """Holds a photo as records store it. Everything is in the upright frame."""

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
    file = _read_file(photo.content)
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow warns of damaged metadata.
            return _prepare_file(photo, file, stored_size)
    except RejectedPhoto:
        raise
    except Exception as error:  # Decoders report damage with almost any type of exception.
        raise RejectedPhoto(_rejection_reason(error, file)) from error


def _read_file(content: str | bytes) -> bytes:
    """Returns the bytes of a photo that is given as a path or as bytes, or rejects it."""
    if isinstance(content, bytes):
        _check_length(len(content))
        return content
    if isinstance(content, UnfetchedPhoto):
        raise RejectedPhoto(content.reason)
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
    """Rejects a file of no bytes, or of too many."""
    if length == 0:
        raise RejectedPhoto("empty file")
    if length > MAX_PHOTO_BYTES:
        raise RejectedPhoto(f"too many bytes (over {MAX_PHOTO_BYTES // MEGABYTE} MB)")


def _rejection_reason(error: Exception, file: bytes) -> str:
    """Puts a decoder's error in a few words for the user."""
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_MANY_PIXELS
    if isinstance(error, UnidentifiedImageError):
        # The AVIF reader reports a damaged or truncated file as one of an unknown format.
        return "unreadable (AVIF)" if file[4:11] == b"ftypavi" else "not a photo"
    if isinstance(error, MemoryError):
        return "too large for this machine's memory"
    # The WebP decoder does not say why it failed, but the file states its length after 8 bytes.
    is_short_webp = file[:4] == b"RIFF" and len(file) < 8 + int.from_bytes(file[4:8], "little")
    if is_short_webp or re.search("truncated|end of file", str(error), re.IGNORECASE):
        return "truncated"
    return "unreadable"


def _prepare_file(photo: Photo, file: bytes, stored_size: int) -> PreparedPhoto:
    """Decodes, reduces and turns a photo, and chooses the form in which it is stored.

    A reduced photo becomes a JPEG. Any other keeps its pixels exactly: as its original file
    without the metadata, if nothing changed and that is safe, and otherwise as a PNG.
    """
    image = _open_and_check(file)
    needs_reducing = max(image.size) >= 2 * stored_size
    orientation = orientation_of(image)
    keeps_pixels = not needs_reducing and orientation == UPRIGHT
    if keeps_pixels and image.format == "JPEG" and _can_store_original(image, file):
        width, height = image.size
        # The smallest draft reads every byte, and so finds any damage, in less time.
        image.draft(None, (1, 1))
        image.load()
        return PreparedPhoto(without_metadata(file), width, height, photo.boxes, photo.proposals)

    if image.format in JPEG_FORMATS:
        _halve_while_decoding(image, stored_size)
    pixels = to_rgb(image, file)
    # `to_rgb` changed nothing, or only repeated grey three times, as a decoder would.
    has_same_colours = pixels is image or image.mode == "L"
    pixels.load()
    while max(pixels.size) >= 2 * stored_size:
        pixels = pixels.reduce(2)
    if image.format not in TURNED_BY_THEIR_DECODER:
        pixels = _turn_upright(pixels, TURNS[orientation])

    if needs_reducing:
        encoded = _encode(pixels, "JPEG", quality=JPEG_QUALITY, subsampling="4:4:4")
    elif keeps_pixels and has_same_colours and _can_store_original(image, file):
        encoded = without_metadata(file)
    else:
        encoded = _encode(pixels, "PNG", compress_level=1)
    upright = with_upright_annotations(photo, TURNS[orientation], pixels.size)
    return PreparedPhoto(encoded, pixels.width, pixels.height, upright.boxes, upright.proposals)


def _open_and_check(file: bytes) -> Image.Image:
    """Opens a photo, unless it is in an unsupported format, too large, or a damaged PNG."""
    if format_name := name_unsupported_format(file):
        raise RejectedPhoto(f"not a photo in a supported format ({format_name})")
    image = open_photo(io.BytesIO(file))
    if image.width * image.height > MAX_PHOTO_PIXELS:
        raise RejectedPhoto(_TOO_MANY_PIXELS)
    if image.format == "PNG":
        # Pillow decodes a PNG with a wrong checksum or no end, and TensorFlow does not.
        Image.open(io.BytesIO(file), formats=["PNG"]).verify()
        image.load()  # A PNG may keep its EXIF after the pixels.
    return image


def _halve_while_decoding(image: Image.Image, stored_size: int) -> None:
    """Has the JPEG decoder do the first halvings, which is many times faster."""
    scale = 1
    for _ in range(MAX_JPEG_HALVINGS):
        is_too_long = math.ceil(max(image.size) / scale) >= 2 * stored_size
        # Pillow never scales by more than the shortest side.
        if is_too_long and min(image.size) >= 2 * scale:
            scale *= 2
    image.draft(None, (image.width // scale, image.height // scale))


def _turn_upright(pixels: Image.Image, turn: Turn) -> Image.Image:
    """Returns the photo after the steps of `turn`."""
    if turn.swap_axes:
        pixels = pixels.transpose(Transpose.TRANSPOSE)
    if turn.flip_rows:
        pixels = pixels.transpose(Transpose.FLIP_TOP_BOTTOM)
    if turn.flip_columns:
        pixels = pixels.transpose(Transpose.FLIP_LEFT_RIGHT)
    return pixels


def _can_store_original(image: Image.Image, file: bytes) -> bool:
    """Whether TensorFlow reads the file as Pillow does, and it is mostly pixels."""
    return (
        _ends_cleanly(image.format, file)
        and image.mode in ("RGB", "L")
        and not image.has_transparency_data
        and len(file) <= _MOST_BYTES_A_PIXEL * image.width * image.height + _MOST_METADATA_BYTES
    )


def _ends_cleanly(file_format: str | None, file: bytes) -> bool:
    """Whether the file is a JPEG or a PNG with a sound ending.

    Pillow forgives a damaged ending, on which TensorFlow would fail during training.
    """
    if file_format == "JPEG":
        last_scan = file[file.rfind(_JPEG_START_OF_SCAN) :]
        # After the last scan's start, the only marker must be the one that ends the file.
        return _MARKER_THAT_ENDS_A_SCAN.findall(last_scan) == [_JPEG_START_OF_SCAN, _JPEG_END]
    return file_format == "PNG" and file.endswith(_PNG_END)


def _encode(pixels: Image.Image, file_format: str, **options: int | str) -> bytes:
    """Returns a file of the pixels alone. Pillow would copy comments and colour profiles."""
    pixels.info = {}
    file = io.BytesIO()
    pixels.save(file, file_format, **options)
    return file.getvalue()
