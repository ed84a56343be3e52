"""Opening a user's files, so that whatever goes wrong is explained in their terms."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO
from xml.etree import ElementTree

from tf_records import limits
from tf_records.errors import InputError
from tf_records.storage import is_litter


def check_size(name: object, size: int, limit: int) -> None:
    """Raises an InputError if the file called `name` has more than `limit` bytes."""
    if size > limit:
        raise InputError(
            f"{name} takes {size / limits.MEGABYTE:,.0f} MB, and the limit for such a file is "
            f"{limit / limits.MEGABYTE:,.0f} MB. Check that it is the right file, or use less data."
        )


@contextmanager
def reading(path: Path, limit: int) -> Iterator[None]:
    """Checks the file's size, and turns a failure to open or decode it into an InputError."""
    try:
        check_size(path, path.stat().st_size, limit)
        yield
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text (it has the byte 0x{error.object[error.start]:02x}). "
            "Save it again as UTF-8; in a spreadsheet, choose 'CSV UTF-8' or xlsx."
        ) from error
    except OSError as error:
        raise InputError(
            f"{path} can't be read: {error.strerror}. Check the path and its permissions."
        ) from error


@contextmanager
def parsing(path: Path | str, format_name: str, remedy: str) -> Iterator[None]:
    """Turns any error of a library's parser into an InputError.

    On a damaged file, parsers raise errors of almost any type.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path} can't be read as {format_name} ({error}). {remedy}") from error


@contextmanager
def open_text(path: Path, limit: int) -> Iterator[TextIO]:
    """Opens a UTF-8 file of at most `limit` bytes, with or without a byte-order mark."""
    with reading(path, limit), path.open(encoding="utf-8-sig", newline="") as file:
        yield file


def read_xml(path: Path) -> ElementTree.Element:
    """Returns the root element of an XML file."""
    remedy = "Mend it there, or export it again as UTF-8."
    with parsing(path, "XML", remedy), reading(path, limits.MAX_XML_BYTES):
        return ElementTree.parse(path).getroot()


def absolute_path(folder: str, typed_path: str) -> str:
    """Returns the path of a file that a table or list in `folder` names. A blank stays blank.

    A relative `typed_path` starts from `folder`, and may have Windows' backslashes.
    """
    if not typed_path:
        return ""
    path = os.path.join(folder, typed_path.replace("\\", "/"))
    if path.isascii():
        return path
    # macOS stores an accent as two characters, and a keyboard types it as one.
    spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    return next(filter(os.path.exists, spellings), path)


def visible_entries(folder: Path) -> list[Path]:
    """Returns what a folder holds, sorted, without hidden files or operating systems' litter."""
    if not folder.is_dir():
        return []
    with reading(folder, limits.MAX_TABLE_BYTES):
        names = sorted(os.listdir(folder))
    return [folder / name for name in names if not name.startswith(".") and not is_litter(name)]
