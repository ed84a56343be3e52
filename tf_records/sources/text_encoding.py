"""Which encoding a text file is in."""

from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from tf_records import limits
from tf_records.errors import InputError
from tf_records.sources.files import reading

# What Excel saves. Code pages that resemble cp1252 are left to --encoding: offered to the
# detector, they are chosen for French and Spanish tables too.
_CANDIDATES = ["utf_16", "cp1252", "cp1251", "cp932", "gb18030", "cp949", "cp950"]


@dataclass(frozen=True)
class Encoding:
    name: str
    warnings: tuple[str, ...] = ()
    """For a guess: a line of the file as it reads, so that the user can judge."""

    @property
    def codec(self) -> str:
        return "utf-8-sig" if self.name == "UTF-8" else self.name


def find_encoding(path: Path, stated: str | None) -> Encoding:
    with reading(path, limits.MAX_TABLE_BYTES):
        content = path.read_bytes()
    if stated:
        _check_stated(path, content, stated)
        return Encoding(stated)
    try:
        content.decode()
    except UnicodeDecodeError as error:
        # The detector only samples, so it starts at the first line that tells it anything.
        start = content.rfind(b"\n", 0, error.start) + 1
    else:
        return Encoding("UTF-8")
    match = charset_normalizer.from_bytes(content[start:], cp_isolation=_CANDIDATES, threshold=1)
    best = match.best()
    if best is None or not content[:start].isascii():
        line = content.count(b"\n", 0, start) + 1
        raise InputError(
            f"{path.name}, line {line}: the text is not UTF-8, and no one encoding was found for "
            "the file. Save it again as 'CSV UTF-8' or xlsx, or name its encoding with --encoding."
        )
    if best.bom:
        return Encoding("UTF-16")
    sample = next((line for line in str(best).splitlines() if not line.isascii()), "")
    warning = (
        f"{path.name} is not UTF-8, and was read as {best.encoding}, which gives "
        f"{sample[:200]!r}. If its letters are wrong, give --encoding, such as cp1250 or gbk."
    )
    return Encoding(best.encoding, (warning,))


def _check_stated(path: Path, content: bytes, stated: str) -> None:
    try:
        "a".encode(stated)
        text = content.decode(stated)
    except LookupError:
        raise InputError(
            f"--encoding={stated} is not an encoding. Give one such as cp1252, utf-16 or gbk."
        ) from None
    except UnicodeError as error:
        raise InputError(
            f"{path} can't be read with --encoding={stated} ({error}). Give the encoding that "
            "it was saved in, or leave the flag out."
        ) from error
    as_utf8 = content.decode(errors="replace")
    if not content.isascii() and "\ufffd" not in as_utf8 and not as_utf8.endswith(text):
        raise InputError(
            f"{path} is UTF-8, which --encoding={stated} would garble. Leave the flag out, or "
            "save all the tables in one encoding."
        )
