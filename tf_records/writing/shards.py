"""Writing bags to TFRecord shards, each of one split."""

import hashlib
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any

from tf_records import storage
from tf_records import tf_example as schema
from tf_records.bag import Split
from tf_records.photos.prepared_bags import PreparedBag, Rejection
from tf_records.records import Entry

Written = tuple[list[Entry], list[Rejection]]

SHARD_BYTES = 128 * 2**20
SHARD_NAME = re.compile(r"(train|validation|test)-\d{5,}\.tfrecord")
# A TFRecord has its length and that length's checksum before the data, and a checksum after.
_RECORD_HEAD, _RECORD_TAIL = 12, 4


def write_shards(bags: Iterable[PreparedBag], splits: Mapping[str, Split], folder: str) -> Written:
    """Returns the index entries, and the rejected photos. A bag with nothing usable is left out."""
    entries, rejections = list[Entry](), list[Rejection]()
    with ShardWriter(folder) as shards:
        for prepared in bags:
            rejections += prepared.rejections
            if prepared.bag.photos or prepared.bag.vectors or prepared.bag.columns:
                entries.append(shards.write(prepared, splits[prepared.bag.id]))
    return entries, rejections


def in_splits(entries: Sequence[Entry], splits: Mapping[str, Split], folder: str) -> list[Entry]:
    """Moves the bags that were written in another split than `splits` has for them.

    Which bags share a photo is known only once the photos are prepared.
    """
    stale = {entry.shard for entry in entries if entry.split != splits.get(entry.id, entry.split)}
    with ShardWriter(folder) as shards:
        placed = [
            shards.copy(own, splits.get(own.id, own.split)) if own.shard in stale else own
            for own in entries
        ]
    for name in stale:
        storage.remove(storage.join(folder, name))
    return placed


def photo_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def free_shard_name(split: Split, folder: str) -> str:
    taken = set(storage.names_in(folder))
    names = (f"{split}-{number:05d}.tfrecord" for number in itertools.count())
    return next(name for name in names if name not in taken)


@dataclass
class _Shard:
    name: str
    writer: Any
    size: int = 0


class ShardWriter:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._open: dict[Split, _Shard] = {}

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        while self._open:
            self._open.popitem()[1].writer.close()

    def write(self, prepared: PreparedBag, split: Split) -> Entry:
        bag = prepared.bag
        counts = Counter(photo.sub_bag for photo in bag.photos)
        for part in bag.vectors:
            counts[part.sub_bag] += len(part.values)
        record = schema.serialise(bag)
        shard, offset = self._put(record, split)
        return Entry(
            id=bag.id,
            labels=bag.labels,
            unsure_labels=bag.unsure_labels,
            split=split,
            group=bag.group,
            metadata=dict(bag.metadata),
            value=bag.value,
            columns=dict(bag.columns),
            date=bag.date,
            further=dict(bag.further),
            counts=dict(counts),
            photo_hashes=[
                photo_hash(photo.content)
                for photo in bag.photos
                if isinstance(photo.content, bytes)
            ],
            photo_side=prepared.photo_side,
            has_boxes=any(photo.boxes is not None for photo in bag.photos),
            has_proposals=any(photo.proposals is not None for photo in bag.photos),
            has_captions=bool(bag.captions),
            shard=shard,
            offset=offset,
            length=len(record),
            checksum=zlib.crc32(record),
        )

    def copy(self, entry: Entry, split: Split) -> Entry:
        """From another shard of this folder."""
        path = storage.join(self._folder, entry.shard)
        shard, offset = self._put(storage.read_range(path, entry.offset, entry.length), split)
        return replace(entry, split=split, shard=shard, offset=offset)

    def _put(self, record: bytes, split: Split) -> tuple[str, int]:
        shard = self._shard_for(split)
        shard.writer.write(record)
        offset = shard.size + _RECORD_HEAD
        shard.size = offset + len(record) + _RECORD_TAIL
        return shard.name, offset

    def _shard_for(self, split: Split) -> _Shard:
        import tensorflow as tf  # Here, so that checking a destination does not wait for it.

        if split in self._open and self._open[split].size >= SHARD_BYTES:
            self._open.pop(split).writer.close()
        if split not in self._open:
            name = free_shard_name(split, self._folder)
            self._open[split] = _Shard(name, tf.io.TFRecordWriter(storage.join(self._folder, name)))
        return self._open[split]
