"""Writes bags to TFRecord shards, each of one split, and makes their index entries."""

import hashlib
import itertools
import re
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple, Self

import google_crc32c

from tf_records import storage
from tf_records.bag import Split
from tf_records.photos.prepared_bags import PreparedBag, Rejection
from tf_records.records import Entry, tf_example

SHARD_BYTES = 128 * 2**20
SHARD_NAME = re.compile(r"(?P<split>train|validation|test|unused)-\d{5,}\.tfrecord")

# What the TFRecord format adds to a checksum, after rotating it.
_MASK_DELTA = 0xA282EAD8


class Written(NamedTuple):
    """The entries of the bags that were stored, and the photos that could not be used."""

    entries: list[Entry]
    rejections: list[Rejection]


def write_shards(bags: Iterable[PreparedBag], splits: Mapping[str, Split], folder: str) -> Written:
    """Writes each bag to a shard of its split. A bag with nothing usable is left out."""
    written = Written([], [])
    with ShardWriter(folder) as shards:
        for prepared in bags:
            bag = prepared.bag
            written.rejections.extend(prepared.rejections)
            if bag.photos or bag.vectors or bag.columns:
                written.entries.append(shards.write(prepared, splits[bag.id]))
    return written


def move_to_splits(
    entries: Sequence[Entry], splits: Mapping[str, Split], folder: str
) -> list[Entry]:
    """Moves bags whose split has changed, since a shard holds the bags of one split only.

    Each shard with such a bag is copied out and removed. Returns all the entries, in the same
    order, with their new splits, shards and offsets.
    """

    def split_of(entry: Entry) -> Split:
        return splits.get(entry.id, entry.split)

    stale_shards = {entry.shard for entry in entries if entry.split != split_of(entry)}
    with ShardWriter(folder) as shards:
        moved = [
            shards.copy(entry, split_of(entry)) if entry.shard in stale_shards else entry
            for entry in entries
        ]
    for name in stale_shards:
        storage.remove(storage.join(folder, name))
    return moved


def photo_hash(content: bytes) -> str:
    """Returns the hash by which an index knows a stored photo."""
    return hashlib.sha256(content).hexdigest()[:24]


def free_shard_name(split: Split, folder: str, prefix: str = "") -> str:
    """Returns the first name for a shard of this split that the folder does not have."""
    taken = set(storage.names_in(folder))
    names = (f"{prefix}{split}-{number:05d}.tfrecord" for number in itertools.count())
    return next(name for name in names if name not in taken)


class _OpenShard:
    """A TFRecord file that is being written.

    Attributes:
        size: The bytes written so far.
    """

    def __init__(self, folder: str, name: str) -> None:
        self.name = name
        self.size = 0
        self._closing = ExitStack()
        self._file = self._closing.enter_context(storage.writer(storage.join(folder, name)))

    def append(self, record: bytes) -> int:
        """Writes a record after its length, each with a checksum. Returns the record's offset."""
        length = struct.pack("<Q", len(record))
        header = length + _masked_checksum(length)
        framed = header + record + _masked_checksum(record)
        self._file.write(framed)
        offset = self.size + len(header)
        self.size += len(framed)
        return offset

    def close(self) -> None:
        self._closing.close()


def _masked_checksum(content: bytes) -> bytes:
    """Returns the CRC-32C as a TFRecord holds it: rotated right by 15 bits, plus a constant."""
    checksum = google_crc32c.value(content)
    rotated = checksum >> 15 | checksum << 17
    return struct.pack("<I", (rotated + _MASK_DELTA) & 0xFFFFFFFF)


class ShardWriter:
    """Keeps one shard of each split open, and starts another when that is full."""

    def __init__(self, folder: str, prefix: str = "") -> None:
        """Each shard's name will start with `prefix`."""
        self._folder = folder
        self._prefix = prefix
        self._open: dict[Split, _OpenShard] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with ExitStack() as closing:  # It closes them all, even if one fails.
            for shard in self._open.values():
                closing.callback(shard.close)

    def write(self, prepared: PreparedBag, split: Split) -> Entry:
        """Writes a bag, and returns its entry for the index."""
        bag = prepared.bag
        counts = Counter(photo.sub_bag for photo in bag.photos)
        for part in bag.vectors:
            counts[part.sub_bag] += len(part.values)
        encoded_photos = [photo.content for photo in bag.photos if isinstance(photo.content, bytes)]
        record = tf_example.serialise(bag)
        shard, offset = self._append(record, split)
        return Entry(
            id=bag.id,
            targets=bag.targets,
            unsure_labels=list(bag.unsure_labels),
            split=split,
            group=bag.group,
            metadata=dict(bag.metadata),
            counts=dict(counts),
            photo_hashes=[photo_hash(encoded) for encoded in encoded_photos],
            photo_side=prepared.photo_side,
            has_boxes=any(photo.boxes is not None for photo in bag.photos),
            has_proposals=any(photo.proposals is not None for photo in bag.photos),
            has_captions=bool(bag.captions),
            shard=shard,
            offset=offset,
            length=len(record),
            checksum=zlib.crc32(record),
            columns=dict(bag.columns),
            date=bag.date,
        )

    def copy(self, entry: Entry, split: Split) -> Entry:
        """Copies a bag from another shard of this folder, and returns its new entry."""
        path = storage.join(self._folder, entry.shard)
        record = storage.read_range(path, entry.offset, entry.length)
        shard, offset = self._append(record, split)
        return replace(entry, split=split, shard=shard, offset=offset)

    def _append(self, record: bytes, split: Split) -> tuple[str, int]:
        """Writes a record, and returns the name of its shard and the offset of its data there."""
        if split in self._open and self._open[split].size >= SHARD_BYTES:
            self._open.pop(split).close()
        if split not in self._open:
            name = free_shard_name(split, self._folder, self._prefix)
            self._open[split] = _OpenShard(self._folder, name)
        shard = self._open[split]
        return shard.name, shard.append(record)
