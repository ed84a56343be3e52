"""Stratified folds that keep each group together."""

import warnings

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from tf_records.records import Records

Fold = tuple[np.ndarray, np.ndarray]
"""The bags to train on, and the bags held out."""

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


def _rarest_classes(targets: np.ndarray) -> np.ndarray:
    rarity = targets / (targets.sum(axis=0) + 1)
    return np.where(targets.any(axis=1), rarity.argmax(axis=1), -1)


def _quantiles(values: np.ndarray, count: int) -> np.ndarray:
    """Equal amounts share one."""
    return np.searchsorted(np.sort(values), values) * count // len(values)


def _groups(records: Records, bags: np.ndarray) -> list[str]:
    return [records.groups[bag].name for bag in bags]
