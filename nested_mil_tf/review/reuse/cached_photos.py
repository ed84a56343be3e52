"""What an index needs of the records' photos, kept in the feature cache so that it is made once."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from nested_mil_tf.encoders.cache_files import CacheFiles
from nested_mil_tf.encoders.cache_limit import size_limit
from nested_mil_tf.layers.threads import map_on_cores
from nested_mil_tf.review.reuse.fingerprints import FINGERPRINT_WIDTH, colour_fingerprint
from nested_mil_tf.review.reuse.thumbnail import Thumbnail
from nested_mil_tf.storage import cache_folder
from tf_records.progress import progress
from tf_records.records import Records

# They name the values in the cache. Raise a number when its values change.
_THUMBNAILS = "outline and thumbnail 1"
_COLOURS = "colours 1"
_FINGERPRINT_BYTES = FINGERPRINT_WIDTH * np.dtype(np.float16).itemsize
_PHOTOS_A_BATCH = 512
_PHOTOS_A_TASK = 16
_LENGTH_BYTES = 4


def outlines_and_thumbnails(
    records: Records, rows: np.ndarray
) -> Iterator[tuple[list[int], np.ndarray, bytes]]:
    """Yields each photo's positions in `rows`, its outline and its JPEG thumbnail, in any order."""

    def make(photo: bytes) -> bytes:
        thumbnail = Thumbnail.decode(photo)
        return thumbnail.outline().astype(np.float16).tobytes() + thumbnail.jpeg()

    for positions, value in _cached(_THUMBNAILS, make, records, rows):
        outline = np.frombuffer(value, np.float16, FINGERPRINT_WIDTH)
        yield positions, outline, value[_FINGERPRINT_BYTES:]


def colour_fingerprints(records: Records, rows: np.ndarray) -> np.ndarray:
    """Returns [rows, FINGERPRINT_WIDTH] float16."""

    def make(photo: bytes) -> bytes:
        return colour_fingerprint(photo).astype(np.float16).tobytes()

    fingerprints = np.empty((len(rows), FINGERPRINT_WIDTH), np.float16)
    for positions, value in _cached(_COLOURS, make, records, rows):
        fingerprints[positions] = np.frombuffer(value, np.float16)
    return fingerprints


def photo_names(records: Records, rows: np.ndarray) -> Iterator[str]:
    """Yields the name of each row's photo. Only the shards have them."""
    bags, _ = records.locate(rows)
    places = rows - records.first_rows[bags, 0]
    for bag, in_bag in groupby(zip(bags.tolist(), places.tolist(), strict=True), itemgetter(0)):
        photos = records.read(bag).photos
        yield from (photos[place].name for _, place in in_bag)


def _cached(
    name: str, make: Callable[[bytes], bytes], records: Records, rows: np.ndarray
) -> Iterator[tuple[list[int], bytes]]:
    """Yields each photo's positions in `rows`, and its value: from the cache, or else by `make`."""
    hashes = np.array([records.photo_hashes[row] for row in rows.tolist()], bytes)
    keys, counts = np.unique(hashes, return_counts=True)
    by_key = np.argsort(hashes, kind="stable")
    starts = np.cumsum(counts) - counts

    def positions_of(key: int) -> list[int]:
        return by_key[starts[key] : starts[key] + counts[key]].tolist()

    def open_cache() -> CacheFiles:
        return CacheFiles(Path(cache_folder()), name, size_limit())

    is_missing = np.ones(len(keys), bool)
    for found, values in open_cache().read(keys):
        is_missing[found] = False
        for key, padded in zip(found.tolist(), values, strict=True):
            yield positions_of(key), _without_padding(padded.data)

    # In the order of their rows, so that each case is read once.
    missing = np.flatnonzero(is_missing)
    missing_rows = rows[by_key[starts[missing]]]
    order = np.argsort(missing_rows)
    made = _made_on_every_core(make, records, missing_rows[order])
    # A file of the cache holds values of one size.
    files_by_size: dict[int, CacheFiles] = defaultdict(open_cache)
    for key, value in zip(missing[order].tolist(), made, strict=True):
        padded_value = _with_padding(value)
        with suppress(OSError):  # A cache that can't be written costs only time.
            files_by_size[len(padded_value)].add(keys[key], padded_value)
        yield positions_of(key), value
    for files in files_by_size.values():
        with suppress(OSError):
            files.flush()


def _made_on_every_core(
    make: Callable[[bytes], bytes], records: Records, rows: np.ndarray
) -> Iterator[bytes]:
    """Yields the value of each row's photo, in order."""

    def make_all(task: np.ndarray) -> list[bytes]:
        return [make(photo) for photo in records.read_photos(task)]

    batches = _in_pieces(rows, _PHOTOS_A_BATCH)
    for batch in progress(batches, "Indexing photos", len(batches), "batches"):
        for values in map_on_cores(make_all, _in_pieces(batch, _PHOTOS_A_TASK)):
            yield from values


def _in_pieces(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _with_padding(value: bytes) -> bytes:
    """Returns the value behind its length, and filled up to a power of two."""
    size = 2 ** (len(value) - 1).bit_length()
    return len(value).to_bytes(_LENGTH_BYTES) + value.ljust(size, b"\0")


def _without_padding(padded: memoryview) -> bytes:
    length = int.from_bytes(padded[:_LENGTH_BYTES])
    return bytes(padded[_LENGTH_BYTES : _LENGTH_BYTES + length])
