"""A records folder: its description, its index, and any bag by its position."""

import copy
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tf_records import storage
from tf_records import tf_example as schema
from tf_records.bag import Answer, Bag, Split, TargetSpec
from tf_records.errors import InputError
from tf_records.migrations import version_1, version_2
from tf_records.reviews import Review, review_in
from tf_records.schema import Description, role_columns, table_formats
from tf_records.splitting.groups import Group, joined_groups

FORMAT_VERSION = 4
DESCRIPTION_FILE = "records.json"
INDEX_FILE = "index.jsonl"
TABLE_FILE = "table.json"
REJECTIONS_FILE = "rejections.csv"
CONTACT_SHEET_FILE = "contact_sheet.png"

Configuration = tuple[bool, ...]
"""Which sub-bags a bag has."""


@dataclass(frozen=True, slots=True)
class Entry:
    """All that is known of a bag without reading it."""

    id: str
    labels: Sequence[str] | None
    unsure_labels: Sequence[str]
    split: Split
    group: str | None
    metadata: Mapping[str, str]
    counts: Mapping[str, int]
    """Instances by sub-bag. Instances are stored in the order of their sub-bags' names."""
    photo_hashes: Sequence[str]
    photo_side: int
    """The longest side among the stored photos."""
    has_boxes: bool
    has_proposals: bool
    has_captions: bool
    shard: str
    offset: int
    length: int
    checksum: int
    value: float | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    date: str | None = None
    further: Mapping[str, Answer] = field(default_factory=dict)

    def asked(self, question: TargetSpec) -> "Entry":
        """With a further target in place of the first, to which any boxes belong."""
        answer = self.further.get(question.target_name)
        known: Any = {
            "labels": None,
            "value": None,
            "value" if question.amount else "labels": answer,
        }
        return replace(self, **known, unsure_labels=(), has_boxes=False, further={})

    @property
    def review(self) -> Review | None:
        return review_in(self.metadata)

    @property
    def was_picked(self) -> bool:
        """For being hard. Such a case teaches, and makes no figure."""
        return bool(self.review and not self.review.is_spot_check)

    @property
    def has_target(self) -> bool:
        return self.labels is not None or self.value is not None

    @property
    def bag(self) -> Bag:
        """Without its instances and captions, which are in the shard."""
        return Bag(
            id=self.id,
            labels=None if self.labels is None else tuple(self.labels),
            unsure_labels=tuple(self.unsure_labels),
            split=self.split,
            group=self.group,
            metadata=self.metadata,
            value=self.value,
            columns=self.columns,
            date=self.date,
            further=self.further,
        )


