"""Cells that hold photos themselves: bytes, PIL images, pixels and {"bytes", "path"} records."""

import io
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

from tf_records.errors import InputError
from tf_records.photos.bit_depth import eight_bit_levels
from tf_records.tables.cells import cell_text, tidied
from tf_records.tables.memory_table import Upload

_CHANNEL_COUNTS = (1, 3, 4)
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
# Fewer numbers than these in a list are boxes or labels, and so few bytes are an id.
_FEWEST_PIXELS, _FEWEST_FLAT_PIXELS, _MOST_BYTES_OF_AN_ID = 192, 1024, 16


class CellMaker:
    """Turns the values of one pass over a table into cells.

    Each photo joins `uploads`, and its key there stands in for it. It is encoded only if its column
    turns out to be one of photos.
    """

    def __init__(self, uploads: dict[str, Upload], bytes_may_be_paths: bool) -> None:
        """In a file, text may be kept as bytes. A program's bytes may be a stranger's upload."""
        self._uploads, self._bytes_may_be_paths = uploads, bytes_may_be_paths
        self._photo_count = 0

    def cell(self, value: Any) -> str:
        if isinstance(value, bytes) and not self._may_be_a_path(value):
            # It reads as its text in any column but one of photos.
            text = tidied(_text_in(value) or "")
            if text and not text.startswith("="):
                return self._stand_in(value, key=text)
        return cell_text(self._plain(value))

    def _may_be_a_path(self, value: object) -> bool:
        return self._bytes_may_be_paths or isinstance(value, np.bytes_)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, Upload):
            return self._stand_in(value.content, value.name)
        if isinstance(value, Image.Image):
            return self._stand_in(value)
        if isinstance(value, bytes | bytearray | memoryview):
            text = _text_in(bytes(value)) if self._may_be_a_path(value) or not value else None
            return self._stand_in(value) if text is None else text
        if isinstance(value, Mapping) and {"bytes"} <= value.keys() <= {"bytes", "path"}:
            content, path = value["bytes"], value.get("path")
            return self._stand_in(content, str(path or "")) if content else path
        if isinstance(value, np.generic):
            return _python_scalar(value)
        if hasattr(value, "__array__") or isinstance(value, list | tuple):
            return self._from_sequence(value)
        return value

    def _from_sequence(self, items: Any) -> Any:
        if (pixels := _as_pixels(items)) is not None:
            return list(map(self._stand_in, pixels)) if pixels.ndim == 4 else self._stand_in(pixels)
        if not isinstance(items, list | tuple):
            items = np.asarray(items)
            if not items.ndim:
                return self._plain(items[()])
        return list(map(self._plain, items))

    def _stand_in(self, content: Any, name: str = "", key: str = "") -> str:
        self._photo_count += 1
        key = key or f"<{self._photo_count}>"
        self._uploads[key] = Upload(name or f"photo {self._photo_count}", content)
        return key


def photo_bytes(content: Any, where: str) -> bytes:
    """Returns the file that an upload's bytes, PIL image or pixels make, without loss."""
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    image = content if isinstance(content, Image.Image) else _image_of(np.asarray(content), where)
    file = io.BytesIO()
    if image.mode in ("I", "F", "I;16B"):
        image.save(file, "TIFF")
    else:
        exif, profile = image.getexif(), image.info.get("icc_profile")
        if image.mode not in _PNG_MODES:
            image, profile = image.convert("RGB"), None
        image.save(file, "PNG", compress_level=1, exif=exif, icc_profile=profile)
    return file.getvalue()


def _image_of(pixels: np.ndarray, where: str) -> Image.Image:
    shape = pixels.shape
    if pixels.ndim == 3 and shape[2] not in _CHANNEL_COUNTS and shape[0] in _CHANNEL_COUNTS:
        pixels = pixels.transpose(1, 2, 0)  # PyTorch puts the channels first.
    is_colour = pixels.ndim == 3 and pixels.shape[2] in _CHANNEL_COUNTS
    if not (pixels.size and (pixels.ndim == 2 or is_colour)):
        raise InputError(
            f"{where}: a photo's array has the shape {list(shape)}, and not [height, width, 3]."
        )
    if pixels.dtype.kind == "f" and pixels.min() < -0.25 and pixels.max() < 16:
        raise InputError(f"{where}: a photo's pixels were normalised; give them from 0 to 255.")
    levels = eight_bit_levels(pixels)
    return Image.fromarray(levels[..., 0] if is_colour and levels.shape[2] == 1 else levels)


def _text_in(content: bytes) -> str | None:
    """Returns the text or the binary id that the bytes are, or None if they may be a photo."""
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := content.decode()):
            return text
    return content.hex() if len(content) <= _MOST_BYTES_OF_AN_ID else None


def _as_pixels(items: Any) -> np.ndarray | None:
    """Returns an array, or nested lists as Arrow and Polars give them, if they could be pixels."""
    if not isinstance(items, list | tuple):
        items = np.asarray(items)
        if items.dtype != object or not items.ndim:
            is_large = items.ndim > 1 or items.size >= _FEWEST_FLAT_PIXELS
            return items if items.dtype.kind in "buif" and is_large else None
    first = items
    while isinstance(first, list | tuple | np.ndarray) and len(first):
        first = first[0]
        if getattr(first, "ndim", 0) > 1:
            return None  # Each item is a photo.
    if not isinstance(first, Real):
        return None
    try:
        array = np.array(_nested_lists(items))
    except ValueError:  # Its parts differ in size.
        return None
    fewest = _FEWEST_PIXELS if array.ndim > 1 else _FEWEST_FLAT_PIXELS
    return array if array.dtype.kind in "buif" and array.size >= fewest else None


def _nested_lists(items: Any) -> Any:
    """pandas reads Parquet's nested lists as arrays of arrays."""
    if isinstance(items, np.ndarray) and items.dtype == object and items.ndim:
        return list(map(_nested_lists, items))
    return items


def _python_scalar(value: np.generic) -> Any:
    if isinstance(value, np.floating):
        return float(str(value))  # A float32's 0.1 is otherwise 0.10000000149.
    if isinstance(value, np.datetime64 | np.timedelta64):
        # With nanoseconds, `item` gives a bare count.
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value.item()
