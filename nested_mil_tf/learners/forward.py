"""Out-of-fold scores that owe nothing to later periods, not even a choice of penalty."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.learners.base import Fit, Learner
from nested_mil_tf.learners.rows import Rows, some_rows
from nested_mil_tf.learners.targets import Targets
from tf_records.splitting.folds import Fold

_MOST_SCALE = 8.0


class Scalable(Protocol):
    """A fitted model whose temperature can be changed."""

    def scaled(self, factor: np.float32, offsets: np.ndarray) -> Self:
        """Returns the model whose scores are this one's times `factor`, plus `offsets`."""


ScalableModel = TypeVar("ScalableModel", bound=Scalable)


@dataclass(frozen=True)
class ForwardInTime(Generic[ScalableModel]):
    """Wraps a learner for folds that go forward in time, listed with the latest first.

    A learner chooses its settings on all its folds. So each earlier fold gets its scores from a
    fit of its own, to the rows that there were by then.
    """

    learner: Learner[ScalableModel]
    rescales: bool = True
    """Whether to bring those fits to one temperature, so that one calibration suits them all."""

    def fit(self, features: Rows, targets: Targets, folds: Sequence[Fold]) -> Fit[ScalableModel]:
        """Fits once to all rows, and once more for each fold but the latest."""
        latest = self._fit_once(features, targets, folds)
        scores = latest.out_of_fold.scores.copy()
        fold_models = list(latest.fold_models)
        for number in range(1, len(folds)):
            rows, earlier_folds = _rows_and_renumbered_folds(folds[number:])
            earlier_features = some_rows(features, rows)
            earlier = self._fit_once(earlier_features, targets.of_rows(rows), earlier_folds)
            positions = np.searchsorted(latest.out_of_fold.bags, folds[number][1])
            scores[positions] = earlier.out_of_fold.scores_of(earlier_folds[0][1])
            if fold_models:
                fold_models[number] = earlier.fold_models[0]
        return Fit(latest.model, OutOfFoldScores(latest.out_of_fold.bags, scores), fold_models)

    def _fit_once(
        self, features: Rows, targets: Targets, folds: Sequence[Fold]
    ) -> Fit[ScalableModel]:
        """Returns the wrapped learner's fit, at its best temperature if that is asked for."""
        fit = self.learner.fit(features, targets, folds)
        if self.rescales and folds:
            return _with_best_temperature(fit, targets)
        return fit


def _rows_and_renumbered_folds(folds: Sequence[Fold]) -> tuple[np.ndarray, list[Fold]]:
    """Returns the rows that these folds use, and the folds as positions among those rows."""
    rows = np.unique(np.concatenate([np.concatenate(fold) for fold in folds]))
    renumbered = [
        (rows.searchsorted(train), rows.searchsorted(held_out)) for train, held_out in folds
    ]
    return rows, renumbered


def _with_best_temperature(fit: Fit[ScalableModel], targets: Targets) -> Fit[ScalableModel]:
    """Returns the fit with its scores scaled by the factor that suits its out-of-fold scores.

    Only their distance from the prior is scaled, since a stack subtracts the unscaled prior from
    each expert's scores.
    """
    rows = fit.out_of_fold.bags
    scores = fit.out_of_fold.scores
    best_factor = targets.task.blend_scale(scores, targets.truth.of_bags(rows))
    factor = np.float32(np.clip(best_factor, 1 / _MOST_SCALE, _MOST_SCALE))
    offsets = (1 - factor) * targets.prior().astype(np.float32)
    return Fit(
        fit.model.scaled(factor, offsets),
        OutOfFoldScores(rows, scores * factor + offsets),
        [model.scaled(factor, offsets) for model in fit.fold_models],
    )
