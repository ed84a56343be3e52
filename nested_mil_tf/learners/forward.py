"""Held-out scores that owe nothing to later periods, not even a choice of penalty."""

from collections.abc import Sequence
from typing import Protocol, Self, TypeVar

import numpy as np

from nested_mil_tf.learners.base import Fit, Learner
from nested_mil_tf.learners.objective import Objective
from tf_records.splitting.folds import Fold, held_out_rows

_MOST_SCALE = 8.0


class Scalable(Protocol):
    def scaled(self, factor: np.float32, offsets: np.ndarray) -> Self:
        """Returns the model whose scores are this one's times `factor`, plus `offsets`."""


Fitted = TypeVar("Fitted", bound=Scalable)


def as_of_each_fold(learner: Learner[Fitted], rescales: bool = True) -> Learner[Fitted]:
    """Returns the learner for folds that go forward in time, the latest first.

    A learner chooses its settings on all its folds. So each earlier fold gets its scores from a
    fit of its own, to the rows that there were by then. Those fits may choose other penalties, and
    `rescales` brings them to one temperature, so that one calibration suits them all.
    """

    def once(features: np.ndarray, objective: Objective, folds: Sequence[Fold]) -> Fit[Fitted]:
        fit = learner(features, objective, folds)
        return _at_its_temperature(fit, objective, folds) if rescales and folds else fit

    def fitted(features: np.ndarray, objective: Objective, folds: Sequence[Fold]) -> Fit[Fitted]:
        whole = once(features, objective, folds)
        scores, by_fold = whole.scores.copy(), list(whole.by_fold)
        for number in range(1, len(folds)):
            so_far = folds[number:]
            rows = np.unique(np.concatenate([side for fold in so_far for side in fold]))
            narrowed = [(rows.searchsorted(train), rows.searchsorted(out)) for train, out in so_far]
            then = once(features[rows], objective.of_rows(rows), narrowed)
            scores[folds[number][1]] = then.scores[narrowed[0][1]]
            if by_fold:
                by_fold[number] = then.by_fold[0]
        return Fit(whole.model, scores, by_fold)

    return fitted


def _at_its_temperature(
    fit: Fit[Fitted], objective: Objective, folds: Sequence[Fold]
) -> Fit[Fitted]:
    """Scales the scores around the prior, which a stack takes each expert to hold just once."""
    rows = held_out_rows(folds)
    best = objective.task.blend_scale(fit.scores[rows], objective.truth.of_bags(rows))
    factor = np.float32(np.clip(best, 1 / _MOST_SCALE, _MOST_SCALE))
    offsets = (1 - factor) * objective.prior().astype(np.float32)
    by_fold = [model.scaled(factor, offsets) for model in fit.by_fold]
    return Fit(fit.model.scaled(factor, offsets), fit.scores * factor + offsets, by_fold)
