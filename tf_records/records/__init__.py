"""Reading a records folder: its schema, its index, and any case by its position."""

import copy
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Self

import numpy as np

from tf_records import storage
from tf_records.bag import Bag, Split, labels_in
from tf_records.errors import InputError
from tf_records.records import tf_example
from tf_records.records.groups import Group, joined_groups
from tf_records.records.index import Entry, read_index, with_target_count
from tf_records.records.revisions import (
    CONTACT_SHEET_FILE,
    DESCRIPTION_FILE,
    INDEX_FILE,
    Revision,
    read_revisions,
    revision_file,
)
from tf_records.schema import Schema, TargetSpec

__all__ = [
    "CONTACT_SHEET_FILE",
    "DESCRIPTION_FILE",
    "Configuration",
    "Entry",
    "Records",
    "configuration_name",
]

Configuration = tuple[bool, ...]
"""Whether a bag has instances in each of the schema's sub-bags."""


class Records:
    """The cases of a records folder. Their index is in memory; their instances are read on demand.

    A bag is known by its position in `entries`, which are sorted by id. An instance is known by
    its row: rows count through all bags, and within a bag through its sub-bags.

    Whatever speaks of classes, labels or amounts needs records of one target: see `of_target`.

    Attributes:
        schema: The targets and inputs of the cases.
        info: The fingerprint, and what else is known of the folder.
        entries: The index entry of each bag.
        counts: [bags, sub_bags], the number of instances.
        first_rows: [bags, sub_bags], the row of the first instance.
        row_count: The number of instances in all.
        revisions: The first source's revision and each append's, up to the one that is open.
        indexes: For each of those, the entries that it added or changed.
        has_later_revisions: Whether the folder has grown since the one that is open.
    """

    _unnarrowed: "Records | None" = None
    """The records with all targets, if these were narrowed to one of them."""

    def __init__(self, folder: str, fingerprint: str | None = None) -> None:
        """Opens the revision that has this `fingerprint`, or else the latest."""
        revisions = read_revisions(folder)
        fingerprints = [revision.info.fingerprint for revision in revisions]
        if fingerprint in fingerprints:
            revisions = revisions[: fingerprints.index(fingerprint) + 1]
        indexes = [
            read_index(_index_path(folder, number), revision)
            for number, revision in enumerate(revisions)
        ]
        self._open(folder, revisions, indexes, revisions[-1].schema)
        self.has_later_revisions: bool = self.info.fingerprint != fingerprints[-1]

    @staticmethod
    def in_memory(
        folder: str, revisions: list[Revision], indexes: Sequence[Sequence[Entry]], schema: Schema
    ) -> "Records":
        """Returns a folder's records from an index for each revision, and reads no file."""
        records = object.__new__(Records)
        records._open(folder, revisions, indexes, schema)
        records.has_later_revisions = False
        return records

    def _open(
        self,
        folder: str,
        revisions: list[Revision],
        indexes: Sequence[Sequence[Entry]],
        schema: Schema,
    ) -> None:
        """Sets the attributes from the revisions' indexes. A later entry replaces one of its id."""
        self.folder = folder
        self.revisions = revisions
        self.schema = schema
        self.info = revisions[-1].info
        self.indexes = [with_target_count(index, len(self.schema.targets)) for index in indexes]
        by_id = {entry.id: entry for index in self.indexes for entry in index}
        if len(by_id) != self.info.bag_count:
            problem = f"it lists {len(by_id)} of {self.info.bag_count} cases"
            raise storage.damaged(_index_path(folder, len(revisions) - 1), problem)
        self.entries = [by_id[case_id] for case_id in sorted(by_id)]
        self._count_rows()

    def _count_rows(self) -> None:
        """Sets `counts`, `first_rows` and `row_count` from the entries."""
        names = self.schema.sub_bags
        counts = (entry.counts.get(name, 0) for entry in self.entries for name in names)
        self.counts = np.fromiter(counts, int).reshape(len(self.entries), len(names))
        sizes = self.counts.ravel()
        self.first_rows = (np.cumsum(sizes) - sizes).reshape(self.counts.shape)
        self.row_count = int(sizes.sum())

    # Other `Records` of the same folder. "View" here is as in a database, and is no sub-bag.

    def view(self, schema: Schema | None = None, entries: list[Entry] | None = None) -> Self:
        """Returns a shallow copy of the records, under another schema or with edited entries.

        The cases, their order and their instances must be the same, since the counts are shared.
        """
        view = copy.copy(self)
        # These cached properties depend on the targets or entries, so the copy computes its own.
        for cached in ("class_positions", "_target_views", "splits", "has_target", "_was_picked"):
            vars(view).pop(cached, None)
        if schema is not None:
            view.schema = schema
        if entries is not None:
            view.entries = entries
        return view

    def of_target(self, name: str) -> "Records":
        """Returns the records as they would be with only this target.

        A blank name means the first, since a model with one target has no name for it.
        """
        names = self.schema.target_names
        if name and name not in names:
            raise InputError(
                f"{self.folder} lacks the model's target {name!r}. Name its column in "
                "--label_column or --value_column, and run `records` again."
            )
        position = names.index(name) if name else 0
        return self._target_views[position] if len(names) > 1 else self

    @property
    def by_target(self) -> list["Records"]:
        """Returns `of_target` for each target, in order."""
        return [self.of_target(name) for name in self.schema.target_names]

    @cached_property
    def _target_views(self) -> list["Records"]:
        """Returns the records narrowed to each target. Cached, since that copies every entry."""
        views: list[Records] = []
        for position in range(len(self.schema.targets)):
            entries = [entry.of_target(position) for entry in self.entries]
            view = self.view(self.schema.of_target(position), entries)
            view._unnarrowed = self
            views.append(view)
        return views

    @property
    def with_all_targets(self) -> "Records":
        """Returns the records that `of_target` narrowed to these, or else these."""
        return self._unnarrowed or self

    def latest(self) -> "Records":
        """Returns the folder's latest revision. Records of one target keep to that target."""
        if not self.has_later_revisions:
            return self
        latest = Records(self.folder)
        if len(self.schema.targets) > 1:
            return latest
        return latest.of_target(self.schema.target.name)

    def with_new_targets(self, targets: Sequence[TargetSpec]) -> "Records":
        """Returns the records with these targets too, which are unknown for every case."""
        if not targets:
            return self
        schema = replace(self.schema, targets=(*self.schema.targets, *targets))
        return Records.in_memory(self.folder, self.revisions, self.indexes, schema)

    def with_revision(self, revision: Revision, entries: Sequence[Entry]) -> "Records":
        """Returns the records after an append that wrote these entries, without reading a file."""
        revisions = [*self.revisions, revision]
        return Records.in_memory(self.folder, revisions, [*self.indexes, entries], revision.schema)

    def entry_history(self, ids: Collection[str]) -> dict[str, dict[int, Entry]]:
        """Returns every entry that these cases have had, by id and by the revision's number."""
        history: dict[str, dict[int, Entry]] = defaultdict(dict)
        for number, index in enumerate(self.indexes):
            for entry in index:
                if entry.id in ids:
                    history[entry.id][number] = entry
        return dict(history)

    def photo_hashes_ever(self, ids: Collection[str]) -> set[str]:
        """Returns the hashes of the photos that these cases have had in any revision."""
        entries = (entry for index in self.indexes for entry in index if entry.id in ids)
        return {digest for entry in entries for digest in entry.photo_hashes}

    # Cases.

    @property
    def holds_photos(self) -> bool:
        return self.schema.feature_width is None

    @cached_property
    def positions(self) -> dict[str, int]:
        """Returns each bag's position, by its id."""
        return {entry.id: position for position, entry in enumerate(self.entries)}

    def positions_now(self, stored: np.ndarray) -> np.ndarray:
        """Returns the bags that a run stored by position, with -1 for one that was erased since."""
        revision = self.revisions[-1]
        erased = np.array(revision.erased_positions, int)
        return np.where(np.isin(stored, erased), -1, stored - erased.searchsorted(stored))

    def labelled(self, *splits: Split) -> np.ndarray:
        """Returns the positions of the bags in these splits that have a known target.

        A case that was picked for review for being hard is no fair test. If its group is in the
        test split it can't be trained on either, so it is never returned.
        """
        is_unfair_test = (self.splits == "test") & self._was_picked
        return np.flatnonzero(np.isin(self.splits, splits) & self.has_target & ~is_unfair_test)

    def is_fair_sample(self, bags: np.ndarray) -> np.ndarray:
        """Returns [bags] bool: False for a case that was picked for review for being hard."""
        return ~self._was_picked[np.asarray(bags, int)]

    @cached_property
    def splits(self) -> np.ndarray:
        """Returns [bags] object: each bag's split."""
        return np.array([entry.split for entry in self.entries], object)

    @cached_property
    def has_target(self) -> np.ndarray:
        """Returns [bags] bool: whether any of a bag's targets is known."""
        return np.array([entry.has_target for entry in self.entries], bool)

    @cached_property
    def _was_picked(self) -> np.ndarray:
        return np.array([entry.was_picked for entry in self.entries], bool)

    @cached_property
    def groups(self) -> list[Group]:
        """Returns each bag's group. Bags that share a photo are in one."""
        if self._unnarrowed:
            return self._unnarrowed.groups
        return joined_groups(self.entries, across_splits=True)

    @cached_property
    def group_numbers(self) -> np.ndarray:
        """Returns [bags] int: `groups`, numbered from 0 in the order that they first come."""
        if self._unnarrowed:
            return self._unnarrowed.group_numbers
        numbers: dict[Group, int] = {}
        return np.array([numbers.setdefault(group, len(numbers)) for group in self.groups])

    @cached_property
    def dates(self) -> np.ndarray | None:
        """Returns [bags] str, or None without a date column. An undated bag's "" sorts first."""
        if not self.schema.dates:
            return None
        return np.array([entry.date or "" for entry in self.entries])

    # The values of the only target.

    @cached_property
    def class_positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.schema.target.classes)}

    def amounts(self, bags: np.ndarray) -> np.ndarray:
        """Returns [bags] float64: the amounts, and NaN for a case without one."""
        values = (self.entries[bag].target for bag in bags)
        amounts = [None if isinstance(value, tuple) else value for value in values]
        return np.array(amounts, np.float64)

    def label_matrix(
        self, bags: np.ndarray, positions: Mapping[str, int] | None = None
    ) -> np.ndarray:
        """Returns [bags, classes] float32: 1 where the bag has the label.

        `positions` gives each class's column, for a model whose classes are not the records'.
        """
        labels = [labels_in(self.entries[bag].target) for bag in bags]
        return _multi_hot(labels, positions or self.class_positions)

    def label_mask(self, bags: np.ndarray, positions: Mapping[str, int]) -> np.ndarray:
        """Returns [bags, classes] float32: 0 for an unsure label, which counts neither way."""
        unsure = [positions.keys() & self.entries[bag].unsure_labels for bag in bags]
        return 1 - _multi_hot(unsure, positions)

    # Instances.

    def rows(self, bags: np.ndarray) -> np.ndarray:
        """Returns the rows of all instances of these bags, bag by bag."""
        sizes = self.counts[bags].sum(axis=1)
        starts_in_result = np.cumsum(sizes) - sizes
        # A bag's rows are consecutive, so each is its position in the result plus its bag's shift.
        shifts = self.first_rows[bags, 0] - starts_in_result
        return np.arange(sizes.sum()) + np.repeat(shifts, sizes)

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the position of each row's bag, and of its sub-bag."""
        # An empty sub-bag has the same first row as the next, and "right" passes over it.
        flat_positions = np.searchsorted(self.first_rows.ravel(), rows, side="right") - 1
        return np.divmod(flat_positions, self.counts.shape[1])

    def capped_rows(self, rows: np.ndarray, most: int) -> np.ndarray:
        """Returns the rows that stand in for these if each sub-bag uses only its first `most`.

        A later row wraps round: with `most` = 2, a sub-bag's five rows become its 0, 1, 0, 1, 0. A
        `most` of 0 means no limit.
        """
        if not most:
            return rows
        first_rows = self.first_rows[self.locate(rows)]
        return first_rows + (rows - first_rows) % most

    def positions_in_record(self, rows: np.ndarray) -> np.ndarray:
        """Returns each row's position among the instances of its bag's tf.train.Example."""
        bags, _ = self.locate(rows)
        return rows - self.first_rows[bags, 0]

    @cached_property
    def photo_hashes(self) -> list[str]:
        """Returns the hash of each row's photo."""
        return [digest for entry in self.entries for digest in entry.photo_hashes]

    @cached_property
    def cases_per_photo(self) -> Counter[str]:
        """Returns how many cases have each photo, by its hash."""
        return Counter(digest for entry in self.entries for digest in set(entry.photo_hashes))

    # Reading the shards.

    def read(self, bag: int) -> Bag:
        """Returns a bag's id, targets, instances and captions. `read_case` gives the rest too."""
        return self._read_example(self.entries[bag])

    def read_all(self, bags: np.ndarray) -> Iterator[Bag]:
        return (self.read(bag) for bag in bags)

    def read_case(self, bag: int) -> Bag:
        """Returns all that the shard and the index hold of a case, such as its columns."""
        return _with_content(self.entries[bag], self.read(bag))

    def read_entry(self, entry: Entry) -> Bag:
        """Returns what `read_case` does, for any entry, even an old one of `entry_history`."""
        return _with_content(entry, self._read_example(entry))

    def read_photos(self, rows: np.ndarray) -> Iterator[bytes]:
        """Yields each row's encoded photo. Rows of one bag that follow each other share a read."""
        bags, _ = self.locate(rows)
        places = zip(bags.tolist(), self.positions_in_record(rows).tolist(), strict=True)
        for bag, places_in_bag in groupby(places, key=itemgetter(0)):
            photos = tf_example.parse_photos(self._read_record(self.entries[bag]))
            yield from (photos[position] for _, position in places_in_bag)

    def _read_example(self, entry: Entry) -> Bag:
        return replace(tf_example.parse(self._read_record(entry)), targets=entry.targets)

    def _read_record(self, entry: Entry) -> bytes:
        """Returns a case's bytes in its shard. Raises InputError if they have changed."""
        path = storage.join(self.folder, entry.shard)
        record = storage.read_range(path, entry.offset, entry.length)
        if zlib.crc32(record) != entry.checksum:
            raise storage.damaged(path, f"case {entry.id!r} does not match its checksum")
        return record


def configuration_name(sub_bags: Sequence[str], present: Sequence[bool]) -> str:
    """Returns the names of the sub-bags that are present, such as "front+side"."""
    return "+".join(name for name, is_present in zip(sub_bags, present, strict=True) if is_present)


def _index_path(folder: str, revision_number: int) -> str:
    return storage.join(folder, revision_file(revision_number, INDEX_FILE))


def _with_content(entry: Entry, content: Bag) -> Bag:
    """Joins what the index holds of a case with what its shard holds."""
    return replace(
        entry.bag, photos=content.photos, vectors=content.vectors, captions=content.captions
    )


def _multi_hot(labels: Sequence[Iterable[str]], positions: Mapping[str, int]) -> np.ndarray:
    """Returns [len(labels), classes] float32, with 1 in the column of each of a row's labels."""
    matrix = np.zeros((len(labels), len(positions)), np.float32)
    for row, names in enumerate(labels):
        for name in names:
            matrix[row, positions[name]] = 1
    return matrix
