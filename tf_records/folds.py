"""Folds that keep each group together: stratified, or forward in time."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from tf_records.records import Records
from tf_records.splits import shares_before

Fold = tuple[np.ndarray, np.ndarray]
"""The bags to train on, and the bags held out."""

FOLDS = 5
_MOST_QUANTILES = 10


def group_count(records: Records, bags: np.ndarray) -> int:
    return len(set(_groups(records, bags)))


def make_folds(records: Records, bags: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Holds each of `bags` out once. A fold has its share of every class, or quantile.

    Dated bags are cut into periods, and each but the first is held out from those before it. The
    latest comes first, so that the first fold always has all the bags.
    """
    if (periods := _periods(records, bags, count + 1)) is not None:
        return [(bags[periods < own], bags[periods == own]) for own in np.unique(periods)[:0:-1]]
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


@dataclass(frozen=True)
class Folds:
    """One dealing of bags into folds, for all that is fitted beside the networks."""

    numbers: np.ndarray
    """For every bag of the records; -1 if it was not dealt. A group has one."""
    is_forward: bool
    """The numbers are then periods, and a fold learns only from earlier ones."""

    @classmethod
    def of(cls, records: Records, bags: np.ndarray, seed: int) -> Self:
        numbers, count = np.full(len(records.entries), -1), min(FOLDS, group_count(records, bags))
        periods = _periods(records, bags, count + 1)
        numbers[bags] = 0 if periods is None else periods
        if periods is None and count > 1:
            for number, (_, own) in enumerate(make_folds(records, bags, count, seed)):
                numbers[own] = number
        return cls(numbers, periods is not None)

    def of_rows(self, owners: np.ndarray, scored: int | None = None) -> list[Fold]:
        """As `row_folds`, for rows that belong to these bags."""
        numbers = self.numbers[owners]
        folds = row_folds(numbers, scored)
        if not self.is_forward:
            return folds
        return [(np.flatnonzero(numbers < numbers[own[0]]), own) for _, own in folds[:0:-1]]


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


def _apart(may_teach: np.ndarray, held_out: np.ndarray, groups: np.ndarray) -> Fold:
    """Returns the fold that holds these rows out, and learns from no row of their groups."""
    return np.flatnonzero(may_teach & ~np.isin(groups, groups[held_out])), held_out


def _periods(records: Records, bags: np.ndarray, count: int) -> np.ndarray | None:
    """Of about equal size, by each group's latest date. None without two of them."""
    if records.dates is None or not len(bags):
        return None
    groups = records.group_numbers[bags].tolist()
    latest = dict(sorted(zip(groups, records.dates[bags], strict=True)))
    dates = [latest[group] for group in groups]
    periods = (shares_before(dates, dates) * count).astype(int)
    return periods if np.ptp(periods) else None


def _rarest_classes(targets: np.ndarray) -> np.ndarray:
    rarity = targets / (targets.sum(axis=0) + 1)
    return np.where(targets.any(axis=1), rarity.argmax(axis=1), -1)


def _quantiles(values: np.ndarray, count: int) -> np.ndarray:
    """Equal amounts share one."""
    return np.searchsorted(np.sort(values), values) * count // len(values)


def _groups(records: Records, bags: np.ndarray) -> list[str]:
    return [records.groups[bag].name for bag in bags]
