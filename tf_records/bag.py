"""The bag: what every source yields, and what both methods learn from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

Split = Literal["train", "validation", "test", "unused"]
"""No source states "unused". It is for a dated case whose group is on the test's other side."""
ColumnKind = Literal["number", "category", "date", "text"]
Corners = tuple[float, float, float, float]
"""Top, left, bottom and right, as fractions of a photo's height and width."""

Answer = Sequence[str] | float
"""A case's labels, or its amount."""

SPLITS: tuple[Split, ...] = ("train", "validation", "test")
ONLY_SUB_BAG = "all"
UNTAGGED_SUB_BAG = "untagged"
LABEL_SEPARATOR = "|"
NO_LABELS = "(none)"
"""How a table says that none of the labels applies; a blank cell means unknown."""


@dataclass(frozen=True, slots=True)
class Box:
    label: str
    corners: Corners


@dataclass(frozen=True, slots=True)
class Photo:
    sub_bag: str
    content: str | bytes
    """An absolute path, or the encoded photo itself."""
    name: str
    """The photo as the user would recognise it: its path as typed."""
    origin: str
    """Where the source lists it, for messages: "claims.csv, row 14"."""
    boxes: tuple[Box, ...] | None = None
    """None when the photo was not annotated; empty when it was, and shows nothing."""
    proposals: np.ndarray | None = None
    """The user's candidate regions, [regions, 4] float32 corners."""
    annotated_size: tuple[int, int] | None = None
    """The width and height that boxes and proposals were drawn on, where the source says."""


@dataclass(frozen=True, slots=True)
class Vectors:
    """Instances that are already features."""

    sub_bag: str
    values: np.ndarray
    """[instances, width] float32, all finite."""


@dataclass(frozen=True, slots=True)
class Column:
    """An input column or the amount, and how its cells are read wherever they come."""

    name: str
    kind: ColumnKind
    decimal_comma: bool | None = None
    """What 1.200 and 1,200 mean. None where nothing has settled it."""
    day_first: bool | None = None
    """What 03/04/2025 means. None where nothing has settled it."""
    unit: str = ""
    """Of its numbers, such as kg or €, if any cell named one."""
    placeholders: Sequence[str] = ()
    """The values, such as -999, that stand for a blank in it."""
    is_boolean: bool = False
    """Whether it holds only true and false, so that TRUE, yes and 1 are one value."""
    counts_percent: bool = False
    """Whether its bare numbers are on a scale of 0 to 100, so that 50% is 50 and not 0.5."""
    nan_word: str = ""
    """None or NA, if that is one of its categories and it had no blank. pandas reads it as NaN."""

    def __post_init__(self) -> None:
        """JSON gives a list."""
        object.__setattr__(self, "placeholders", tuple(self.placeholders))

    @property
    def convention(self) -> bool | None:
        return self.day_first if self.kind == "date" else self.decimal_comma

    def with_convention(self, convention: bool | None) -> "Column":
        if self.kind == "date":
            return replace(self, day_first=convention)
        return replace(self, decimal_comma=convention)


@dataclass(frozen=True)
class TargetSpec:
    """What a target asks of a case. The first target's fields are in the records' `Description`."""

    target_name: str
    task: str
    classes: Sequence[str] = ()
    declared_classes: Sequence[str] = ()
    amount: Column | None = None
    label_type: str = "str"
    class_descriptions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Bag:
    """One case. It holds photos or vectors, never both."""

    id: str
    labels: tuple[str, ...] | None
    """None when unknown; empty when none of the labels applies."""
    photos: tuple[Photo, ...] = ()
    vectors: tuple[Vectors, ...] = ()
    unsure_labels: tuple[str, ...] = ()
    """Labels that count neither for nor against this bag, such as VOC's `difficult` ones."""
    captions: tuple[str, ...] = ()
    split: Split | None = None
    group: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    value: float | None = None
    """The target, where that is an amount and is known."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The cells of the input columns, by name, without the blank ones."""
    date: str | None = None
    """When it happened, as 2025-03-24."""
    further: Mapping[str, Answer] = field(default_factory=dict)
    """What is known of the targets after the first, by their names."""

    @property
    def instance_sub_bags(self) -> list[str]:
        """The sub-bag of each photo or vector, in order."""
        of_vectors = [part.sub_bag for part in self.vectors for _ in part.values]
        return [photo.sub_bag for photo in self.photos] + of_vectors


@dataclass(frozen=True, slots=True)
class LeftOut:
    """Something in a source that is in no bag."""

    kind: str
    """A singular noun whose plural adds an s: row, sheet, list, folder, file, photo, box label."""
    name: str
    """As the user would recognise it."""
    origin: str
    """Where the source has it: "claims.csv, row 14"."""
    reason: str
    """The same words for all that are left out for one cause, so that they can be counted."""


@dataclass(frozen=True)
class Source:
    name: str
    bags: Iterable[Bag]
    """In the source's order, with unique ids. Can be iterated more than once."""
    method: str
    """The model that suits this kind of source."""
    task: str
    """The name of what its targets ask for, such as one_label or several_labels."""
    classes: tuple[str, ...] = ()
    """The classes, where the format declares them; otherwise they follow from the bags."""
    notes: tuple[str, ...] = ()
    """How the source was read, a line each, to show the user."""
    warnings: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    feature_names: tuple[str, ...] = ()
    """Of the vectors' features, in order, where the source names them."""
    columns: tuple[Column, ...] = ()
    amount: Column | None = None
    """The column of its amounts."""
    dates: Column | None = None
    """The column that says when each case happened."""
    first_rows: Mapping[str, int] = field(default_factory=dict)
    """By id, the number of each case's first row in the source's own table."""
    target_name: str = ""
    """Only where there are several targets."""
    further_targets: tuple[TargetSpec, ...] = ()
    label_type: str = "str"
    class_descriptions: Mapping[str, str] = field(default_factory=dict)
    is_prepared: bool = False
    """Whether its photos come from records, and so are upright, reduced and sound already."""

    @property
    def value_name(self) -> str:
        return self.amount.name if self.amount else ""
