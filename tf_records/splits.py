"""Making the splits that a source leaves open."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from tf_records.bag import Split
from tf_records.errors import InputError
from tf_records.groups import Group, joined_groups
from tf_records.records import Entry

HELD_OUT_SHARE = 0.15


@dataclass(frozen=True, slots=True)
class BagOutline:
    """What splitting needs to know of a bag."""

    id: str
    labels: Sequence[str] | None
    split: Split | None
    group: str | None
    value: float | None = None
    photo_hashes: Sequence[str] = ()

    @classmethod
    def of(cls, entry: Entry) -> Self:
        return cls(
            entry.id, entry.labels, entry.split, entry.group, entry.value, entry.photo_hashes
        )

    @property
    def classes(self) -> Sequence[str]:
        """Those that training must not lack. All known amounts count as one."""
        return (self.labels or ()) if self.value is None else ("",)


def with_photos(bags: Sequence[BagOutline], written: Sequence[Entry]) -> list[BagOutline]:
    hashes = {entry.id: entry.photo_hashes for entry in written}
    return [replace(bag, photo_hashes=hashes.get(bag.id, ())) for bag in bags]


def assign_splits(bags: Sequence[BagOutline]) -> dict[str, Split]:
    """Each bag's split, by id.

    Stated validation and test bags stay. The others go by a hash of their group, so adding bags
    moves none, unless they share a photo, a class would be missing from training or a split would
    be empty.
    """
    stated = {bag.split for bag in bags}
    to_make: list[Split] = [] if "validation" in stated else ["validation"]
    if stated == {None}:
        to_make.append("test")

    groups = _grouped(bags)
    splits = {group: _stated_split(group.name, members) for group, members in groups.items()}
    movable = sorted(
        (group for group in groups if splits[group] == "train"),
        key=lambda group: (_position(group.name), group),
    )
    for group in movable:
        band = int(_position(group.name) / HELD_OUT_SHARE)
        if band < len(to_make):
            splits[group] = to_make[band]

    labels = {group: {x for bag in groups[group] for x in bag.classes} for group in movable}
    trained = Counter(x for group in movable if splits[group] == "train" for x in labels[group])
    for group in reversed(movable):
        if splits[group] != "train" and not all(trained[x] for x in labels[group]):
            splits[group] = "train"
            trained.update(labels[group])
    labelled = [group for group in movable if labels[group]]
    for split in to_make:
        sizes = Counter(splits[group] for group in labelled)
        if sizes[split]:
            continue
        # Training gives first; failing that, the other made split gives one of its several.
        spare = [
            g for g in labelled if splits[g] == "train" and all(trained[x] > 1 for x in labels[g])
        ]
        spare += [g for g in labelled if splits[g] != "train" and sizes[splits[g]] > 1]
        if spare:
            if splits[spare[0]] == "train":
                trained.subtract(labels[spare[0]])
            splits[spare[0]] = split
    return {bag.id: splits[group] for group, members in groups.items() for bag in members}


def added_splits(
    bags: Sequence[BagOutline], earlier: Sequence[BagOutline], makes_test: bool
) -> dict[str, Split]:
    """An earlier bag keeps its split, and gives it to new bags of its group.

    The others go as `assign_splits` would send them, and a new class's first group is trained on.
    The result has the new bags alone.
    """
    known = {bag.id for bag in earlier}
    trained = {name for bag in earlier if bag.split == "train" for name in bag.classes}
    bands: list[Split] = ["validation", "test"] if makes_test else ["validation"]
    groups = _grouped([*earlier, *(bag for bag in bags if bag.id not in known)])
    splits: dict[str, Split] = {}
    for group, members in sorted(groups.items()):
        split = _stated_split(group.name, members)
        classes = {name for bag in members for name in bag.classes}
        band = int(_position(group.name) / HELD_OUT_SHARE)
        is_settled = any(bag.id in known for bag in members) or split != "train"
        if not is_settled and classes <= trained and band < len(bands):
            split = bands[band]
        trained |= classes if split == "train" else set()
        splits |= {bag.id: split for bag in members if bag.id not in known}
    return splits


def _grouped(bags: Sequence[BagOutline]) -> dict[Group, list[BagOutline]]:
    groups: dict[Group, list[BagOutline]] = defaultdict(list)
    for bag, group in zip(bags, joined_groups(bags), strict=True):
        groups[group].append(bag)
    return groups


def _position(name: str) -> float:
    """A number in [0, 1) that depends on the name alone."""
    # Salted, because the source's own test split may come from a plain hash of the same names.
    return int.from_bytes(hashlib.sha256(f"split:{name}".encode()).digest()[:6]) / 2**48


def _stated_split(name: str, members: Sequence[BagOutline]) -> Split:
    stated = {bag.split: bag.id for bag in members if bag.split}
    if len(stated) > 1:
        where = " and ".join(f"bag {bag!r} in {split}" for split, bag in stated.items())
        raise InputError(
            f"Group {name!r} has {where}. A group must lie in one split: correct the group, or "
            "the split column, or remove that to have splits made."
        )
    return next(iter(stated), "train")
