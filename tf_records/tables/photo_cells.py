"""Turns the values of a DataFrame or a Parquet file into cells, though some may be photos.

A photo may be bytes, a PIL image, pixels, or a {"bytes", "path"} record as Hugging Face's are.
"""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

from tf_records.tables.cells import cell_text, tidy_text
from tf_records.tables.memory_table import Upload

# Fewer numbers than these in a list are boxes or labels.
_MIN_NESTED_PIXELS = 192
_MIN_FLAT_PIXELS = 1024
_MAX_BYTES_OF_AN_ID = 16
_NUMERIC_DTYPE_KINDS = "buif"


class CellMaker:
    """Turns the values of one pass over a table into cells.

    A cell is text, so each photo is put in `uploads`, and the cell holds its key there, such as
    <1>. The photo is encoded only if its column turns out to be one of photos.
    """

    def __init__(self, uploads: dict[str, Upload], *, bytes_may_be_paths: bool) -> None:
        """Starts a pass, which will fill `uploads`.

        `bytes_may_be_paths` lets bytes that decode as text become plain cells, which may then be
        opened as paths. That is for files only: bytes from a program may be a stranger's upload.
        """
        self._uploads = uploads
        self._bytes_may_be_paths = bytes_may_be_paths
        self._photo_count = 0

    def cell(self, value: Any) -> str:
        """Returns the value as text, in which each photo is its key in `uploads`."""
        if isinstance(value, bytes) and not self._may_be_a_path(value):
            # The bytes' own text becomes the key. So an id or a label reads as that text, while in
            # a column of photos the key finds the upload, and is never opened as a path.
            text = tidy_text(_text_in(value) or "")
            if text and not text.startswith("="):
                return self._add_upload(value, key=text)
        return cell_text(self._without_photos(value))

    def _may_be_a_path(self, value: object) -> bool:
        """Whether these bytes may become a plain cell. NumPy's bytes are strings, so they may."""
        return self._bytes_may_be_paths or isinstance(value, np.bytes_)

    def _without_photos(self, value: Any) -> Any:
        """Returns a plain Python value or a list of them, with a key in place of each photo."""
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, Upload):
            return self._add_upload(value.content, value.name)
        if isinstance(value, Image.Image):
            return self._add_upload(value)
        if isinstance(value, bytes | bytearray | memoryview):
            may_be_text = self._may_be_a_path(value) or not value
            text = _text_in(bytes(value)) if may_be_text else None
            return self._add_upload(value) if text is None else text
        if isinstance(value, Mapping) and {"bytes"} <= value.keys() <= {"bytes", "path"}:
            path = value.get("path")
            return self._add_upload(value["bytes"], str(path or "")) if value["bytes"] else path
        if isinstance(value, np.generic):
            return _python_scalar(value)
        if hasattr(value, "__array__") or isinstance(value, list | tuple):
            return self._sequence_without_photos(value)
        return value

    def _sequence_without_photos(self, items: Any) -> Any:
        """Does `_without_photos` for an array or list: one photo's pixels, a stack, or items."""
        pixels = _as_pixels(items)
        if pixels is not None and pixels.ndim == 4:
            return [self._add_upload(photo) for photo in pixels]
        if pixels is not None:
            return self._add_upload(pixels)
        if not isinstance(items, list | tuple):
            items = np.asarray(items)
            if items.ndim == 0:
                return self._without_photos(items[()])
        return [self._without_photos(item) for item in items]

    def _add_upload(self, content: Any, name: str = "", key: str = "") -> str:
        """Keeps a photo in `uploads`, and returns its key."""
        self._photo_count += 1
        key = key or f"<{self._photo_count}>"
        self._uploads[key] = Upload(name or f"photo {self._photo_count}", content)
        return key


def _text_in(content: bytes) -> str | None:
    """Returns the bytes as text, a short binary id in hex, or None if they may be a photo."""
    with suppress(UnicodeDecodeError):
        text = content.decode()
        if "\0" not in text:
            return text
    return content.hex() if len(content) <= _MAX_BYTES_OF_AN_ID else None


def _as_pixels(items: Any) -> np.ndarray | None:
    """Returns the items as one numeric array if they could be pixels, and otherwise None.

    They may be an array, or nested lists as Arrow and Polars give them.
    """
    if not isinstance(items, list | tuple):
        items = np.asarray(items)
        if items.dtype != object or items.ndim == 0:
            is_large = items.ndim > 1 or items.size >= _MIN_FLAT_PIXELS
            return items if items.dtype.kind in _NUMERIC_DTYPE_KINDS and is_large else None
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
    min_size = _MIN_NESTED_PIXELS if array.ndim > 1 else _MIN_FLAT_PIXELS
    return array if array.dtype.kind in _NUMERIC_DTYPE_KINDS and array.size >= min_size else None


def _nested_lists(items: Any) -> Any:
    """Turns arrays of arrays, as pandas reads Parquet's nested lists, into lists of arrays."""
    if isinstance(items, np.ndarray) and items.dtype == object and items.ndim:
        return [_nested_lists(item) for item in items]
    return items


def _python_scalar(value: np.generic) -> Any:
    """Returns a NumPy scalar as the Python value that prints the same."""
    if isinstance(value, np.floating):
        return float(str(value))  # A float32's 0.1 is otherwise 0.10000000149.
    if isinstance(value, np.datetime64 | np.timedelta64):
        # With nanoseconds, `item` gives a bare count.
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value.item()
