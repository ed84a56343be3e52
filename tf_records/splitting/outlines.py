"""What splitting needs to know of cases, and what it asks about a group of them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from tf_records.bag import SPLITS, Bag, Split, TargetValue
from tf_records.errors import InputError
from tf_records.records import Entry
from tf_records.records.groups import Group, joined_groups
from tf_records.reviews import Review, review_in


class TargetClass(NamedTuple):
    """A class of one target. All known amounts of a target count as one class, with no label."""

    target_position: int
    label: str


@dataclass(frozen=True, slots=True)
class BagOutline:
    """A case without its instances. `Bag` and `Entry` explain the fields."""

    id: str
    targets: tuple[TargetValue, ...]
    split: Split | None
    group: str | None
    photo_hashes: Sequence[str] = ()
    date: str | None = None
    review: Review | None = None

    @classmethod
    def of(cls, bag: Bag | Entry) -> Self:
        """Returns the outline of a case. Only a stored one has hashes of its photos."""
        return cls(
            id=bag.id,
            targets=bag.targets,
            split=bag.split,
            group=bag.group,
            photo_hashes=bag.photo_hashes if isinstance(bag, Entry) else (),
            date=bag.date,
            review=review_in(bag.metadata),
        )

    @property
    def classes(self) -> list[TargetClass]:
        """Returns the case's classes in all targets. Splitting keeps a case of each in training."""
        classes = []
        for position, value in enumerate(self.targets):
            if isinstance(value, tuple):
                classes += [TargetClass(position, label) for label in value]
            elif value is not None:
                classes.append(TargetClass(position, ""))
        return classes

    @property
    def is_ordinary(self) -> bool:
        """Whether it has a class and came by no review. The splits' sizes count such cases."""
        return bool(self.classes) and not self.review


Groups = Mapping[Group, Sequence[BagOutline]]
"""The cases of each group."""


def with_photo_hashes(bags: Sequence[BagOutline], written: Sequence[Entry]) -> list[BagOutline]:
    """Returns the outlines with the hashes that were found when their photos were written."""
    hashes = {entry.id: entry.photo_hashes for entry in written}
    return [replace(bag, photo_hashes=hashes.get(bag.id, ())) for bag in bags]


def grouped(bags: Sequence[BagOutline]) -> Groups:
    """Returns the cases of each group, where groups that share a photo are one."""
    groups: dict[Group, list[BagOutline]] = defaultdict(list)
    for bag, group in zip(bags, joined_groups(bags), strict=True):
        groups[group].append(bag)
    return groups


def classes_of(bags: Iterable[BagOutline]) -> set[TargetClass]:
    return {target_class for bag in bags for target_class in bag.classes}


def hash_position(group: Group) -> float:
    """Returns a group's hash as a number in [0, 1). The lowest are held out.

    It is as good as random, yet depends only on the name, so adding cases moves no group.
    """
    # Salted, because the source's own test split may come from a plain hash of the same names.
    digest = hashlib.sha256(f"split:{group.name}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def stated_split(group: Group, members: Sequence[BagOutline]) -> Split:
    """Returns the split that a group's cases state, or "train". Raises if they state two."""
    stated = {bag.split: bag.id for bag in members if bag.split and bag.split != "unused"}
    if len(stated) > 1:
        where = " and ".join(f"case {case_id!r} in {split}" for split, case_id in stated.items())
        raise InputError(
            f"Group {group.name!r} has {where}. A group must lie in one split: correct the group, "
            "or the split column, or remove that to have splits made."
        )
    return next(iter(stated), "train")


def reviewed_split(members: Sequence[BagOutline]) -> Split | None:
    """Returns the split that a group's reviews ask for, or None if none of its cases has one.

    That is "test" if any of them is a spot check, and otherwise "train".
    """
    splits = [bag.review.split for bag in members if bag.review]
    return max(splits, key=SPLITS.index, default=None)
