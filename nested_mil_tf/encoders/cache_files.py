"""Values kept by key in files that any number of machines may share.

A file is its keys' digests, and then each value behind a checksum of the digest and the value.
Its name gives its subject and its values' size. One process writes it, once, under a name of its
own, so nothing depends on locks, which network folders get wrong. Whatever is damaged, half
written or gone is a miss.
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

_DIGEST_BYTES, _CHECKSUM_BYTES = 16, 4
_FILE_BYTES = 16 * 2**20
_LEAST_FILES = 16
_MOST_UNSAVED_SECONDS = 30
_FILE_NAME = re.compile(r"[0-9a-f]{32}-[0-9]+-[0-9a-f]{32}\.pack")


class CacheFiles:
    """The files of one `subject`. `cap` is the most bytes for the files of all subjects."""

    def __init__(self, folder: Path, subject: str, cap: int) -> None:
        self._folder, self._subject, self._cap = folder, subject, cap
        self._prefix = self._digest("").hex()
        self._unsaved: dict[bytes, bytes] = {}
        self._saved_at = time.monotonic()

    def read(self, keys: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Each of these keys that has a sound value, once."""
        wanted = {self._digest(key): key for key in keys}
        for path in self._paths():
            if wanted and path.name.startswith(self._prefix):
                with suppress(OSError):
                    yield from self._take(path, wanted)

    def add(self, key: str, value: bytes) -> None:
        """Values added between two flushes have one size. Call `flush` after the last."""
        self._unsaved[self._digest(key)] = value
        room = min(_FILE_BYTES, self._cap // _LEAST_FILES)
        is_due = time.monotonic() - self._saved_at > _MOST_UNSAVED_SECONDS
        if is_due or len(self._unsaved) * len(value) >= room:
            self.flush()

    def flush(self) -> None:
        values, self._unsaved, self._saved_at = self._unsaved, {}, time.monotonic()
        if not values:
            return
        (size,) = set(map(len, values.values()))
        path = self._folder / f"{self._prefix}-{size}-{uuid.uuid4().hex}.pack"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.writelines(values)
                for digest, value in values.items():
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
        return hashlib.sha256(f"{self._subject}\n{key}".encode()).digest()[:_DIGEST_BYTES]

    def _paths(self) -> list[Path]:
        try:
            names = os.listdir(self._folder)
        except OSError:
            return []
        return [self._folder / name for name in names if _FILE_NAME.fullmatch(name)]

    def _take(self, path: Path, wanted: dict[bytes, str]) -> Iterator[tuple[str, bytes]]:
        """Removes from `wanted` what it yields."""
        size = int(path.name.split("-")[1])
        count = path.stat().st_size // (_DIGEST_BYTES + _CHECKSUM_BYTES + size)
        with path.open("rb") as file:
            digests = file.read(count * _DIGEST_BYTES)
            for place in range(count):
                digest = digests[place * _DIGEST_BYTES : (place + 1) * _DIGEST_BYTES]
                if digest in wanted:
                    file.seek(len(digests) + place * (_CHECKSUM_BYTES + size))
                    checksum, value = file.read(_CHECKSUM_BYTES), file.read(size)
                    if checksum == _checksum(digest, value):
                        yield wanted.pop(digest), value

    def _drop_oldest(self) -> None:
        found = []
        for path in self._paths():
            with suppress(OSError):  # Another process may have dropped it.
                status = path.stat()
                found.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(found, reverse=True):
            total += size
            if total > self._cap:
                with suppress(OSError):
                    path.unlink()


def _checksum(digest: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(digest)).to_bytes(_CHECKSUM_BYTES)
