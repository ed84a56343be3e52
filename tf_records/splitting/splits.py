"""Assigns cases to training, validation and the test, where the source leaves that open."""

from collections import Counter
from collections.abc import Collection, Sequence

from tf_records.bag import Split
from tf_records.records.groups import Group
from tf_records.splitting.dated_splits import have_dates, split_by_date
from tf_records.splitting.outlines import (
    BagOutline,
    Groups,
    classes_of,
    grouped,
    hash_position,
    reviewed_split,
    stated_split,
)

HELD_OUT_SHARE = 0.15
"""The share of the cases that a made validation split gets, and likewise a made test split."""


def assign_splits(bags: Sequence[BagOutline]) -> dict[str, Split]:
    """Returns each bag's split, by id.

    Stated validation and test bags stay. The others go by a hash of their group, so adding bags
    moves none, unless they share a photo, a class would be missing from training or a split would
    be empty. Reviewed bags go where their review says. Dated bags go by `split_by_date`.
    """
    # A validation split is made unless the source has one; a test only if it states no split.
    stated = {bag.split for bag in bags}
    to_make: list[Split] = [] if "validation" in stated else ["validation"]
    if stated == {None}:
        to_make.append("test")

    groups = grouped(bags)
    stated_splits = {group: stated_split(group, members) for group, members in groups.items()}
    fixed = {group: split for group, split in stated_splits.items() if split != "train"}
    if have_dates(bags):
        return split_by_date(groups, fixed, {}, to_make, HELD_OUT_SHARE)

    free = {group: members for group, members in groups.items() if group not in fixed}
    draw = _SplitDraw(free, to_make)
    draw.train_on_every_class()
    reviewed_splits = {bag.review.split for bag in bags if bag.review}
    for split in to_make:
        if split not in reviewed_splits:
            draw.fill_if_empty(split)
    splits = fixed | draw.splits
    return {bag.id: splits[group] for group, members in groups.items() for bag in members}


def added_splits(
    bags: Sequence[BagOutline],
    earlier: Sequence[BagOutline],
    makes_test: bool,
    unlabelled: Collection[str] = (),
) -> dict[str, Split]:
    """Returns the splits, by id, of the bags that an append adds and of earlier ones that move.

    An earlier bag keeps its split, and gives it to new bags of its group. The others go as
    `assign_splits` would send them, and a new class's first group is trained on. But a dated bag
    joins training as later ones come, and one that had no target goes by its review.

    Args:
        bags: The source's cases.
        earlier: The records' cases, with their splits.
        makes_test: Whether new cases may be drawn for the test.
        unlabelled: The ids of the earlier cases that had no target before this append.
    """
    before = {bag.id: bag.split for bag in earlier}
    to_make: list[Split] = ["validation", "test"] if makes_test else ["validation"]
    all_bags = [*earlier, *(bag for bag in bags if bag.id not in before)]
    groups = grouped(all_bags)
    if have_dates(all_bags):
        labelled = {case: split for case, split in before.items() if case not in unlabelled}
        fixed = _splits_stated_by_sources(groups, before, to_make)
        dated = split_by_date(groups, fixed, labelled, to_make, HELD_OUT_SHARE)
        return {case: split for case, split in dated.items() if before.get(case) != split}

    trained_classes = classes_of(bag for bag in earlier if bag.split == "train")
    splits: dict[str, Split] = {}
    for group, members in sorted(groups.items()):
        split = stated_split(group, members)
        reviewed = reviewed_split(members)
        classes = classes_of(members)
        has_new_class = not classes <= trained_classes
        earlier_ids = [bag.id for bag in members if bag.id in before]
        # The split may be chosen here unless a source stated it. A stored group in one of
        # `to_make` was put there by an earlier draw, and not by a source.
        is_free = split == "train" or (bool(earlier_ids) and split in to_make)
        if is_free and reviewed and all(case in unlabelled for case in earlier_ids):
            split = "train" if has_new_class else reviewed
        elif is_free and not earlier_ids and not has_new_class:
            split = _hashed_split(group, to_make)
        if split == "train":
            trained_classes |= classes
        splits |= {bag.id: split for bag in members if before.get(bag.id) != split}
    return splits


