"""The index: a line of JSON for each case that a revision added or changed."""

import gc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any

from tf_records import storage
from tf_records.bag import ANNOTATED_TARGET, Bag, Split, TargetValue
from tf_records.migrations.records import entries_json
from tf_records.records.revisions import FORMAT_VERSION, Revision
from tf_records.reviews import Review, review_in


@dataclass(frozen=True, slots=True)
class Entry:
    """All that is known of a case without reading its shard. `Bag` explains the shared fields."""

    id: str
    targets: tuple[TargetValue, ...]
    """A value for each of the schema's targets, in order."""
    unsure_labels: Sequence[str]
    split: Split
    group: str | None
    metadata: Mapping[str, str]
    counts: Mapping[str, int]
    """The number of instances in each sub-bag. They are stored in the order of those names."""
    photo_hashes: Sequence[str]
    photo_side: int
    """The longest side among the stored photos, in pixels."""
    has_boxes: bool
    has_proposals: bool
    has_captions: bool
    shard: str
    """The name of the TFRecord file that holds the case."""
    offset: int
    """The byte of the shard at which the case's tf.train.Example starts."""
    length: int
    checksum: int
    """The CRC-32 of those `length` bytes."""
    columns: Mapping[str, str] = field(default_factory=dict)
    date: str | None = None

    def of_target(self, position: int) -> "Entry":
        """Returns the entry as it would be with only the target at this position."""
        targets = (self.targets[position],)
        if position == ANNOTATED_TARGET:
            return replace(self, targets=targets)
        # Unsure labels and boxes name classes of the annotated target only.
        return replace(self, targets=targets, unsure_labels=(), has_boxes=False)

    @property
    def target(self) -> TargetValue:
        """Returns the value of the only target. Raises ValueError if there are several."""
        if len(self.targets) != 1:
            raise ValueError(f"Case {self.id!r} has several targets. Use Records.of_target.")
        return self.targets[0]

    @property
    def labels(self) -> tuple[str, ...] | None:
        """Returns the labels of the only target, or None if it is unknown or an amount."""
        return self.target if isinstance(self.target, tuple) else None

    @property
    def has_target(self) -> bool:
        """Whether any of its targets is known."""
        return self.targets.count(None) < len(self.targets)

    @property
    def review(self) -> Review | None:
        """Returns how the case came to be reviewed, or None if it did not come by a review."""
        return review_in(self.metadata)

    @property
    def was_picked(self) -> bool:
        """Whether it was reviewed for being hard, not drawn at random. No metric counts it then."""
        review = self.review
        return review is not None and not review.is_spot_check

    @property
    def bag(self) -> Bag:
        """Returns the case without its instances and captions, which are in the shard."""
        return Bag(
            id=self.id,
            targets=self.targets,
            unsure_labels=tuple(self.unsure_labels),
            split=self.split,
            group=self.group,
            metadata=self.metadata,
            columns=self.columns,
            date=self.date,
        )


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Turns off Python's cyclic garbage collector during the block.

    Its scans would take most of the time of reading a large index, which has no cycles to find.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_garbage_collection_paused()
def read_index(path: str, revision: Revision) -> list[Entry]:
    """Returns the entries in the index that `revision` wrote."""
    if revision.index_version < FORMAT_VERSION:
        converted = entries_json(path, revision.schema.target_names)
        entries: Iterable[Entry] = storage.from_json(converted, list[Entry], path)
    else:
        entries = _sharing_equal_values(storage.read_json_lines(path, Entry))
    erased_ids = set(revision.erasing)
    return [entry for entry in entries if entry.id not in erased_ids]


def _sharing_equal_values(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yields the entries, with one object for a value that many have. That halves their memory."""
    values: dict[Any, Any] = {}
    all_counts: dict[tuple, Mapping[str, int]] = {}
    no_labels: Sequence[str] = []
    no_cells: Mapping[str, str] = {}
    # The entries are frozen, and nobody else has them yet.
    set_field = object.__setattr__
    for entry in entries:
        for name in ("targets", "group", "shard", "date"):
            value = getattr(entry, name)
            set_field(entry, name, values.setdefault(value, value))
        set_field(entry, "counts", all_counts.setdefault(tuple(entry.counts.items()), entry.counts))
        set_field(entry, "unsure_labels", entry.unsure_labels or no_labels)
        set_field(entry, "metadata", entry.metadata or no_cells)
        cells = {name: values.setdefault(cell, cell) for name, cell in entry.columns.items()}
        set_field(entry, "columns", cells or no_cells)
        yield entry


def write_index(path: str, entries: Iterable[Entry]) -> None:
    """Writes an index in today's format."""
    names = [entry_field.name for entry_field in fields(Entry)]
    lines = ({name: getattr(entry, name) for name in names} for entry in entries)
    storage.write_json_lines(path, lines)


def with_target_count(entries: Sequence[Entry], count: int) -> Sequence[Entry]:
    """Returns one revision's entries with None for each target that a later revision added."""
    if not entries or len(entries[0].targets) == count:
        return entries
    unknown = (None,) * (count - len(entries[0].targets))
    return [replace(entry, targets=entry.targets + unknown) for entry in entries]
