"""Writing bags to TFRecord shards, each of one split."""

import hashlib
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from tf_records import schema, storage
from tf_records.bag import Split
from tf_records.preparation import PreparedBag, Rejection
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


def shard_name(split: Split, number: int) -> str:
    return f"{split}-{number:05d}.tfrecord"


@dataclass
class _Shard:
    name: str
    writer: Any
    size: int = 0


class ShardWriter:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._open: dict[Split, _Shard] = {}
        self._started: Counter[str] = Counter()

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
        shard = self._shard_for(split)
        shard.writer.write(record)
        offset = shard.size + _RECORD_HEAD
        shard.size = offset + len(record) + _RECORD_TAIL
        return Entry(
            id=bag.id,
            labels=bag.labels,
            unsure_labels=bag.unsure_labels,
            split=split,
            group=bag.group,
            metadata=dict(bag.metadata),
            value=bag.value,
            columns=dict(bag.columns),
            counts=dict(counts),
            photo_hashes=[
                hashlib.sha256(photo.content).hexdigest()[:24]
                for photo in bag.photos
                if isinstance(photo.content, bytes)
            ],
            photo_side=prepared.photo_side,
            has_boxes=any(photo.boxes is not None for photo in bag.photos),
            has_proposals=any(photo.proposals is not None for photo in bag.photos),
            has_captions=bool(bag.captions),
            shard=shard.name,
            offset=offset,
            length=len(record),
            checksum=zlib.crc32(record),
        )

    def _shard_for(self, split: Split) -> _Shard:
        import tensorflow as tf  # Here, so that checking a destination does not wait for it.

        if split in self._open and self._open[split].size >= SHARD_BYTES:
            self._open.pop(split).writer.close()
        if split not in self._open:
            name = shard_name(split, self._started[split])
            self._started[split] += 1
            self._open[split] = _Shard(name, tf.io.TFRecordWriter(storage.join(self._folder, name)))
        return self._open[split]
