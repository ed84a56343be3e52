"""Folds that keep each group together: stratified, or forward in time.

This file alone says which rows may train a model that scores which: never a row of the same group,
and with dates never a row of a later period. A period is a stretch of time with about its share of
the bags. A row here is a position in a learner's arrays, and each belongs to one bag.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tf_records.records import Records
from tf_records.splitting.splits import HELD_OUT_SHARE
from tf_records.splitting.stratified import stratified_folds
from tf_records.splitting.time_order import best_cut, shares_before, time_ranks

Fold = tuple[np.ndarray, np.ndarray]
"""The bags or rows to train on, and those that are held out."""

FOLDS = 5
_NOT_DEALT = -1
_MOST_QUANTILES = 10
# If whole dates leave less than this share of the cases to hold out, a date is divided.
_LEAST_HELD_OUT_SHARE = 0.25
# The share of the earlier rows that one fold may lose because their groups are held out in it.
_MOST_LOST_SHARE = 1 / 3


@dataclass(frozen=True)
class FoldAssignment:
    """The one assignment of bags to folds that all the parts of a model are fitted on."""

    numbers: np.ndarray
    """The fold of every bag of the records, or -1. Without dates, a group has one number."""
    is_forward: bool
    """Whether the numbers are periods, so that a fold learns only from lower numbers."""
    groups: np.ndarray | None = None
    """The group of every bag of the records. By default each bag is a group."""

    @classmethod
    def deal(
        cls,
        records: Records,
        bags: np.ndarray,
        seed: int,
        count: int = FOLDS,
        followers: np.ndarray | None = None,
    ) -> Self:
        """Deals `bags` into up to `count` stratified folds, or by date into `count` + 1 periods.

        `followers` are further bags, such as those without photos, that need a fold too. They are
        dealt afterwards, by their group or date, and move none of `bags`. So the cases that a
        network learns from are spread evenly, however many others have no photo or no label.
        """
        followers = bags[:0] if followers is None else np.setdiff1d(followers, bags)
        numbers = np.full(len(records.entries), _NOT_DEALT)
        periods = _periods(records, bags, min(count, group_count(records, bags)) + 1)
        if periods is None:
            numbers[bags] = _stratified_numbers(records, bags, count, seed)
            numbers[followers] = _numbers_by_group(records, numbers, followers)
            in_new_groups = followers[numbers[followers] == _NOT_DEALT]
            numbers[in_new_groups] = _stratified_numbers(records, in_new_groups, count, seed)
        else:
            numbers[bags] = periods
            numbers[followers] = _periods_by_date(records, numbers, followers)
        return cls(numbers, periods is not None, records.group_numbers)

    def of_bags(self, bags: np.ndarray) -> list[Fold]:
        """Returns the folds of a model that learns from these bags; none if they can't be split."""
        return [(bags[train], bags[held_out]) for train, held_out in self.of_rows(bags)]

    def of_rows(
        self, row_bags: np.ndarray, scored: int | None = None, wanted: np.ndarray | None = None
    ) -> list[Fold]:
        """Returns folds as positions in `row_bags`, which has the bag of each row to learn from.

        `scored` is the number of rows that may be held out, by default all. The rows after them are
        altered copies, such as with cells blanked, which are only trained on.

        `wanted` matters only forward in time, where just some of a group's bags may be held out: in
        a group that has any `wanted` bags, those are the ones.
        """
        numbers = self.numbers[row_bags]
        if not self.is_forward:
            return row_folds(numbers, scored)
        is_wanted = None if wanted is None else np.isin(row_bags, wanted)
        folds = _forward_folds(numbers, self._groups_of(row_bags), is_wanted)
        limit = len(row_bags) if scored is None else scored
        return [(train, held_out[held_out < limit]) for train, held_out in folds]

    def for_out_of_fold_fit(self, row_bags: np.ndarray) -> list[Fold]:
        """Returns folds for a fit on out-of-fold scores, as positions in `row_bags`.

        `row_bags` gives each row's bag. `held_out_folds` says how these differ from `of_rows`.
        """
        return held_out_folds(self.numbers[row_bags], self._groups_of(row_bags), self.is_forward)

    def may_train(self, bags: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        """Marks those of `bags` that a model may learn from, if it is to score the `held_out` bags.

        They are in other folds and groups and, forward in time, in earlier periods.
        """
        numbers = self.numbers[bags]
        held_out_numbers = np.unique(self.numbers[held_out])
        if self.is_forward:
            is_allowed = numbers < min(held_out_numbers, default=_NOT_DEALT)
        else:
            is_allowed = ~np.isin(numbers, held_out_numbers)
        return is_allowed & ~np.isin(self._groups_of(bags), self._groups_of(held_out))

    def _groups_of(self, bags: np.ndarray) -> np.ndarray:
        return bags if self.groups is None else self.groups[bags]


def group_count(records: Records, bags: np.ndarray) -> int:
    return len(set(_group_names(records, bags)))


def make_folds(records: Records, bags: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Returns folds that hold each of `bags` out once, or with dates, the later ones only."""
    return FoldAssignment.deal(records, bags, seed, count).of_bags(bags)


def validation_split(records: Records, bags: np.ndarray, count: int, seed: int) -> Fold:
    """Divides all `bags` in two, by whether the first of `count` folds holds their group out."""
    _, held_out = make_folds(records, bags, count, seed)[0]
    is_validation = np.isin(records.group_numbers[bags], records.group_numbers[held_out])
    return bags[~is_validation], bags[is_validation]


def single_fold(records: Records, split: Fold) -> Fold:
    """Returns the one fold to use where there is no cross-validation: usually `split` itself.

    If that would train on later bags than it holds out, its bags are divided again by a cut in
    time. A split that the source itself states is always kept.
    """
    train, validation = split
    if records.dates is None or not len(validation):
        return split
    is_stated = records.info.source_names_splits and all(
        records.entries[bag].split == "validation" for bag in validation
    )
    latest_training_date = max(records.dates[train[records.is_fair_sample(train)]], default="")
    if is_stated or latest_training_date <= min(records.dates[validation]):
        return split
    bags = np.sort(np.concatenate(split))
    is_fair = records.is_fair_sample(bags)
    wanted = max(round(HELD_OUT_SHARE * len(bags)), 1)
    cut = best_cut(records.dates[bags], _shuffled_groups(records, bags), wanted, is_fair, ~is_fair)
    return bags[cut.is_training], bags[cut.is_held_out]


def held_out_rows(folds: Sequence[Fold]) -> np.ndarray:
    """Returns, sorted, the bags or rows that any of these folds holds out."""
    # The empty array lets `concatenate` work when there are no folds.
    return np.sort(np.concatenate([np.zeros(0, int), *(held_out for _, held_out in folds)]))


def row_folds(numbers: np.ndarray, scored: int | None = None) -> list[Fold]:
    """Returns a fold for each of the rows' fold `numbers`, or none if they all have the same.

    Rows past the first `scored` are altered copies, which are trained on and never held out.
    """
    folds = [
        (np.flatnonzero(numbers != number), np.flatnonzero(numbers[:scored] == number))
        for number in np.unique(numbers)
    ]
    return folds if len(folds) > 1 else []


def held_out_folds(numbers: np.ndarray, groups: np.ndarray, is_forward: bool) -> list[Fold]:
    """Returns the folds for a fit on out-of-fold scores, such as a stack's or a calibration's.

    They are positions among rows with these fold `numbers` and `groups`. Forward in time, every
    row is held out once, and never learns from a later period or from its own group. A period with
    few rows before it, such as the first, also learns from its own other groups. A fold may be
    left with no row to learn from.
    """
    if not is_forward:
        return row_folds(numbers)
    folds = []
    for period in np.unique(numbers):
        rows = np.flatnonzero(numbers == period)
        is_earlier = numbers < period
        if is_earlier.sum() >= len(rows) / 2:
            folds.append(_fold_without_shared_groups(is_earlier, rows, groups))
            continue
        for held_out in _divide_by_group(rows, groups, FOLDS):
            folds.append(_fold_without_shared_groups(numbers <= period, held_out, groups))
    return folds


def _stratified_numbers(records: Records, bags: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns each bag's fold, so that a fold has its share of every class or quantile."""
    count = min(count, group_count(records, bags))
    if count < 2:
        return np.zeros(len(bags), int)
    if records.schema.target.amount:
        strata = _quantiles(records.amounts(bags), min(_MOST_QUANTILES, len(bags) // count))
    else:
        strata = _rarest_classes(records.label_matrix(bags))
    _, stratum_sizes = np.unique(strata, return_counts=True)
    # Strata that all have fewer cases than there are folds can't be spread, and count as one.
    if stratum_sizes.max() < count:
        strata[:] = 0
    return stratified_folds(strata, _group_names(records, bags), count, seed)


def _rarest_classes(targets: np.ndarray) -> np.ndarray:
    """Returns each row's rarest class, or -1 if it has none. `targets` is [rows, classes], 0 or 1.

    Stratifying needs one class a row, and the rarest is the one that most needs to be spread.
    """
    rarity = targets / (targets.sum(axis=0) + 1)
    return np.where(targets.any(axis=1), rarity.argmax(axis=1), -1)


def _quantiles(values: np.ndarray, count: int) -> np.ndarray:
    """Returns which of `count` quantiles each value is in. Equal values share one."""
    return np.searchsorted(np.sort(values), values) * count // len(values)


def _numbers_by_group(records: Records, numbers: np.ndarray, bags: np.ndarray) -> np.ndarray:
    """Returns the fold that each bag's group has among `numbers`, or -1 if it has none yet."""
    groups = records.group_numbers
    is_dealt = numbers != _NOT_DEALT
    number_of_group = dict(zip(groups[is_dealt], numbers[is_dealt], strict=True))
    return np.array([number_of_group.get(group, _NOT_DEALT) for group in groups[bags]], int)


def _periods(records: Records, bags: np.ndarray, count: int) -> np.ndarray | None:
    """Divides the bags by date into up to `count` periods of about equal size.

    Returns each bag's period, or None if the dates allow no fold that goes forward in time.
    """
    if records.dates is None or len(set(records.dates[bags])) < 2:
        return None
    dates = records.dates[bags]
    periods = (shares_before(dates, dates) * count).astype(int)
    # The first period is all that the second learns from, so it takes in the next ones until it
    # has at least half a period's share of the bags.
    first_period = np.sort(periods)[len(periods) // (2 * count)]
    periods = np.maximum(periods, first_period)
    # Too many bags share a date for whole dates to do, so the bags of a date are divided by group.
    if np.mean(periods > first_period) < _LEAST_HELD_OUT_SHARE:
        times = time_ranks(dates, _shuffled_groups(records, bags))
        periods = (shares_before(times, times) * count).astype(int)
    return periods if _forward_folds(periods, records.group_numbers[bags]) else None


def _periods_by_date(records: Records, periods: np.ndarray, bags: np.ndarray) -> np.ndarray:
    """Returns for each bag the first of the `periods` dealt so far that reaches its date.

    A bag that is later than them all gets the last.
    """
    assert records.dates is not None
    dealt = np.flatnonzero(periods != _NOT_DEALT)
    in_order = dealt[np.lexsort((periods[dealt], records.dates[dealt]))]
    positions = np.searchsorted(records.dates[in_order], records.dates[bags])
    return periods[in_order[np.minimum(positions, len(in_order) - 1)]]


def _forward_folds(
    periods: np.ndarray, groups: np.ndarray, is_wanted: np.ndarray | None = None
) -> list[Fold]:
    """Holds out each period but the first, latest first, from the earlier rows of other groups.

    Where that would leave too few rows to learn from, only some of a period's groups are held out.
    Within a group that has rows marked by `is_wanted`, just those rows are.
    """
    if not len(periods):
        return []

    def lost_share(period: int, held_out: np.ndarray) -> float:
        """Returns the share of the earlier rows that are in a group with a held-out row."""
        return float(np.isin(groups[periods < period], groups[held_out]).mean())

    later_periods = np.unique(periods)[:0:-1]  # All but the first, the latest first.
    is_held_out = _held_out_in_one_period(periods, groups)
    for period in later_periods:
        if lost_share(period, periods == period) <= _MOST_LOST_SHARE:
            is_held_out |= periods == period
    if is_wanted is not None:
        is_held_out = np.where(np.isin(groups, groups[is_wanted]), is_wanted, is_held_out)
    folds = []
    for period in later_periods:
        rows = np.flatnonzero(is_held_out & (periods == period))
        # Several smaller folds each lose fewer earlier rows to shared groups than one large fold.
        part_count = max(int(np.ceil(lost_share(period, rows) / _MOST_LOST_SHARE)), 1)
        for held_out in _divide_by_group(rows, groups, part_count):
            folds.append(_fold_without_shared_groups(periods < period, held_out, groups))
    return [(train, held_out) for train, held_out in folds if len(train)]


def _held_out_in_one_period(periods: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns [rows] bool: each group's rows in just one of its periods, and never in the first.

    Holding a group out of every period would leave nothing to learn from, if groups last long. The
    periods get about equally many groups.
    """
    is_later = periods > periods.min()
    pairs = np.unique(np.column_stack([groups, periods])[is_later], axis=0)
    periods_of_group: dict[int, list[int]] = defaultdict(list)
    for group, period in pairs[::-1].tolist():
        periods_of_group[group].append(period)

    # Groups with the least choice go first, and each takes the period that has the fewest so far.
    chosen_period: dict[int, int] = {}
    group_counts: Counter[int] = Counter()
    for group in sorted(periods_of_group, key=lambda group: len(periods_of_group[group])):
        period = min(periods_of_group[group], key=lambda period: group_counts[period])
        chosen_period[group] = period
        group_counts[period] += 1
    chosen_by_row = [chosen_period.get(group, _NOT_DEALT) for group in groups.tolist()]
    return is_later & (periods == chosen_by_row)


def _divide_by_group(rows: np.ndarray, groups: np.ndarray, count: int) -> list[np.ndarray]:
    """Divides `rows` into up to `count` parts, and keeps each group in one."""
    parts = np.unique(groups[rows], return_inverse=True)[1] % count
    return [rows[parts == part] for part in np.unique(parts)]


def _fold_without_shared_groups(
    may_train: np.ndarray, held_out: np.ndarray, groups: np.ndarray
) -> Fold:
    """Returns the fold that holds these rows out, and learns from no row of their groups."""
    return np.flatnonzero(may_train & ~np.isin(groups, groups[held_out])), held_out


def _shuffled_groups(records: Records, bags: np.ndarray) -> np.ndarray:
    """Returns each bag's group number, from 0, in a fixed random order of the groups.

    The numbers decide which groups count as later where a date is divided. The order of the ids
    would be biased, since they are often sorted by class.
    """
    numbers = np.unique(records.group_numbers[bags], return_inverse=True)[1]
    return np.random.default_rng(0).permutation(numbers.max() + 1)[numbers]


def _group_names(records: Records, bags: np.ndarray) -> list[str]:
    return [records.groups[bag].name for bag in bags]
