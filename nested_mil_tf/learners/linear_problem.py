"""The penalised loss of a linear model, solved for every fold's model and the served one at once.

A solution is [models, outputs, width + 1]: the weights of the centred features, and last the bias.
The models are those of `Targets.for_each_model`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from nested_mil_tf.learners.centred_rows import CentredRows
from nested_mil_tf.learners.lbfgs import minimise_each
from nested_mil_tf.learners.principal_axes import principal_axes
from nested_mil_tf.learners.rows import Rows, sample_rows
from nested_mil_tf.learners.targets import Targets
from tf_records.splitting.folds import Fold

# The axes and the centre come from a sample. They only change how soon the solution is reached.
_SAMPLED_ROWS_AN_AXIS = 12
# Where the targets have offsets (zero-shot scores), the bias is penalised too: a few hand-picked
# labels say little of the classes' shares.
_BIAS_PENALTY = 2.0
_TINY = 1e-9


@dataclass(frozen=True)
class LinearProblem:
    """Holds the rows and their targets, and what is known of the loss's Hessian."""

    rows: CentredRows
    targets: Targets
    prior: np.ndarray
    curvature: float
    """The loss's second derivative at the prior."""
    squared_length: float
    """The mean of the centred rows'."""
    axes: np.ndarray
    """[width, axes]: the principal axes, the widest first."""
    variances: np.ndarray
    """[axes]."""

    @classmethod
    def of(cls, features: Rows, targets: Targets, folds: Sequence[Fold], axis_count: int) -> Self:
        """Reads the features [rows, width], and finds up to so many of their principal axes."""
        sample = sample_rows(features, axis_count * _SAMPLED_ROWS_AN_AXIS).astype(np.float32)
        centre = sample.mean(axis=0)
        sample -= centre
        axes, squares = principal_axes(sample, axis_count, rounds=1)
        prior = targets.prior()
        return cls(
            rows=CentredRows(features, centre),
            targets=targets.for_each_model(folds),
            prior=prior,
            curvature=targets.curvature(np.tile(prior, (len(features), 1))),
            squared_length=max(float(np.vecdot(sample, sample).mean()), _TINY),
            axes=axes,
            variances=squares / len(sample),
        )

    def along_axes(self) -> Self:
        """Returns the smaller problem whose features are the rows' positions along the axes."""
        count = len(self.variances)
        rows = CentredRows(self.rows.times(self.axes), np.zeros(count, np.float32))
        return replace(self, rows=rows, axes=np.eye(count, dtype=np.float32))

    def from_axes(self, solution: np.ndarray) -> np.ndarray:
        """Returns a solution of `along_axes` as one of this problem."""
        return np.concatenate([solution[..., :-1] @ self.axes.T, solution[..., -1:]], axis=-1)

    def first_guess(self) -> np.ndarray:
        """Returns the solution that gives every row the prior."""
        shape = len(self.targets.weights), len(self.prior), len(self.rows.centre) + 1
        solution = np.zeros(shape, np.float32)
        solution[..., -1] = self.prior
        return solution

    def scores(self, solution: np.ndarray) -> np.ndarray:
        """Returns [models, rows, outputs]."""
        models, outputs, _ = solution.shape
        weights = solution.reshape(models * outputs, -1)
        scores = self.rows.times(weights[:, :-1].T) + weights[:, -1]
        return scores.reshape(-1, models, outputs).swapaxes(0, 1)

    def solve(self, penalty: float, start: np.ndarray, tolerance: float) -> np.ndarray:
        """Returns the solution with the least loss under an L2 penalty.

        That is in units of the curvature times a row's squared length, so that it suits any task.
        """
        strength = float(penalty * self.curvature * self.squared_length)
        penalties = np.full(start.shape[-1], strength, np.float32)
        penalties[-1] = 0 if self.targets.offsets is None else _BIAS_PENALTY
        flat = minimise_each(
            partial(self._losses_and_gradients, penalties),
            start.reshape(len(start), -1),
            self._preconditioner(strength, bias_penalty=float(penalties[-1])),
            tolerance,
        )
        return flat.reshape(start.shape)

    def _losses_and_gradients(
        self, penalties: np.ndarray, flat: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the penalised losses [models] of a flattened solution, and their gradients."""
        weights = flat.reshape(-1, len(penalties))
        gradients = penalties * weights
        losses = np.vecdot(flat, gradients.reshape(flat.shape)).astype(np.float64) / 2
        for rows, values, units in self.rows.blocks():
            scores = (weights[:, :-1] * units) @ values.T + weights[:, -1:]
            by_model = scores.reshape(len(flat), -1, len(values)).swapaxes(1, 2)
            block_losses, slopes = self.targets.of_rows(rows).loss_and_gradient(by_model)
            slopes = slopes.swapaxes(1, 2).reshape(scores.shape)
            losses += block_losses
            gradients[:, :-1] += (slopes @ values) * units
            gradients[:, -1] += slopes.sum(axis=1)
        return losses, gradients.reshape(flat.shape)

    def _preconditioner(
        self, penalty: float, bias_penalty: float
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Returns a function that divides flattened gradients by a rough Hessian.

        That is diagonal along the axes. Every other direction is taken to have half the variance
        of the last axis.
        """
        total_curvature = self.curvature * float(self.targets.weights.sum(axis=1).mean())
        other_variance = float(self.variances[-1]) / 2 if len(self.variances) else 0.0
        off_axes = 1 / (total_curvature * other_variance + penalty)
        more_along_axes = 1 / (total_curvature * self.variances + penalty) - off_axes

        def precondition(flat: np.ndarray) -> np.ndarray:
            gradients = flat.reshape(-1, len(self.axes) + 1)
            steps = gradients * off_axes
            steps[:, :-1] += (gradients[:, :-1] @ self.axes * more_along_axes) @ self.axes.T
            steps[:, -1] = gradients[:, -1] / (total_curvature + bias_penalty)
            return steps.reshape(flat.shape)

        return precondition
