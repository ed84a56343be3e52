"""Folds that keep each group together: stratified, or forward in time.

This file alone says which rows may teach which: never one of the same group, and with dates never
one of a later period.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from tf_records.records import Records
from tf_records.splitting.splits import HELD_OUT_SHARE
from tf_records.splitting.time_order import best_cut, moments, shares_before

Fold = tuple[np.ndarray, np.ndarray]
"""The bags to train on, and the bags held out."""

FOLDS = 5
_MOST_QUANTILES = 10
# Of the cases. If whole dates leave fewer than this to hold out, a date is divided among periods.
_LEAST_HELD_OUT_SHARE = 0.25
# Of the earlier rows: those that one fold may lose because their groups are held out in it.
_MOST_LOST_SHARE = 1 / 3


def group_count(records: Records, bags: np.ndarray) -> int:
    return len(set(_groups(records, bags)))


def make_folds(records: Records, bags: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Holds each of `bags` out once. A fold has its share of every class, or quantile.

    Dated bags are cut into periods instead, and get `_forward_folds`, which hold only some out.
    """
    if (periods := _periods(records, bags, count + 1)) is not None:
        forward = _forward_folds(periods, records.group_numbers[bags])
        return [(bags[train], bags[held_out]) for train, held_out in forward]
    if records.description.value_name:
        strata = _quantiles(records.values(bags), min(_MOST_QUANTILES, len(bags) // count))
    else:
        strata = _rarest_classes(records.targets(bags))
    if np.unique(strata, return_counts=True)[1].max() < count:
        strata[:] = 0
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        folds = list(splitter.split(bags, strata, _groups(records, bags)))
    return [(bags[train], bags[held_out]) for train, held_out in folds if len(held_out)]


def validation_split(records: Records, bags: np.ndarray, count: int, seed: int) -> Fold:
    """Divides all `bags` in two, by whether the first of `count` folds holds their group out."""
    held_out = make_folds(records, bags, count, seed)[0][1]
    is_validation = np.isin(records.group_numbers[bags], records.group_numbers[held_out])
    return bags[~is_validation], bags[is_validation]


def single_fold(records: Records, split: Fold) -> Fold:
    """Returns the split itself, or if it would hold out earlier bags than it trains on, a cut."""
    train, validation = split
    if records.dates is None or not len(validation):
        return split
    is_stated = records.description.source_names_splits and all(
        records.entries[bag].split == "validation" for bag in validation
    )
    latest_taught = max(records.dates[train[records.fair(train)]], default="")
    if is_stated or latest_taught <= min(records.dates[validation]):
        return split
    bags = np.sort(np.concatenate(split))
    is_fair, wanted = records.fair(bags), max(round(HELD_OUT_SHARE * len(bags)), 1)
    cut = best_cut(records.dates[bags], _shuffled_groups(records, bags), wanted, is_fair, ~is_fair)
    return bags[cut.teaches], bags[cut.is_held_out]


@dataclass(frozen=True)
class Folds:
    """One dealing of bags into folds, for all that is fitted beside the networks."""

    numbers: np.ndarray
    """For every bag of the records; -1 if it was not dealt. Without dates, a group has one."""
    is_forward: bool
    """The numbers are then periods, and a fold learns only from earlier ones."""
    groups: np.ndarray | None = None
    """For every bag of the records. By default each is its own."""

    @classmethod
    def of(cls, records: Records, bags: np.ndarray, seed: int) -> Self:
        numbers, count = np.full(len(records.entries), -1), min(FOLDS, group_count(records, bags))
        periods = _periods(records, bags, count + 1)
        numbers[bags] = 0 if periods is None else periods
        if periods is None and count > 1:
            for number, (_, held_out) in enumerate(make_folds(records, bags, count, seed)):
                numbers[held_out] = number
        return cls(numbers, periods is not None, records.group_numbers)

    def of_rows(
        self, owners: np.ndarray, scored: int | None = None, wanted: np.ndarray | None = None
    ) -> list[Fold]:
        """Returns the folds for a model, as positions among rows that belong to these bags.

        `scored` is as in `row_folds`. Forward in time, not all of a group's bags need be held out,
        and those that are `wanted` come first.
        """
        numbers = self.numbers[owners]
        if not self.is_forward:
            return row_folds(numbers, scored)
        is_wanted = None if wanted is None else np.isin(owners, wanted)
        folds = _forward_folds(numbers, self._groups_of(owners), is_wanted)
        limit = len(owners) if scored is None else scored
        return [(train, held_out[held_out < limit]) for train, held_out in folds]

    def of_held_out(self, owners: np.ndarray) -> list[Fold]:
        """Returns the `held_out_folds` of rows that belong to these bags."""
        return held_out_folds(self.numbers[owners], self._groups_of(owners), self.is_forward)

    def _groups_of(self, owners: np.ndarray) -> np.ndarray:
        return owners if self.groups is None else self.groups[owners]


def held_out_rows(folds: Sequence[Fold]) -> np.ndarray:
    """Returns, in order, all that these folds hold out."""
    return np.sort(np.concatenate([np.zeros(0, int), *(held_out for _, held_out in folds)]))


def row_folds(numbers: np.ndarray, scored: int | None = None) -> list[Fold]:
    """As positions among rows that have these fold numbers. Rows of only one number give none.

    Rows past the first `scored` are altered copies, which are trained on and never scored.
    """
    folds = [
        (np.flatnonzero(numbers != number), np.flatnonzero(numbers[:scored] == number))
        for number in np.unique(numbers)
    ]
    return folds if len(folds) > 1 else []


def held_out_folds(numbers: np.ndarray, groups: np.ndarray, is_forward: bool) -> list[Fold]:
    """Returns the folds for a fit on held-out scores, such as a stack's weights or a calibration.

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
            folds.append(_apart(is_earlier, rows, groups))
            continue
        parts = np.unique(groups[rows], return_inverse=True)[1] % FOLDS
        for part in np.unique(parts):
            folds.append(_apart(numbers <= period, rows[parts == part], groups))
    return folds


def _forward_folds(
    periods: np.ndarray, groups: np.ndarray, is_wanted: np.ndarray | None = None
) -> list[Fold]:
    """Holds out each period but the first, latest first, from the earlier rows of other groups.

    Where that would leave too few rows to learn from, only some of a period's groups are held out.
    """
    if not len(periods):
        return []

    def lost_share(period: int, held_out: np.ndarray) -> float:
        return float(np.isin(groups[periods < period], groups[held_out]).mean())

    later_periods = np.unique(periods)[:0:-1]
    is_held_out = _held_out_in_one_period(periods, groups)
    for period in later_periods:
        if lost_share(period, periods == period) <= _MOST_LOST_SHARE:
            is_held_out |= periods == period
    if is_wanted is not None:
        is_held_out = np.where(np.isin(groups, groups[is_wanted]), is_wanted, is_held_out)
    folds = []
    for period in later_periods:
        rows, is_earlier = np.flatnonzero(is_held_out & (periods == period)), periods < period
        count = max(int(np.ceil(lost_share(period, rows) / _MOST_LOST_SHARE)), 1)
        parts = np.unique(groups[rows], return_inverse=True)[1] % count
        folds += [_apart(is_earlier, rows[parts == part], groups) for part in np.unique(parts)]
    return [(train, held_out) for train, held_out in folds if len(train)]


def _held_out_in_one_period(periods: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Marks each group's rows in one of its periods, so that the periods get about equally many.

    Holding a group out of every period would leave nothing to learn from, if groups last long.
    """
    choices: dict[int, list[int]] = defaultdict(list)
    is_later = periods > periods.min()
    pairs = np.unique(np.column_stack([groups, periods])[is_later], axis=0)
    for group, period in pairs[::-1].tolist():
        choices[group].append(period)
    chosen: dict[int, int] = {}
    taken: Counter[int] = Counter()
    for group in sorted(choices, key=lambda group: len(choices[group])):
        chosen[group] = min(choices[group], key=taken.__getitem__)
        taken[chosen[group]] += 1
    return is_later & (periods == [chosen.get(group, -1) for group in groups.tolist()])


def _apart(may_teach: np.ndarray, held_out: np.ndarray, groups: np.ndarray) -> Fold:
    """Returns the fold that holds these rows out, and learns from no row of their groups."""
    return np.flatnonzero(may_teach & ~np.isin(groups, groups[held_out])), held_out


def _periods(records: Records, bags: np.ndarray, count: int) -> np.ndarray | None:
    """Numbers up to `count` periods of about equal size. None if they would give no fold."""
    if records.dates is None or len(set(records.dates[bags])) < 2:
        return None
    dates = records.dates[bags]
    periods = (shares_before(dates, dates) * count).astype(int)
    # The first period is all that the second learns from, so it must not be tiny.
    first = np.sort(periods)[len(periods) // (2 * count)]
    periods = np.maximum(periods, first)
    if np.mean(periods > first) < _LEAST_HELD_OUT_SHARE:
        times = moments(dates, _shuffled_groups(records, bags))
        periods = (shares_before(times, times) * count).astype(int)
    return periods if _forward_folds(periods, records.group_numbers[bags]) else None


def _shuffled_groups(records: Records, bags: np.ndarray) -> np.ndarray:
    """Numbers the groups in no meaningful order, since ids are often sorted by class."""
    numbers = np.unique(records.group_numbers[bags], return_inverse=True)[1]
    return np.random.default_rng(0).permutation(numbers.max() + 1)[numbers]


def _rarest_classes(targets: np.ndarray) -> np.ndarray:
    rarity = targets / (targets.sum(axis=0) + 1)
    return np.where(targets.any(axis=1), rarity.argmax(axis=1), -1)


def _quantiles(values: np.ndarray, count: int) -> np.ndarray:
    """Equal amounts share one."""
    return np.searchsorted(np.sort(values), values) * count // len(values)


def _groups(records: Records, bags: np.ndarray) -> list[str]:
    return [records.groups[bag].name for bag in bags]
