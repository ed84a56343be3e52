"""Making the splits that a source leaves open."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from tf_records.bag import LABEL_SEPARATOR, SPLITS, Answer, Bag, Split
from tf_records.errors import InputError
from tf_records.records import Entry
from tf_records.reviews import Review, review_in
from tf_records.splitting.groups import Group, joined_groups
from tf_records.splitting.time_order import Cut, best_cut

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
    date: str | None = None
    review: Review | None = None
    further: Mapping[str, Answer] = field(default_factory=dict)

    @classmethod
    def of(cls, bag: Bag | Entry) -> Self:
        review = review_in(bag.metadata)
        hashes = getattr(bag, "photo_hashes", ())
        stated = bag.id, bag.labels, bag.split, bag.group, bag.value
        return cls(*stated, hashes, bag.date, review, bag.further)

    @property
    def classes(self) -> Sequence[str]:
        """Those that training must not lack. All known amounts count as one."""
        further = (
            f"{target}{LABEL_SEPARATOR}{name}"
            for target, own in self.further.items()
            for name in (own if isinstance(own, Sequence) else ("",))
        )
        return (*((self.labels or ()) if self.value is None else ("",)), *further)


def with_photos(bags: Sequence[BagOutline], written: Sequence[Entry]) -> list[BagOutline]:
    hashes = {entry.id: entry.photo_hashes for entry in written}
    return [replace(bag, photo_hashes=hashes.get(bag.id, ())) for bag in bags]


def assign_splits(bags: Sequence[BagOutline]) -> dict[str, Split]:
    """Each bag's split, by id.

    Stated validation and test bags stay. The others go by a hash of their group, so adding bags
    moves none, unless they share a photo, a class would be missing from training or a split would
    be empty. Reviewed bags go where their review says. Dated bags go `_by_date`.
    """
    stated = {bag.split for bag in bags}
    to_make: list[Split] = [] if "validation" in stated else ["validation"]
    if stated == {None}:
        to_make.append("test")

    groups = _grouped(bags)
    splits = {group: _stated_split(group.name, members) for group, members in groups.items()}
    if _have_dates(bags):
        fixed = {group: split for group, split in splits.items() if split != "train"}
        return _by_date(groups, fixed, {}, to_make)
    places = _places(groups, to_make)
    for group, members in groups.items():
        if splits[group] == "train" and (reviewed := _reviewed_split(members)):
            places[group] = _Place(float(reviewed == "train"), group, reviewed)
    movable = sorted((own for own in places if splits[own] == "train"), key=places.__getitem__)
    splits |= {group: places[group].split for group in movable}

    labels = {group: {x for bag in groups[group] for x in bag.classes} for group in movable}
    trained = Counter(x for group in movable if splits[group] == "train" for x in labels[group])
    for group in reversed(movable):
        if splits[group] != "train" and not all(trained[x] for x in labels[group]):
            splits[group] = "train"
            trained.update(labels[group])
    labelled = [group for group in movable if labels[group] and not _reviewed_split(groups[group])]
    for split in to_make:
        sizes = Counter(splits[group] for group in labelled)
        if sizes[split] or any(bag.review and bag.review.split == split for bag in bags):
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
    bags: Sequence[BagOutline],
    earlier: Sequence[BagOutline],
    makes_test: bool,
    unlabelled: Collection[str] = (),
) -> dict[str, Split]:
    """The splits of the new bags, and of the earlier ones that move.

    An earlier bag keeps its split, and gives it to new bags of its group. The others go as
    `assign_splits` would send them, and a new class's first group is trained on. But a dated bag
    joins training as later ones come, and one that was `unlabelled` goes by its review.
    """
    before = {bag.id: bag.split for bag in earlier}
    trained = {name for bag in earlier if bag.split == "train" for name in bag.classes}
    to_make: list[Split] = ["validation", "test"] if makes_test else ["validation"]
    groups = _grouped([*earlier, *(bag for bag in bags if bag.id not in before)])
    if _have_dates([bag for members in groups.values() for bag in members]):
        labelled = {name: split for name, split in before.items() if name not in unlabelled}
        dated = _by_date(groups, _fixed_splits(groups, before, to_make), labelled, to_make)
        return {name: split for name, split in dated.items() if before.get(name) != split}
    places = _places(groups, to_make)
    splits: dict[str, Split] = {}
    for group, members in sorted(groups.items()):
        split, reviewed = _stated_split(group.name, members), _reviewed_split(members)
        classes = {name for bag in members for name in bag.classes}
        known = [bag.id for bag in members if bag.id in before]
        is_free = split == "train" or bool(known and split in to_make)
        if reviewed and is_free and all(name in unlabelled for name in known):
            split = reviewed if classes <= trained else "train"
        elif is_free and not known and classes <= trained:
            split = places[group].split
        trained |= classes if split == "train" else set()
        splits |= {bag.id: split for bag in members if before.get(bag.id) != split}
    return splits


def _have_dates(bags: Sequence[BagOutline]) -> bool:
    """Whether dates can order the labelled bags. A bag without one counts as the earliest."""
    return len({bag.date or "" for bag in bags if bag.classes and not bag.review}) > 1


def _fixed_splits(
    groups: Mapping[Group, Sequence[BagOutline]], known: Collection[str], to_make: Sequence[Split]
) -> dict[Group, Split]:
    """Returns the splits that the source has stated for groups, and that an append leaves alone."""
    fixed: dict[Group, Split] = {}
    for group, members in groups.items():
        split = _stated_split(group.name, members)
        was_made = split in to_make and any(bag.id in known for bag in members)
        if split != "train" and not was_made:
            fixed[group] = split
    return fixed


def _by_date(
    groups: Mapping[Group, Sequence[BagOutline]],
    fixed: Mapping[Group, Split],
    before: Mapping[str, Split | None],
    to_make: Sequence[Split],
) -> dict[str, Split]:
    """Returns each bag's split. The test is later than the rest, and shares no group with it.

    A bag that would break either rule is "unused". One that a model may have learnt from, as its
    split `before` says, is never held out again.
    """
    splits = {bag.id: split for group, split in fixed.items() for bag in groups[group]}
    free = {group: members for group, members in groups.items() if group not in fixed}
    counted = sum(bool(bag.classes and not bag.review) for group in free for bag in free[group])
    wanted = max(round(HELD_OUT_SHARE * counted), 1)
    learnt = {name for name, split in before.items() if split in ("train", "validation")}

    if "test" in to_make:
        for bag, _, teaches, is_held_out in _sides(free, wanted, learnt):
            if not teaches:
                splits[bag.id] = "test" if is_held_out else "unused"
    else:
        for members in free.values():
            is_new = learnt.isdisjoint(bag.id for bag in members)
            if is_new and _reviewed_split(members) == "test":
                splits |= {bag.id: "test" for bag in members}

    rest = {group: [bag for bag in free[group] if bag.id not in splits] for group in free}
    validation: set[Group] = set()
    if "validation" in to_make:
        trained = {name for name, split in before.items() if split == "train"}
        sides = _sides(rest, wanted, trained)
        validation = {side.group for side in sides if side.is_held_out}
    for group, members in rest.items():
        splits |= {bag.id: "validation" if group in validation else "train" for bag in members}
    return splits


class _Side(NamedTuple):
    bag: BagOutline
    group: Group
    teaches: bool
    is_held_out: bool


def _sides(
    groups: Mapping[Group, Sequence[BagOutline]], wanted: int, learnt: Collection[str]
) -> list[_Side]:
    """Cuts the bags in time. The `learnt` and one of each class always teach.

    A reviewed bag teaches whatever its date, unless it can be tested or its group is held out.
    """
    ordered = sorted(groups, key=lambda group: (-_position(group.name), group))
    bags = [bag for group in ordered for bag in groups[group]]
    if not bags:
        return []
    numbers = np.repeat(np.arange(len(ordered)), [len(groups[group]) for group in ordered])
    is_spot_check = [bool(bag.review and bag.review.is_spot_check) for bag in bags]
    is_picked = np.array([bool(bag.review) for bag in bags]) & ~np.array(is_spot_check)
    dates = np.array([bag.date or "" for bag in bags])
    # A spot check is of a case that came after the model, so it is recent even without a date.
    dates[(dates == "") & is_spot_check] = max(dates)
    counts = np.array([bool(bag.classes and not bag.review) for bag in bags])
    is_learnt = np.array([bag.id in learnt for bag in bags])
    can_be_tested = np.bincount(numbers, (counts | is_spot_check) & ~is_picked) > 0
    can_be_tested &= np.bincount(numbers, is_learnt) == 0
    # A picked bag must not take its group out of the test, or a few weeks would leave no test.
    must_teach = is_learnt | ((is_picked | is_spot_check) & ~can_be_tested[numbers])

    cut = best_cut(dates, numbers, wanted, counts, must_teach)
    while untaught := _firsts_of_untaught_classes(bags, dates, cut):
        must_teach[untaught] = True
        cut = best_cut(dates, numbers, wanted, counts, must_teach)
    is_held_out = cut.is_held_out & ~is_picked
    is_group_held_out = np.bincount(numbers, is_held_out)[numbers] > 0
    teaches = cut.teaches | ((is_picked | is_spot_check) & ~is_group_held_out)
    return list(map(_Side, bags, (ordered[number] for number in numbers), teaches, is_held_out))


def _firsts_of_untaught_classes(
    bags: Sequence[BagOutline], dates: np.ndarray, cut: Cut
) -> list[int]:
    taught = {name for at in np.flatnonzero(cut.teaches).tolist() for name in bags[at].classes}
    firsts = []
    for at in np.argsort(dates, kind="stable").tolist():
        if not taught.issuperset(bags[at].classes):
            taught.update(bags[at].classes)
            firsts.append(at)
    return firsts


def _reviewed_split(members: Sequence[BagOutline]) -> Split | None:
    return max((bag.review.split for bag in members if bag.review), key=SPLITS.index, default=None)


class _Place(NamedTuple):
    position: float
    """From 0 to 1. The first are held out."""
    group: Group
    split: Split


def _places(
    groups: Mapping[Group, Sequence[BagOutline]], to_make: Sequence[Split]
) -> dict[Group, _Place]:
    positions = {group: _position(group.name) for group in groups}
    bands: list[Split] = [*to_make, "train"]
    return {
        group: _Place(own, group, bands[min(int(own / HELD_OUT_SHARE), len(to_make))])
        for group, own in positions.items()
    }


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
    stated = {bag.split: bag.id for bag in members if bag.split and bag.split != "unused"}
    if len(stated) > 1:
        where = " and ".join(f"case {bag!r} in {split}" for split, bag in stated.items())
        raise InputError(
            f"Group {name!r} has {where}. A group must lie in one split: correct the group, or "
            "the split column, or remove that to have splits made."
        )
    return next(iter(stated), "train")