class Records:
    """Bags are known by their position in the index, and instances by their row over all bags."""

    def __init__(self, folder: str, fingerprint: str | None = None) -> None:
        """With the `fingerprint` that they had before cases were appended, as they were then."""
        self.folder = folder
        path = storage.join(folder, DESCRIPTION_FILE)
        if not storage.exists(path):
            raise InputError(
                f"{folder} holds no finished records ({DESCRIPTION_FILE} is missing). Make them "
                f"with: nested-mil records --source=PATH --out={folder}"
            )
        described = storage.read_json(path)
        version = described.pop("format_version")
        storage.check_format_version(path, version, FORMAT_VERSION)
        earlier = described.pop("earlier", [])
        described = version_1.description(described) if version == 1 else described
        stages = [
            Description.from_json(version_2.description(own) if version == 2 else own)
            for own in (*earlier, described)
        ]
        marks = [stage.fingerprint for stage in stages]
        *self.earlier, self.description = stages[
            : marks.index(fingerprint) + 1 if fingerprint in marks else None
        ]
        flags = [stage.source_flags for stage in (*self.earlier, self.description)]
        self.description = replace(
            self.description, table_formats=table_formats(flags), role_columns=role_columns(flags)
        )
        self.has_grown = self.description.fingerprint != marks[-1]
        self.entries = _read_index(folder, len(self.earlier), self.description.bag_count)
        self._count_rows()

    def _count_rows(self) -> None:
        names = self.description.sub_bags
        self.counts = np.array([[e.counts.get(name, 0) for name in names] for e in self.entries])
        self.first_rows = (np.cumsum(self.counts) - self.counts.ravel()).reshape(self.counts.shape)
        self.row_count = int(self.counts.sum())

    def of_target(self, name: str) -> "Records":
        """As if it were the only one. A model with one target has no name for it."""
        first, *further = self.description.questions
        if name in ("", first.target_name):
            return self
        question = next((own for own in further if own.target_name == name), None)
        if question is None:
            raise InputError(
                f"{self.folder} lacks the model's target {name!r}. Name its column in "
                "--label_column or --value_column, and run `records` again."
            )
        view, data = copy.copy(self), self.description
        vars(view).pop("class_positions", None)
        method = "nested" if question.amount else data.method
        view.description = replace(data, **vars(question), method=method, further_targets=())
        view.entries = [entry.asked(question) for entry in self.entries]
        return view

    @property
    def by_target(self) -> list["Records"]:
        return [self.of_target(own.target_name) for own in self.description.questions]

    @property
    def holds_photos(self) -> bool:
        return self.description.feature_width is None

    def labelled(self, *splits: Split) -> np.ndarray:
        """The positions of the bags in these splits whose targets are known.

        A picked case that its group took into the test split is of no use, and is in none.
        """
        return np.flatnonzero(
            [
                e.split in splits and e.has_target and not (e.split == "test" and e.was_picked)
                for e in self.entries
            ]
        )

    def fair(self, bags: np.ndarray) -> np.ndarray:
        """Marks those that were not picked for being hard."""
        return np.array([not self.entries[bag].was_picked for bag in bags], bool)

    def rows(self, bags: np.ndarray) -> np.ndarray:
        """The rows of all instances of these bags, bag by bag."""
        sizes = self.counts[bags].sum(axis=1)
        shifts = self.first_rows[bags, 0] - (np.cumsum(sizes) - sizes)
        return np.arange(sizes.sum()) + np.repeat(shifts, sizes)

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bag and the sub-bag of each row."""
        places = np.searchsorted(self.first_rows.ravel(), rows, side="right") - 1
        return np.divmod(places, self.counts.shape[1])

    def stand_ins(self, rows: np.ndarray, most: int) -> np.ndarray:
        """Past the first `most` of a sub-bag, each row gives way to one of those. 0 keeps all."""
        firsts = self.first_rows[self.locate(rows)]
        return firsts + (rows - firsts) % most if most else rows

    def stored_places(self, rows: np.ndarray) -> np.ndarray:
        """Each row's position among the instances of its bag's record."""
        return rows - self.first_rows[self.locate(rows)[0], 0]

    def values(self, bags: np.ndarray) -> np.ndarray:
        """[bags] float64: the amounts, and NaN where unknown."""
        return np.array([self.entries[bag].value for bag in bags], np.float64)

    def targets(self, bags: np.ndarray, positions: Mapping[str, int] | None = None) -> np.ndarray:
        """[bags, classes], 1 where the bag has the label. `positions` gives other classes."""
        return _marks(
            [self.entries[b].labels or () for b in bags], positions or self.class_positions
        )

    def known(self, bags: np.ndarray, positions: Mapping[str, int]) -> np.ndarray:
        """[bags, classes], 0 where a label counts neither for nor against the bag."""
        unsure = [positions.keys() & self.entries[bag].unsure_labels for bag in bags]
        return 1 - _marks(unsure, positions)

    @cached_property
    def class_positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.description.classes)}

    @cached_property
    def photo_hashes(self) -> list[str]:
        """By row."""
        return [digest for entry in self.entries for digest in entry.photo_hashes]

    @cached_property
    def photo_holders(self) -> Counter[str]:
        """How many bags have each photo, by its hash."""
        return Counter(digest for entry in self.entries for digest in set(entry.photo_hashes))

    @cached_property
    def positions(self) -> dict[str, int]:
        return {entry.id: position for position, entry in enumerate(self.entries)}

    @cached_property
    def groups(self) -> list[Group]:
        """By bag. Bags that share a photo are in one."""
        return joined_groups(self.entries, across_splits=True)

    @cached_property
    def group_numbers(self) -> np.ndarray:
        numbers: dict[Group, int] = {}
        return np.array([numbers.setdefault(group, len(numbers)) for group in self.groups])

    @cached_property
    def dates(self) -> np.ndarray | None:
        """By bag, if folds go forward in time. A bag without one has "", which comes first."""
        return np.array([e.date or "" for e in self.entries]) if self.description.dates else None

    @property
    def declared_classes(self) -> Sequence[str]:
        """Before version 3 named them, only a class that began without a bag is known to be."""
        if declared := self.description.declared_classes:
            return declared
        first = self.as_first_written()
        used = {name for e in first.entries for name in (*(e.labels or ()), *e.unsure_labels)}
        return [name for name in first.description.classes if name not in used]

    def as_first_written(self) -> "Records":
        return Records(self.folder, self.earlier[0].fingerprint) if self.earlier else self

    def latest(self) -> "Records":
        return (
            Records(self.folder).of_target(self.description.target_name) if self.has_grown else self
        )

    def versions(self, ids: Collection[str]) -> dict[str, list[tuple[int, Entry]]]:
        """Lists each entry that these cases have had, with the number of the append that wrote it.

        The first source is number 0.
        """
        if not ids:
            return {}
        versions = defaultdict(list)
        for number in range(len(self.earlier) + 1):
            for entry in _read_entries(self.folder, number):
                if entry.id in ids:
                    versions[entry.id].append((number, entry))
        return versions

    def whole(self, bag: int) -> Bag:
        return self.whole_of(self.entries[bag])

    def whole_of(self, entry: Entry) -> Bag:
        """Returns all that the shard and the index hold of a case."""
        content = self._content(entry)
        return replace(
            entry.bag, photos=content.photos, vectors=content.vectors, captions=content.captions
        )

    def read(self, bag: int) -> Bag:
        return self._content(self.entries[bag])

    def _content(self, entry: Entry) -> Bag:
        path = storage.join(self.folder, entry.shard)
        record = storage.read_range(path, entry.offset, entry.length)
        if zlib.crc32(record) != entry.checksum:
            raise storage.damaged(path, f"case {entry.id!r} does not match its checksum")
        return schema.parse(record)

    def read_all(self, bags: np.ndarray) -> Iterator[Bag]:
        return (self.read(bag) for bag in bags)


def _marks(labels: Sequence[Iterable[str]], positions: Mapping[str, int]) -> np.ndarray:
    marks = np.zeros((len(labels), len(positions)), np.float32)
    for row, names in enumerate(labels):
        for name in names:
            marks[row, positions[name]] = 1
    return marks


def added_name(number: int, name: str) -> str:
    """Of a file that the `number`th append wrote."""
    return f"added-{number}.{name}"


def _index_path(folder: str, number: int) -> str:
    return storage.join(folder, added_name(number, INDEX_FILE) if number else INDEX_FILE)


def _read_entries(folder: str, number: int) -> list[Entry]:
    """Returns the entries that the `number`th append wrote, or with 0 the first source."""
    path = _index_path(folder, number)
    try:
        return [Entry(**json.loads(line)) for line in storage.read_bytes(path).splitlines()]
    except (json.JSONDecodeError, TypeError) as error:
        raise storage.damaged(path, str(error)) from error


def _read_index(folder: str, appends: int, bag_count: int) -> list[Entry]:
    """A later entry replaces an earlier one of the same id."""
    entries: dict[str, Entry] = {}
    for number in range(appends + 1):
        entries |= {entry.id: entry for entry in _read_entries(folder, number)}
    if len(entries) != bag_count:
        problem = f"it lists {len(entries)} of {bag_count} cases"
        raise storage.damaged(_index_path(folder, appends), problem)
    return [entries[name] for name in sorted(entries)]


def configuration_name(sub_bags: Sequence[str], present: Sequence[bool]) -> str:
    return "+".join(name for name, has in zip(sub_bags, present, strict=True) if has)
