"""Splits dated cases, so that the test is later than training and shares no group with it."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tf_records.bag import Split
from tf_records.records.groups import Group
from tf_records.splitting.outlines import (
    BagOutline,
    Groups,
    classes_of,
    hash_position,
    reviewed_split,
)
from tf_records.splitting.time_order import Cut, best_cut


class _Side(NamedTuple):
    """Where a cut in time leaves one case. It may be neither trained on nor held out."""

    bag: BagOutline
    group: Group
    is_training: bool
    is_held_out: bool


def have_dates(bags: Sequence[BagOutline]) -> bool:
    """Whether the labelled, unreviewed bags have two dates or more, so that time can split them.

    Having no date counts as a date, the earliest.
    """
    return len({bag.date or "" for bag in bags if bag.is_ordinary}) > 1


def split_by_date(
    groups: Groups,
    fixed: Mapping[Group, Split],
    before: Mapping[str, Split | None],
    to_make: Sequence[Split],
    held_out_share: float,
) -> dict[str, Split]:
    """Returns each bag's split, by id. A bag that would spoil the test either way is "unused".

    Args:
        groups: All the cases.
        fixed: The splits that the source stated, which stay.
        before: The splits of labelled cases before an append. One that a model may have learnt
            from is never held out again.
        to_make: The held-out splits to choose cases for.
        held_out_share: The share of the cases that each of those should get.
    """
    splits = {bag.id: split for group, split in fixed.items() for bag in groups[group]}
    free = {group: members for group, members in groups.items() if group not in fixed}
    ordinary_count = sum(bag.is_ordinary for members in free.values() for bag in members)
    wanted = max(round(held_out_share * ordinary_count), 1)
    learnt = {case for case, split in before.items() if split in ("train", "validation")}

    if "test" in to_make:
        for side in _cut_in_time(free, wanted, learnt):
            if not side.is_training:
                splits[side.bag.id] = "test" if side.is_held_out else "unused"
    else:
        # No test is drawn, but a spot check's group joins it, unless a model may have learnt from
        # that group.
        for members in free.values():
            is_new = learnt.isdisjoint(bag.id for bag in members)
            if is_new and reviewed_split(members) == "test":
                splits |= {bag.id: "test" for bag in members}

    rest = {group: [bag for bag in free[group] if bag.id not in splits] for group in free}
    validation_groups: set[Group] = set()
    if "validation" in to_make:
        trained = {case for case, split in before.items() if split == "train"}
        sides = _cut_in_time(rest, wanted, trained)
        validation_groups = {side.group for side in sides if side.is_held_out}
    for group, members in rest.items():
        split: Split = "validation" if group in validation_groups else "train"
        splits |= {bag.id: split for bag in members}
    return splits


def _cut_in_time(groups: Groups, wanted: int, learnt: Collection[str]) -> list[_Side]:
    """Holds out about `wanted` of the latest cases, and returns the side of every case.

    The `learnt` cases and one of each class are always trained on. So is a reviewed case, whatever
    its date, unless it can be tested on or its group is held out.
    """
    # Where a date is divided, the last groups are held out: those that a split by hash would take.
    ordered = sorted(groups, key=lambda group: (-hash_position(group), group))
    bags = [bag for group in ordered for bag in groups[group]]
    if not bags:
        return []
    group_numbers = np.repeat(np.arange(len(ordered)), [len(groups[group]) for group in ordered])

    def any_in_group(marks: np.ndarray) -> np.ndarray:
        """Returns, for each case, whether `marks`, [cases] bool, is True for any of its group."""
        return np.bincount(group_numbers, marks)[group_numbers] > 0

    is_reviewed = np.array([bool(bag.review) for bag in bags])
    is_spot_check = np.array([bool(bag.review and bag.review.is_spot_check) for bag in bags])
    is_picked = is_reviewed & ~is_spot_check
    is_ordinary = np.array([bag.is_ordinary for bag in bags])
    is_learnt = np.array([bag.id in learnt for bag in bags])
    dates = np.array([bag.date or "" for bag in bags])
    # A spot check is of a case that came after the model, so it is recent even without a date.
    dates[(dates == "") & is_spot_check] = max(dates)

    # A case that was picked for being hard does not force its group into training, or a few weeks
    # of reviews would leave no group to test on.
    can_be_tested = any_in_group(is_ordinary | is_spot_check) & ~any_in_group(is_learnt)
    must_train = is_learnt | (is_reviewed & ~can_be_tested)
    cut = best_cut(dates, group_numbers, wanted, is_ordinary, must_train)
    while firsts := _first_cases_of_untrained_classes(bags, dates, cut):
        must_train[firsts] = True
        cut = best_cut(dates, group_numbers, wanted, is_ordinary, must_train)

    is_held_out = cut.is_held_out & ~is_picked
    is_training = cut.is_training | (is_reviewed & ~any_in_group(is_held_out))
    return [
        _Side(bag, ordered[group_numbers[row]], is_training[row], is_held_out[row])
        for row, bag in enumerate(bags)
    ]


def _first_cases_of_untrained_classes(
    bags: Sequence[BagOutline], dates: np.ndarray, cut: Cut
) -> list[int]:
    """Returns the position of the earliest case of each class that the cut does not train on."""
    trained = classes_of(bags[row] for row in np.flatnonzero(cut.is_training).tolist())
    firsts = []
    for row in np.argsort(dates, kind="stable").tolist():
        if not trained.issuperset(bags[row].classes):
            trained.update(bags[row].classes)
            firsts.append(row)
    return firsts
