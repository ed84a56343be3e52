"""The targets that a learner fits, as a loss on scores, and the optimiser that minimises it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.layers.threads import one_blas_thread
from nested_mil_tf.lazy_imports import optimize
from nested_mil_tf.tasks.base import Task
from tf_records.records import Records
from tf_records.splitting.folds import Fold

TIGHT_TOLERANCE = 1e-6
"""The optimiser stops when a step lowers the loss by less than this share."""

_MOST_STEPS = 100
# This slight penalty keeps the prior of a class without cases finite.
_PRIOR_PENALTY = 0.1
_CURVATURE_STEP = 0.1
_LEAST_CURVATURE = 1e-4


@dataclass(frozen=True)
class Targets:
    """The truth about some rows, with the task that says how far scores are from it."""

    task: Task
    truth: Truth
    weights: np.ndarray
    """[rows]: how much each row counts. After `for_each_model` it is [models, rows]."""
    offsets: np.ndarray | None = None
    """[rows, outputs]: scores that the rows have already, to which a learner's are added."""

    @classmethod
    def unweighted(cls, task: Task, truth: Truth) -> Self:
        """Returns targets in which every row counts once."""
        return cls(task, truth, np.ones(len(truth.targets)))

    @classmethod
    def of_bags(cls, task: Task, records: Records, bags: np.ndarray) -> Self:
        """Returns the targets of these bags of the records, each of which counts once."""
        return cls.unweighted(task, task.truth(records, bags))

    def of_rows(self, rows: np.ndarray | slice) -> Self:
        """Returns the targets of some rows, given as row numbers, a mask or a slice."""
        offsets = None if self.offsets is None else self.offsets[rows]
        return replace(
            self, truth=self.truth.of_bags(rows), weights=self.weights[..., rows], offsets=offsets
        )

    def for_each_model(self, folds: Sequence[Fold]) -> Self:
        """Returns the targets of each fold's model, and last of the one that learns from all rows.

        A row has no weight for a model that may not learn from it. Scores are then [models, rows,
        outputs], and losses [models]. They are quickest with the rows next to each other in memory,
        since NumPy is slow along a short axis.
        """
        weights = np.zeros((len(folds) + 1, len(self.weights)), np.float32)
        weights[-1] = self.weights
        for fold, (train, _) in enumerate(folds):
            weights[fold, train] = self.weights[train]
        truth = Truth(*(np.asfortranarray(part, np.float32) for part in self.truth))
        offsets = None if self.offsets is None else np.asfortranarray(self.offsets, np.float32)
        return replace(self, truth=truth, weights=weights, offsets=offsets)

    def loss_and_gradient(self, scores: np.ndarray) -> tuple[Any, np.ndarray]:
        """Returns the weighted sum of the rows' losses, and its gradient [rows, outputs]."""
        if self.offsets is not None:
            scores = scores + self.offsets
        losses, gradient = self.task.loss_and_gradient(np.asarray(scores, np.float32), self.truth)
        total = (self.weights * losses).sum(axis=-1, dtype=np.float64)
        return total, self.weights[..., None] * gradient

    def loss(self, scores: np.ndarray) -> float:
        """Returns the weighted sum of the rows' losses."""
        return float(self.loss_and_gradient(scores)[0])

    def gradient(self, scores: np.ndarray) -> np.ndarray:
        """Returns the gradient of `loss` in the scores, [rows, outputs]."""
        return self.loss_and_gradient(scores)[1]

    def validation_loss(self, scores: np.ndarray) -> float:
        """Returns the mean loss by which models are compared, which is that after calibration.

        Scores that are added to `offsets` are taken as they are.
        """
        if self.offsets is not None:
            return self.loss(scores) / float(self.weights.sum())
        return float(np.average(self.task.bag_losses(scores, self.truth), weights=self.weights))

    def prior(self) -> np.ndarray:
        """Returns the scores [outputs] that have the least loss if every row gets the same."""
        shape = self.truth.targets.shape

        def penalised_loss(scores: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self.loss_and_gradient(np.broadcast_to(scores, shape))
            penalty = _PRIOR_PENALTY / 2 * scores @ scores
            return loss + penalty, gradient.sum(axis=0) + _PRIOR_PENALTY * scores

        return minimise(penalised_loss, np.zeros(shape[1]))

    def curvature(self, scores: np.ndarray) -> float:
        """Returns the loss's second derivative at these scores, for a row of weight 1.

        It is a finite difference, averaged over the rows and over random directions.
        """
        step = _CURVATURE_STEP * np.random.default_rng(0).choice([-1.0, 1.0], scores.shape)
        change = self.gradient(scores + step) - self.gradient(scores - step)
        curvature = (change / (2 * step)).mean(axis=1).sum() / self.weights.sum()
        return max(float(curvature), _LEAST_CURVATURE)


def minimise(
    loss_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    lower_bounds: np.ndarray | None = None,
    tolerance: float = TIGHT_TOLERANCE,
) -> np.ndarray:
    """Returns the vector at which the loss is least, found from `start` by L-BFGS."""
    bounds = None if lower_bounds is None else optimize.Bounds(lower_bounds)
    options = {"maxiter": _MOST_STEPS, "ftol": tolerance}
    minimize = optimize.minimize  # This loads SciPy, whose threads are to be limited too.
    with one_blas_thread():
        result = minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
    return result.x
