"""Keeps values by key, in files that any number of machines may share.

A file holds its keys' digests, and then each value behind a checksum of the digest and the value.
Its name gives its namespace and its values' size. One process writes it, once, under a name that no
other has, so nothing depends on locks, which network folders get wrong. A value that is damaged,
half written or gone counts as not cached.

Every key starts with the hash of its owner, which is a photo or a case. The first half of its
digest follows from that alone, so all of an owner's values can be removed, whatever the namespace.
"""

import hashlib
import time
import uuid
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from nested_mil_tf.encoders.cache_limit import PACKS_FOLDER, counted_files, drop_oldest

_DIGEST = np.dtype("S16")
_OWNER_DIGEST_BYTES = 8
# A run's index of photos keeps so many digits of a hash.
_OWNER_HASH_DIGITS = 16
# In a file's name, it shows that its digests name their owners. Earlier releases' don't.
_LAYOUT = "2"
_CHECKSUM_BYTES = 4
_MOST_FILE_BYTES = 16 * 2**20
# A full cache has at least so many files, so that dropping one loses little.
_FEWEST_FILES = 16
_MOST_UNSAVED_SECONDS = 30


class CacheFiles:
    """Reads and writes the values of one namespace, such as one crop by one encoder."""

    def __init__(self, cache: Path, namespace: str, size_limit: int) -> None:
        """Takes the cache's folder, and a `size_limit` in bytes for all that it holds."""
        self._cache = cache
        self._key_prefix = f"{namespace}\n".encode()
        self._size_limit = size_limit
        # The digest of the empty key names the namespace.
        self._file_prefix = self._digest(b"").hex()
        self._unsaved: dict[bytes, bytes] = {}
        self._last_flush = time.monotonic()

    def read(self, keys: Sequence[bytes] | np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields, file by file, some positions in `keys` and their values, as uint8 [keys, bytes].

        The keys must all differ. Each comes at most once, and only if it passes its checksum.
        """
        paths = counted_files(self._cache, PACKS_FOLDER, self._file_prefix)
        if not (paths and len(keys)):
            return
        wanted = np.fromiter(map(self._digest, keys), _DIGEST, len(keys))
        positions = np.argsort(wanted)
        wanted = wanted[positions]
        is_missing = np.ones(len(wanted), bool)
        for path in paths:
            try:
                found, values = _read_file(path, wanted, is_missing)
            except (OSError, ValueError):  # It has gone or shrunk since it was listed.
                continue
            is_missing[found] = False
            if len(found):
                yield positions[found], values

    def add(self, key: bytes, value: bytes) -> None:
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
        folder = self._cache / PACKS_FOLDER
        path = folder / f"{self._file_prefix}-{value_size}-{_LAYOUT}-{uuid.uuid4().hex}.pack"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.writelines(values_by_digest.keys())
                for digest, value in values_by_digest.items():
                    checksum = zlib.crc32(value, zlib.crc32(digest))
                    file.writelines((checksum.to_bytes(_CHECKSUM_BYTES), value))
        except OSError as error:
            with suppress(OSError):
                path.unlink()
            raise OSError(
                f"The feature cache in {folder} can't be written ({error.strerror}). Free "
                "some space there, delete it, or move it with NESTED_MIL_CACHE."
            ) from error
        drop_oldest(self._cache, self._size_limit)

    def _digest(self, key: bytes) -> bytes:
        """Returns the hash that stands for a key of this namespace in the files."""
        of_whole_key = hashlib.sha256(self._key_prefix + key).digest()
        return (_owner_digest(key) + of_whole_key)[: _DIGEST.itemsize]


def case_hash(case_id: str) -> str:
    """Returns what starts the keys of values that a case owns, such as its texts' vectors."""
    return hashlib.sha256(case_id.encode()).hexdigest()


def drop_values_of(cache: Path, owner_hashes: Collection[str]) -> None:
    """Removes every value of these owners, and any file that can't show whether it has one."""
    if not owner_hashes:
        return
    digests = b"".join(_owner_digest(digest.encode()) for digest in owner_hashes)
    for path in counted_files(cache, PACKS_FOLDER):
        with suppress(FileNotFoundError):  # Another process may drop it at any time.
            _drop_from_file(path, np.frombuffer(digests, np.uint64))


def _drop_from_file(path: Path, owner_digests: np.ndarray) -> None:
    """Writes a file again without the values of these owners, if it has any."""
    _, value_size, layout, *_ = path.name.split("-")
    entry_size = _CHECKSUM_BYTES + int(value_size)
    count, bytes_over = divmod(path.stat().st_size, _DIGEST.itemsize + entry_size)
    if layout != _LAYOUT or bytes_over:
        path.unlink()
        return
    with path.open("rb") as file:
        digests = np.frombuffer(file.read(count * _DIGEST.itemsize), np.uint64).reshape(count, 2)
        is_kept = ~np.isin(digests[:, 0], owner_digests)
        if is_kept.all():
            return
        entries = np.frombuffer(file.read(), np.uint8).reshape(count, entry_size)
    path.unlink()
    # A process that is reading the file must not find other entries under the same name.
    new_path = path.with_stem(f"{path.stem.rpartition('-')[0]}-{uuid.uuid4().hex}")
    new_path.write_bytes(digests[is_kept].tobytes() + entries[is_kept].tobytes())


def _owner_digest(key: bytes) -> bytes:
    return hashlib.sha256(key[:_OWNER_HASH_DIGITS]).digest()[:_OWNER_DIGEST_BYTES]


def _read_file(
    path: Path, wanted: np.ndarray, is_missing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions in `wanted` of the missing digests that a file has, and their values.

    `wanted` is sorted. A value that fails its checksum is left out.
    """
    entry_size = _CHECKSUM_BYTES + int(path.name.split("-")[1])
    entry_count = path.stat().st_size // (_DIGEST.itemsize + entry_size)
    with path.open("rb") as file:
        digests = np.frombuffer(file.read(entry_count * _DIGEST.itemsize), _DIGEST)
        nearest = np.searchsorted(wanted, digests).clip(max=len(wanted) - 1)
        hits = np.flatnonzero((wanted[nearest] == digests) & is_missing[nearest])
        # One read takes all from the first entry that is wanted to the last.
        first, end = (hits[0], hits[-1] + 1) if len(hits) else (0, 0)
        file.seek(digests.nbytes + first * entry_size)
        content = np.frombuffer(file.read((end - first) * entry_size), np.uint8)
    entries = content.reshape(end - first, entry_size)[hits - first]
    values = entries[:, _CHECKSUM_BYTES:]
    digest_bytes = digests[hits, None].view(np.uint8)
    checksums = np.fromiter(map(zlib.crc32, values, map(zlib.crc32, digest_bytes)), np.uint32)
    is_sound = checksums == entries[:, :_CHECKSUM_BYTES].view(">u4")[:, 0]
    return nearest[hits[is_sound]], values[is_sound]
