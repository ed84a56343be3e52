"""The case, here called a bag: what every source yields, and what both methods learn from.

A bag holds instances, which are photos or vectors, in named sub-bags, which users call views.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tf_records.schema import Schema

Split = Literal["train", "validation", "test", "unused"]
"""No source states "unused". Splitting by date gives it to a case that fits on neither side.

Such a case is early and its group is tested on, or it is late and its group is trained on.
"""
Corners = tuple[float, float, float, float]
"""Top, left, bottom and right, as fractions of a photo's height and width."""

TargetValue = tuple[str, ...] | float | None
"""What is known of one target of a case: its labels, its amount, or None for unknown.

An empty tuple means that none of the labels applies.
"""

ANNOTATED_TARGET = 0
"""The position of the one target whose classes boxes and unsure labels name.

A case's tf.train.Example holds the labels of this target too.
"""

SPLITS: tuple[Split, ...] = ("train", "validation", "test")
ONLY_SUB_BAG = "all"
"""The one sub-bag of a source that names no views."""
UNTAGGED_SUB_BAG = "untagged"
"""The sub-bag of the photos without a view, in a source where others have one."""
LABEL_SEPARATOR = "|"
NO_LABELS = "(none)"
"""How a table says that none of the labels applies; a blank cell means unknown."""


@dataclass(frozen=True, slots=True)
class Box:
    """A region of a photo that shows one class of the annotated target."""

    label: str
    corners: Corners


@dataclass(frozen=True, slots=True)
class Photo:
    """One photo of a case, and what has been marked on it."""

    sub_bag: str
    content: str | bytes
    """An absolute path, an `Address`, or the encoded photo itself."""
    name: str
    """The photo as the user would recognise it: its path as typed, without any secret."""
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
    """The instances of one sub-bag, where they are features already."""

    sub_bag: str
    values: np.ndarray
    """[instances, width] float32, all finite."""


def labels_in(value: TargetValue) -> tuple[str, ...]:
    """Returns the labels of a target's value: none if it is an amount or is unknown."""
    return value if isinstance(value, tuple) else ()


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Bag:
    """One case. It holds photos or vectors, never both."""

    id: str
    targets: tuple[TargetValue, ...] = ()
    """A value for each of the schema's targets, in order. A case to predict may have none."""
    photos: tuple[Photo, ...] = ()
    vectors: tuple[Vectors, ...] = ()
    unsure_labels: tuple[str, ...] = ()
    """Labels that count neither for nor against this bag, such as VOC's `difficult` ones."""
    captions: tuple[str, ...] = ()
    split: Split | None = None
    group: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    """The cells of the input columns, by name, without the blank ones."""
    date: str | None = None
    """When it happened, as 2025-03-24."""

    @property
    def has_target(self) -> bool:
        """Whether any of its targets is known."""
        return any(value is not None for value in self.targets)

    @property
    def has_content(self) -> bool:
        """Whether it has anything that records keep in a shard, and not in their index."""
        return bool(self.photos or self.vectors or self.captions)

    @property
    def instance_sub_bags(self) -> list[str]:
        """Returns the sub-bag of each photo or vector, in order."""
        photo_sub_bags = [photo.sub_bag for photo in self.photos]
        vector_sub_bags = [part.sub_bag for part in self.vectors for _ in part.values]
        return photo_sub_bags + vector_sub_bags


@dataclass(frozen=True)
class LazyBags:
    """Bags that are too large to hold, and so are read anew on each pass."""

    read: Callable[[], Iterator[Bag]]
    count: int

    def __iter__(self) -> Iterator[Bag]:
        return self.read()

    def __len__(self) -> int:
        return self.count


@dataclass(frozen=True, slots=True)
class LeftOut:
    """Something in a source that is in no bag."""

    kind: str
    """A singular noun whose plural adds an s: row, sheet, list, folder, file, photo, box label."""
    name: str
    """What the user would recognise it by."""
    origin: str
    """Where the source has it: "claims.csv, row 14"."""
    reason: str
    """The same words for all that are left out for one cause, so that they can be counted."""


@dataclass(frozen=True)
class Source:
    """The cases that a reader found at a path or in a table, and what it has to tell the user."""

    name: str
    bags: Iterable[Bag]
    """The cases in the source's order, with unique ids. Can be iterated more than once."""
    schema: Schema
    notes: tuple[str, ...] = ()
    """How the source was read, a line each, to show the user."""
    warnings: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    first_rows: Mapping[str, int] = field(default_factory=dict)
    """The number of each case's first row in the source's table, by id."""
    is_prepared: bool = False
    """Whether its photos come from records, and so are upright, reduced and sound already."""
