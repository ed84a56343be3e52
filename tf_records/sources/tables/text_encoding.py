"""Which encoding a text file is in."""

import re
from pathlib import Path
from typing import NamedTuple

import chardet

from tf_records import limits
from tf_records.errors import InputError
from tf_records.sources.files import reading

_WESTERN = "cp1252"
# Any other code page that a detector is offered gets chosen for some Western tables too.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", _WESTERN)
_ANOTHER_SCRIPT = re.compile(r"[^\x00-\x7f]{4}")


class Encoding(NamedTuple):
    name: str
    warnings: tuple[str, ...] = ()
    """For cp1252: a line of the file as it reads, so that the user can judge."""


def find_encoding(path: Path, stated: str | None) -> Encoding:
    with reading(path, limits.MAX_TABLE_BYTES):
        content = path.read_bytes()
    name = stated or _detected(content)
    if not name:
        raise InputError(f"{path} does not look like text. Save it again as 'CSV UTF-8' or xlsx.")
    try:
        "a".encode(name)
        text = content.decode(name)
    except LookupError:
        raise InputError(
            f"--encoding={name} is not an encoding. Give one such as cp1252, utf-16 or gbk."
        ) from None
    except UnicodeError as error:
        raise InputError(
            f"{path} can't be read as {name} ({error}). Save it again as 'CSV UTF-8' or xlsx, or "
            "give the encoding that it was saved in as --encoding."
        ) from error
    if stated:
        _check_is_not_utf8(path, content, text, stated)
    if stated or name != _WESTERN:
        return Encoding(name)
    if garbled := _ANOTHER_SCRIPT.search(text):
        raise InputError(
            f"{path} is not UTF-8, and as {name} it has words such as {garbled[0]!r}. Save it "
            "again as 'CSV UTF-8' or xlsx, or give --encoding, such as cp1251, cp932 or gbk."
        )
    sample = next((line for line in text.splitlines() if not line.isascii()), "")
    warning = (
        f"{path.name} is not UTF-8, and was read as {name}, which gives {sample[:200]!r}. If its "
        "letters are wrong, give --encoding, such as cp1250."
    )
    return Encoding(name, (warning,))


def _detected(content: bytes) -> str | None:
    return chardet.detect(
        content, max_bytes=limits.MAX_TABLE_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]


def _check_is_not_utf8(path: Path, content: bytes, text: str, stated: str) -> None:
    """One --encoding serves all the tables of a command."""
    as_utf8 = content.decode(errors="replace")
    if not content.isascii() and "\ufffd" not in as_utf8 and not as_utf8.endswith(text):
        raise InputError(
            f"{path} is UTF-8, which --encoding={stated} would garble. Leave the flag out, or "
            "save all the tables in one encoding."
        )
