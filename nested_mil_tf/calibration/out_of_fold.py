"""Out-of-fold scores: what each bag got from a model that did not learn from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tf_records.splitting.folds import Fold

_LEAST_SPREAD = 1e-6


@dataclass(frozen=True, eq=False)
class OutOfFoldScores:
    """Holds scores that learners, trials, blends and the stack give, and that calibration takes.

    It lists only the bags that some fold held out, which need not be all that were trained on.
    """

    bags: np.ndarray
    """[bags], ascending: positions in the records, or from a learner, rows of its features."""
    scores: np.ndarray
    """[bags, outputs], before any calibration."""

    @classmethod
    def from_folds(cls, folds: Sequence["OutOfFoldScores"], outputs: int) -> Self:
        """Returns the scores of several folds, or of none, joined in the order of their bags."""
        bags = np.concatenate([np.zeros(0, int), *(fold.bags for fold in folds)])
        no_scores = np.zeros((0, outputs), np.float32)
        scores = np.concatenate([no_scores, *(fold.scores for fold in folds)])
        order = np.argsort(bags, kind="stable")
        return cls(bags[order], scores[order])

    @classmethod
    def of_models(cls, scores: np.ndarray, folds: Sequence[Fold]) -> Self:
        """Returns each held-out row's scores by its own fold, of all [models, rows, outputs]."""
        by_fold = [cls(rows, scores[fold, rows]) for fold, (_, rows) in enumerate(folds)]
        return cls.from_folds(by_fold, scores.shape[-1])

    def scores_of(self, bags: np.ndarray) -> np.ndarray:
        """Returns [bags, outputs] for these bags, in their order. Raises if one has no scores."""
        if not np.isin(bags, self.bags).all():
            raise KeyError(f"No fold held out the bags {np.setdiff1d(bags, self.bags)}.")
        return self.scores[np.searchsorted(self.bags, bags)]

    def among(self, bags: np.ndarray) -> "OutOfFoldScores":
        """Returns the scores of those of its bags that are among `bags`."""
        is_kept = np.isin(self.bags, bags)
        return OutOfFoldScores(self.bags[is_kept], self.scores[is_kept])


def move_to_served(held_out: np.ndarray, by_fold: np.ndarray, by_served: np.ndarray) -> np.ndarray:
    """Returns what to add to a fold's `held_out` scores to give them the served model's spread.

    The served model learnt from more cases than the fold's, and is surer. `by_fold` and `by_served`
    are the two models' scores of the same cases, on which both trained, so memorising inflates both
    alike. The move is the shift and scaling that takes the mean and spread of the first to those of
    the second. All are [cases, outputs].
    """
    if len(by_fold) < 2:
        return np.zeros_like(held_out)
    fold_spread = np.sqrt(by_fold.var(axis=0).sum())
    served_spread = np.sqrt(by_served.var(axis=0).sum())
    factor = served_spread / fold_spread if fold_spread > _LEAST_SPREAD else 1.0
    moved = by_served.mean(axis=0) + factor * (held_out - by_fold.mean(axis=0))
    return np.nan_to_num(moved - held_out, posinf=0, neginf=0)
