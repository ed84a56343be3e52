"""A records folder: its description, its index, and any bag by its position."""

import copy
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tf_records import storage
from tf_records import tf_example as schema
from tf_records.bag import ANNOTATED_TARGET, Answer, Bag, OldTargets, Split, TargetSpec, TargetValue
from tf_records.errors import InputError
from tf_records.migrations import version_1, version_2
from tf_records.reviews import Review, review_in
from tf_records.schema import Description, RecordsInfo, Schema, role_columns, table_formats
from tf_records.splitting.groups import Group, joined_groups

FORMAT_VERSION = 4
DESCRIPTION_FILE = "records.json"
INDEX_FILE = "index.jsonl"
TABLE_FILE = "table.json"
REJECTIONS_FILE = "rejections.csv"
CONTACT_SHEET_FILE = "contact_sheet.png"

Configuration = tuple[bool, ...]
"""Which sub-bags a bag has."""


@dataclass(frozen=True, slots=True, init=False)
class Entry(OldTargets):
    """All that is known of a bag without reading it."""

    id: str
    targets: tuple[TargetValue, ...]
    """A value for each of the schema's targets, in order."""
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
    columns: Mapping[str, str] = field(default_factory=dict)
    date: str | None = None

    # TEMPORARY(schema)
    further: Mapping[str, Answer] = field(default_factory=dict)
    if TYPE_CHECKING:
        labels: tuple[str, ...] | None = None
        value: float | None = None

    def __init__(self, *args: Any, **given: Any) -> None:  # TEMPORARY(schema)
        self._init(args, given)

    def asked(self, question: TargetSpec) -> "Entry":  # TEMPORARY(schema)
        answer = self.further.get(question.target_name)
        value = tuple(answer) if isinstance(answer, Sequence) else answer
        return replace(self, targets=(value,), unsure_labels=(), has_boxes=False, further={})

    def of_target(self, position: int) -> "Entry":
        """Returns the entry as it would be with only the target at this position."""
        targets = (self.targets[position],)
        if position == ANNOTATED_TARGET:
            return replace(self, targets=targets)
        return replace(self, targets=targets, unsure_labels=(), has_boxes=False, further={})

    @property
    def target(self) -> TargetValue:
        """Returns the value of the only target. Raises ValueError if there are several."""
        (value,) = self.targets
        return value

    @property
    def has_any_target(self) -> bool:
        return any(value is not None for value in self.targets)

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
            targets=self.targets,
            unsure_labels=tuple(self.unsure_labels),
            split=self.split,
            group=self.group,
            metadata=self.metadata,
            columns=self.columns,
            date=self.date,
            further=self.further,
        )


