"""Keeps the cache's features and LiteRT files, together, within NESTED_MIL_CACHE_GB."""

import os
import re
from contextlib import suppress
from pathlib import Path

from tf_records.errors import InputError

PACKS_FOLDER = "packs"
LITERT_FOLDER = "backbones"

_DEFAULT_GIGABYTES = 20
# Only files with such names are counted or dropped, whatever else a user keeps in the folders.
_NAMES_BY_FOLDER = {
    PACKS_FOLDER: re.compile(r"[0-9a-f]{32}-[0-9]+-([0-9]-)?[0-9a-f]{32}\.pack"),
    LITERT_FOLDER: re.compile(r"[0-9a-f]{16}-.+\.tflite"),
}


def size_limit() -> int:
    """Returns the most bytes that the files may take."""
    gigabytes = os.environ.get("NESTED_MIL_CACHE_GB") or _DEFAULT_GIGABYTES
    try:
        return int(float(gigabytes) * 2**30)
    except (OverflowError, ValueError):
        raise InputError(f"NESTED_MIL_CACHE_GB={gigabytes} is not a number. Try 20.") from None


def counted_files(cache: Path, folder: str, prefix: str = "") -> list[Path]:
    """Returns the cache's own files in one of its two folders, whose names have this prefix."""
    try:
        names = [name for name in os.listdir(cache / folder) if name.startswith(prefix)]
    except OSError:
        return []
    return [cache / folder / name for name in names if _NAMES_BY_FOLDER[folder].fullmatch(name)]


def drop_oldest(cache: Path, limit: int) -> None:
    """Keeps the newest files that fit in `limit` bytes, and deletes the rest."""
    files = []
    for folder in _NAMES_BY_FOLDER:
        for path in counted_files(cache, folder):
            with suppress(OSError):  # Another process may have dropped it.
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
    total_size = 0
    for _, size, path in sorted(files, reverse=True):
        total_size += size
        if total_size > limit:
            with suppress(OSError):
                path.unlink()
