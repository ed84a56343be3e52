"""Finds the encoding of a text file."""

from pathlib import Path
from typing import NamedTuple

from tf_records import limits
from tf_records.errors import InputError
from tf_records.user_files import reading

WESTERN = "cp1252"
"""Windows' code page for Western Europe, which is assumed for text that is not Unicode."""
# Any other code page that a detector is offered gets chosen for some Western tables too.
_DETECTED_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", WESTERN)
_PLAIN_ASCII = b"\t\n\r" + bytes(range(ord(" "), ord("~") + 1))
_SHOWN_CHARACTERS = 200


class Encoding(NamedTuple):
    """The codec to read a file with."""

    name: str
    warnings: tuple[str, ...] = ()
    """If cp1252 was assumed, this shows a line as it then reads, so that the user can judge."""


def find_encoding(path: Path, stated: str | None) -> Encoding:
    """Returns the encoding that --encoding `stated`, or else the detected one.

    Raises an InputError if the whole file can't be read with it, or would be garbled.
    """
    with reading(path, limits.MAX_TABLE_BYTES):
        content = path.read_bytes()
    detected = detect_encoding(content)
    name = stated or detected
    if not name:
        raise InputError(f"{path} does not look like text. Save it again as 'CSV UTF-8' or xlsx.")
    text = _decode(path, content, name)
    # One --encoding serves all the tables of a command, and this one may be UTF-8. The texts are
    # compared by `endswith`, since the stated codec may have dropped a byte-order mark.
    is_utf8 = detected in ("utf-8", "utf-8-sig")
    if stated and is_utf8 and not content.decode(errors="replace").endswith(text):
        raise InputError(
            f"{path} is UTF-8, which --encoding={stated} would garble. Leave the flag out, or "
            "save all the tables in one encoding."
        )
    if stated or name != WESTERN:
        return Encoding(name)
    sample = next((line for line in text.splitlines() if not line.isascii()), "")
    warning = (
        f"{path.name} is not UTF-8, and was read as {name}, which gives "
        f"{sample[:_SHOWN_CHARACTERS]!r}. If its letters are wrong, give --encoding, such as "
        "cp1250, cp1251, cp932 or gbk."
    )
    return Encoding(name, (warning,))


def detect_encoding(content: bytes) -> str | None:
    """Returns the name of the codec, or None for bytes that are no text."""
    if content and not content.translate(None, delete=_PLAIN_ASCII):
        return "ascii"
    import chardet  # Most tables are plain, and need not wait for it.

    detection = chardet.detect(
        content,
        max_bytes=limits.MAX_TABLE_BYTES,
        include_encodings=_DETECTED_ENCODINGS,
        compat_names=False,
    )
    return detection["encoding"]


def _decode(path: Path, content: bytes, codec: str) -> str:
    """Returns the text of a file's `content`, or raises an InputError that says why not."""
    try:
        "a".encode(codec)  # Decoding an empty file would not look the codec up.
        return content.decode(codec)
    except LookupError:
        raise InputError(
            f"--encoding={codec} is not an encoding. Give one such as cp1252, utf-16 or gbk."
        ) from None
    except UnicodeError as error:
        raise InputError(
            f"{path} can't be read as {codec} ({error}). Save it again as 'CSV UTF-8' or xlsx, or "
            "give the encoding that it was saved in as --encoding."
        ) from error