class _SplitDraw:
    """Chooses `splits` for the groups whose split the source does not state.

    Each group starts where its review or its hash sends it. The two public methods then move as few
    as are needed for training to have every class, and for no split to be empty.
    """

    def __init__(self, groups: Groups, to_make: Sequence[Split]) -> None:
        self.splits: dict[Group, Split] = {}
        positions = {}
        for group, members in groups.items():
            if reviewed := reviewed_split(members):
                self.splits[group] = reviewed
                # In place of a hash: a spot check is the first to be held out, a hard case the
                # last.
                positions[group] = 1.0 if reviewed == "train" else 0.0
            else:
                self.splits[group] = _hashed_split(group, to_make)
                positions[group] = hash_position(group)
        # From the first to be held out to the last.
        self._order = sorted(groups, key=lambda group: (positions[group], group))
        self._classes = {group: classes_of(members) for group, members in groups.items()}
        # The groups that have a class and no review. Only they count towards a split's size.
        self._ordinary = [
            group
            for group in self._order
            if self._classes[group] and not reviewed_split(groups[group])
        ]
        # How many training groups have each class.
        self._training_groups = Counter(
            target_class
            for group, split in self.splits.items()
            if split == "train"
            for target_class in self._classes[group]
        )

    def train_on_every_class(self) -> None:
        """Moves held-out groups to training until that lacks no class."""
        for group in reversed(self._order):
            if self.splits[group] != "train" and not self._has_classes_in_training(group, 1):
                self._move(group, "train")

    def fill_if_empty(self, split: Split) -> None:
        """Moves one labelled group into `split` if that has none, and if one can be spared.

        It takes a training group whose classes all stay in training without it. Failing that, it
        takes one from the other held-out split, if that has several.
        """
        sizes = Counter(self.splits[group] for group in self._ordinary)
        if sizes[split]:
            return
        training = [group for group in self._ordinary if self.splits[group] == "train"]
        held_out = [group for group in self._ordinary if self.splits[group] != "train"]
        spare = [group for group in training if self._has_classes_in_training(group, 2)]
        spare += [group for group in held_out if sizes[self.splits[group]] > 1]
        if spare:
            self._move(spare[0], split)

    def _has_classes_in_training(self, group: Group, least: int) -> bool:
        """Whether at least `least` training groups have each class of this group."""
        return all(self._training_groups[name] >= least for name in self._classes[group])

    def _move(self, group: Group, split: Split) -> None:
        """Gives a group another split, and keeps the count of training groups by class."""
        if self.splits[group] == "train":
            self._training_groups.subtract(self._classes[group])
        if split == "train":
            self._training_groups.update(self._classes[group])
        self.splits[group] = split


def _hashed_split(group: Group, to_make: Sequence[Split]) -> Split:
    """Returns the split that a group's hash falls in.

    Each of `to_make` in turn has a range of hashes `HELD_OUT_SHARE` wide. The rest is "train".
    """
    band = int(hash_position(group) / HELD_OUT_SHARE)
    return to_make[band] if band < len(to_make) else "train"


def _splits_stated_by_sources(
    groups: Groups, earlier_ids: Collection[str], to_make: Sequence[Split]
) -> dict[Group, Split]:
    """Returns the held-out splits that were stated and not drawn, which an append leaves alone."""
    fixed: dict[Group, Split] = {}
    for group, members in groups.items():
        split = stated_split(group, members)
        was_drawn = split in to_make and any(bag.id in earlier_ids for bag in members)
        if split != "train" and not was_drawn:
            fixed[group] = split
    return fixed
