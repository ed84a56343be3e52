"""Which encoding a text file is in."""

from pathlib import Path
from typing import NamedTuple

import chardet

from tf_records import limits
from tf_records.errors import InputError
from tf_records.sources.files import reading

WESTERN = "cp1252"
# Any other code page that a detector is offered gets chosen for some Western tables too.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", WESTERN)


class Encoding(NamedTuple):
    name: str
    warnings: tuple[str, ...] = ()
    """For cp1252: a line of the file as it reads, so that the user can judge."""


def find_encoding(path: Path, stated: str | None) -> Encoding:
    with reading(path, limits.MAX_TABLE_BYTES):
        content = path.read_bytes()
    detected = detected_encoding(content)
    name = stated or detected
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
    # One --encoding serves all the tables of a command.
    if (
        stated
        and detected in ("utf-8", "utf-8-sig")
        and not content.decode(errors="replace").endswith(text)
    ):
        raise InputError(
            f"{path} is UTF-8, which --encoding={stated} would garble. Leave the flag out, or "
            "save all the tables in one encoding."
        )
    if stated or name != WESTERN:
        return Encoding(name)
    sample = next((line for line in text.splitlines() if not line.isascii()), "")
    warning = (
        f"{path.name} is not UTF-8, and was read as {name}, which gives {sample[:200]!r}. If its "
        "letters are wrong, give --encoding, such as cp1250, cp1251, cp932 or gbk."
    )
    return Encoding(name, (warning,))


def detected_encoding(content: bytes) -> str | None:
    """Returns the name of the codec, or None for bytes that are no text."""
    return chardet.detect(
        content, max_bytes=limits.MAX_TABLE_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
