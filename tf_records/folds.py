"""Stratified folds that keep each group together."""

import warnings

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from tf_records.records import Records

Fold = tuple[np.ndarray, np.ndarray]
"""The bags to train on, and the bags held out."""

FOLDS = 5
_MOST_QUANTILES = 10


def group_count(records: Records, bags: np.ndarray) -> int:
    return len(set(_groups(records, bags)))


def make_folds(records: Records, bags: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Holds each of `bags` out once. A fold has its share of every class, or quantile."""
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


def fold_numbers(records: Records, bags: np.ndarray, seed: int) -> np.ndarray:
    """For every bag of the records, the fold that holds it out; -1 if it is not among `bags`."""
    numbers, count = np.full(len(records.entries), -1), min(FOLDS, group_count(records, bags))
    numbers[bags] = 0
    for number, (_, own) in enumerate(make_folds(records, bags, count, seed) if count > 1 else []):
        numbers[own] = number
    return numbers


def row_folds(numbers: np.ndarray, scored: int | None = None) -> list[Fold]:
    """As positions among rows that have these fold numbers. Rows of only one number give none.

    Rows past the first `scored` are altered copies, which are trained on and never scored.
    """
    folds = [
        (np.flatnonzero(numbers != number), np.flatnonzero(numbers[:scored] == number))
        for number in np.unique(numbers)
    ]
    return folds if len(folds) > 1 else []


def _rarest_classes(targets: np.ndarray) -> np.ndarray:
    rarity = targets / (targets.sum(axis=0) + 1)
    return np.where(targets.any(axis=1), rarity.argmax(axis=1), -1)


def _quantiles(values: np.ndarray, count: int) -> np.ndarray:
    """Equal amounts share one."""
    return np.searchsorted(np.sort(values), values) * count // len(values)


def _groups(records: Records, bags: np.ndarray) -> list[str]:
    return [records.groups[bag].name for bag in bags]
