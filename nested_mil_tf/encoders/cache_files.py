"""Keeps values by key, in files that any number of machines may share.

A file holds its keys' digests, and then each value behind a checksum of the digest and the value.
Its name gives its namespace and its values' size. One process writes it, once, under a name that no
other has, so nothing depends on locks, which network folders get wrong. A value that is damaged,
half written or gone counts as not cached.
"""

import hashlib
import os
import re
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_DIGEST_BYTES = 16
_CHECKSUM_BYTES = 4
_MOST_FILE_BYTES = 16 * 2**20
# A full cache has at least so many files, so that dropping one loses little.
_FEWEST_FILES = 16
_MOST_UNSAVED_SECONDS = 30
_FILE_NAME = re.compile(r"[0-9a-f]{32}-[0-9]+-[0-9a-f]{32}\.pack")


class CacheFiles:
    """Reads and writes the values of one namespace, such as one crop by one encoder."""

    def __init__(self, folder: Path, namespace: str, size_limit: int) -> None:
        """Takes a `size_limit` in bytes, for the files of all namespaces together."""
        self._folder = folder
        self._namespace = namespace
        self._size_limit = size_limit
        # The digest of the empty key names the namespace.
        self._file_prefix = self._digest("").hex()
        self._unsaved: dict[bytes, bytes] = {}
        self._last_flush = time.monotonic()

    def read(self, keys: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yields (key, value) once for each of these keys whose value passes its checksum."""
        wanted = {self._digest(key): key for key in keys}
        for path in self._all_paths():
            if wanted and path.name.startswith(self._file_prefix):
                with suppress(OSError):
                    yield from _take_from_file(path, wanted)

    def add(self, key: str, value: bytes) -> None:
        """Adds a value, and writes a file when enough has gathered or enough time has passed.

        Values that are added between two flushes must have one size. Call `flush` after the last.
        """
        self._unsaved[self._digest(key)] = value
        file_bytes = min(_MOST_FILE_BYTES, self._size_limit // _FEWEST_FILES)
        is_full = len(self._unsaved) * len(value) >= file_bytes
        is_due = time.monotonic() - self._last_flush > _MOST_UNSAVED_SECONDS
        if is_full or is_due:
            self.flush()

    def flush(self) -> None:
        """Writes the unsaved values to a new file, and drops old files that no longer fit."""
        values_by_digest = self._unsaved
        self._unsaved = {}
        self._last_flush = time.monotonic()
        if not values_by_digest:
            return
        (value_size,) = {len(value) for value in values_by_digest.values()}
        path = self._folder / f"{self._file_prefix}-{value_size}-{uuid.uuid4().hex}.pack"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.writelines(values_by_digest.keys())
                for digest, value in values_by_digest.items():
                    file.writelines((_checksum(digest, value), value))
        except OSError as error:
            with suppress(OSError):
                path.unlink()
            raise OSError(
                f"The feature cache in {self._folder} can't be written ({error.strerror}). Free "
                "some space there, delete it, or move it with NESTED_MIL_CACHE."
            ) from error
        self._drop_oldest()

    def _digest(self, key: str) -> bytes:
        """Returns the hash that stands for a key of this namespace in the files."""
        return hashlib.sha256(f"{self._namespace}\n{key}".encode()).digest()[:_DIGEST_BYTES]

    def _all_paths(self) -> list[Path]:
        """Returns the files of all namespaces, and nothing else that is in the folder."""
        try:
            names = os.listdir(self._folder)
        except OSError:
            return []
        return [self._folder / name for name in names if _FILE_NAME.fullmatch(name)]

    def _drop_oldest(self) -> None:
        """Keeps the newest files that fit in the size limit, and deletes the rest."""
        files = []
        for path in self._all_paths():
            with suppress(OSError):  # Another process may have dropped it.
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        total_size = 0
        for _, size, path in sorted(files, reverse=True):
            total_size += size
            if total_size > self._size_limit:
                with suppress(OSError):
                    path.unlink()


def _take_from_file(path: Path, wanted: dict[bytes, str]) -> Iterator[tuple[str, bytes]]:
    """Yields (key, value) for each wanted key whose value in this file passes its checksum.

    `wanted` maps digests to keys. What is yielded is removed from it, so no later file repeats it.
    """
    value_size = int(path.name.split("-")[1])
    entry_size = _CHECKSUM_BYTES + value_size
    entry_count = path.stat().st_size // (_DIGEST_BYTES + entry_size)
    with path.open("rb") as file:
        digests = file.read(entry_count * _DIGEST_BYTES)
        for index in range(entry_count):
            digest = digests[index * _DIGEST_BYTES : (index + 1) * _DIGEST_BYTES]
            if digest not in wanted:
                continue
            file.seek(len(digests) + index * entry_size)
            checksum = file.read(_CHECKSUM_BYTES)
            value = file.read(value_size)
            if checksum == _checksum(digest, value):
                yield wanted.pop(digest), value


def _checksum(digest: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(digest)).to_bytes(_CHECKSUM_BYTES)