class Records:
    """Bags are known by their position in the index, and instances by their row over all bags."""

    schema: Schema
    info: RecordsInfo
    _unnarrowed: "Records | None" = None
    _hidden_targets: tuple[TargetSpec, ...] = ()  # TEMPORARY(schema)

    @property
    def description(self) -> Description:  # TEMPORARY(schema)
        made = vars(self).get("_description")
        if not made or made[0] is not self.schema or made[1] is not self.info:
            whole = replace(self.schema, targets=self.schema.targets + self._hidden_targets)
            made = self._description = (self.schema, self.info, Description.of(whole, self.info))
        return made[2]

    @description.setter
    def description(self, description: Description) -> None:  # TEMPORARY(schema)
        self.schema, self.info = description.schema, description.info
        if self._hidden_targets:
            self.schema = self.schema.of_target(0)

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
        names = self.schema.target_names[1:]
        self.entries = _read_index(folder, len(self.earlier), self.info.bag_count, names)
        self._count_rows()

    def _count_rows(self) -> None:
        names = self.description.sub_bags
        self.counts = np.array([[e.counts.get(name, 0) for name in names] for e in self.entries])
        self.first_rows = (np.cumsum(self.counts) - self.counts.ravel()).reshape(self.counts.shape)
        self.row_count = int(self.counts.sum())

    def view(self, schema: Schema | None = None, entries: list[Entry] | None = None) -> Self:
        """Returns the same cases and instances under another schema, or with edited entries."""
        view = copy.copy(self)
        vars(view).pop("class_positions", None)
        view.schema = schema or self.schema
        view.entries = self.entries if entries is None else entries
        return view

    def of_target(self, name: str) -> "Records":
        """Returns the records as they would be with only this target.

        A blank name means the first, since a model with one target has no name for it.
        """
        names = self.schema.target_names
        if name and name not in names:
            if self._hidden_targets:  # TEMPORARY(schema)
                return self.with_all_targets.of_target(name)
            raise InputError(
                f"{self.folder} lacks the model's target {name!r}. Name its column in "
                "--label_column or --value_column, and run `records` again."
            )
        if len(names) == 1:
            return self
        position = names.index(name) if name else 0
        entries = [entry.of_target(position) for entry in self.entries]
        view = self.view(self.schema.of_target(position), entries)
        view._unnarrowed = self
        view._hidden_targets = () if position else self.schema.targets[1:]  # TEMPORARY(schema)
        return view

    @property
    def with_all_targets(self) -> "Records":
        """Returns the records that `of_target` narrowed to these."""
        return self._unnarrowed or self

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

    def is_fair_sample(self, bags: np.ndarray) -> np.ndarray:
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

    def capped_rows(self, rows: np.ndarray, most: int) -> np.ndarray:
        """Past the first `most` of a sub-bag, each row gives way to one of those. 0 keeps all."""
        firsts = self.first_rows[self.locate(rows)]
        return firsts + (rows - firsts) % most if most else rows

    def stored_places(self, rows: np.ndarray) -> np.ndarray:
        """Each row's position among the instances of its bag's record."""
        return rows - self.first_rows[self.locate(rows)[0], 0]

    def amounts(self, bags: np.ndarray) -> np.ndarray:
        """[bags] float64: the amounts, and NaN where unknown."""
        return np.array([self.entries[bag].value for bag in bags], np.float64)

    def label_matrix(
        self, bags: np.ndarray, positions: Mapping[str, int] | None = None
    ) -> np.ndarray:
        """[bags, classes], 1 where the bag has the label. `positions` gives other classes."""
        return _marks(
            [self.entries[b].labels or () for b in bags], positions or self.class_positions
        )

    def label_mask(self, bags: np.ndarray, positions: Mapping[str, int]) -> np.ndarray:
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
            for entry in _read_entries(self.folder, number, self.schema.target_names[1:]):
                if entry.id in ids:
                    versions[entry.id].append((number, entry))
        return versions

    def read_case(self, bag: int) -> Bag:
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

    # TEMPORARY(schema)
    fair = is_fair_sample
    stand_ins = capped_rows
    values = amounts
    targets = label_matrix
    known = label_mask
    whole = read_case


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


def _read_entries(folder: str, number: int, names: Sequence[str]) -> list[Entry]:
    """Returns the entries that the `number`th append wrote, or with 0 the first source."""
    path = _index_path(folder, number)
    try:
        return [_entry(json.loads(line), names) for line in storage.read_bytes(path).splitlines()]
    except (json.JSONDecodeError, TypeError, AssertionError) as error:
        raise storage.damaged(path, str(error)) from error


def _read_index(folder: str, appends: int, bag_count: int, names: Sequence[str]) -> list[Entry]:
    """A later entry replaces an earlier one of the same id."""
    entries: dict[str, Entry] = {}
    for number in range(appends + 1):
        entries |= {entry.id: entry for entry in _read_entries(folder, number, names)}
    if len(entries) != bag_count:
        problem = f"it lists {len(entries)} of {bag_count} cases"
        raise storage.damaged(_index_path(folder, appends), problem)
    return [entries[name] for name in sorted(entries)]


def configuration_name(sub_bags: Sequence[str], present: Sequence[bool]) -> str:
    return "+".join(name for name, has in zip(sub_bags, present, strict=True) if has)


def _entry(stored: dict[str, Any], names: Sequence[str]) -> Entry:  # TEMPORARY(schema)
    further = map(stored.get("further", {}).get, names)
    return Entry(
        **stored, targets=(None, *(tuple(v) if isinstance(v, list) else v for v in further))
    )
