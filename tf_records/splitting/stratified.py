"""Dealing whole groups into folds, so that each fold has its share of every stratum.

The folds are those of scikit-learn's StratifiedGroupKFold, which dealt them in earlier releases, so
a stopped run goes on with the same ones. That class is several times slower, and slow to import.
"""

from collections.abc import Sequence

import numpy as np

# Two spreads count as equal within these tolerances, which are those of `np.isclose`.
_ABSOLUTE_TOLERANCE = 1e-8
_RELATIVE_TOLERANCE = 1e-5


def stratified_folds(
    strata: np.ndarray, groups: Sequence[str], count: int, seed: int
) -> np.ndarray:
    """Returns each row's fold, of up to `count`, from each row's stratum and group.

    Each group in turn joins the fold where it leaves the strata most evenly spread. The most
    lopsided groups go first, since they are the hardest to make up for.
    """
    _, stratum_of_row, stratum_sizes = np.unique(strata, return_inverse=True, return_counts=True)
    names, group_of_row = np.unique(groups, return_inverse=True)
    group_counts = np.zeros((len(names), len(stratum_sizes)))
    np.add.at(group_counts, (group_of_row, stratum_of_row), 1)
    shuffled = np.random.RandomState(seed).permutation(len(names))
    order = shuffled[np.argsort(-group_counts[shuffled].std(axis=1), kind="stable")]

    fold_of_group = np.zeros(len(names), int)
    fold_counts = np.zeros((count, len(stratum_sizes)))
    fold_sizes = [0.0] * count
    is_chosen = np.eye(count)[..., None]
    for group in order:
        # [the fold that is chosen, folds, strata]
        shares = (fold_counts + is_chosen * group_counts[group]) / stratum_sizes
        fold = _best_fold(shares.std(axis=1).mean(axis=1).tolist(), fold_sizes)
        fold_of_group[group] = fold
        fold_counts[fold] += group_counts[group]
        fold_sizes[fold] = fold_counts[fold].sum()
    # A fold that got no group has no number.
    return np.unique(fold_of_group, return_inverse=True)[1][group_of_row]


def _best_fold(spreads: Sequence[float], sizes: Sequence[float]) -> int:
    """Returns the fold with the least spread, or of about equal ones, the smallest."""
    best = 0
    for fold in range(1, len(spreads)):
        rise = spreads[fold] - spreads[best]
        is_equal = rise <= _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * spreads[best]
        if rise < 0 or (is_equal and sizes[fold] < sizes[best]):
            best = fold
    return best
