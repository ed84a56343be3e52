"""A linear model for any task, with its L2 penalty chosen on held-out rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.learners.base import Fit
from nested_mil_tf.learners.targets import TIGHT_TOLERANCE, Targets, minimise
from tf_records.splitting.folds import Fold

# In units of the loss's curvature times a row's squared length, so that they suit any task.
_PENALTIES = (64, 16, 4, 1, 1 / 4, 1 / 16, 1 / 64)
_DEFAULT_PENALTY = 1.0
# To save time, the penalty is chosen on the principal axes of most variance (the widest) alone: at
# least this many, and more while rows x axes x outputs stays within `_MOST_PRODUCTS`.
_FEWEST_AXES = 256
_MOST_PRODUCTS = 20_000_000
_ROUGH_TOLERANCE = 1e-4
# Where the targets have offsets (zero-shot scores), the bias is penalised too: a few hand-picked
# labels say little of the classes' shares.
_BIAS_PENALTY = 2.0
# An axis with less than this share of the widest one's variance is rounding error.
_LEAST_VARIANCE_SHARE = 1e-5
_TINY = 1e-9


@dataclass(frozen=True)
class Linear:
    """A fitted linear model."""

    kernel: np.ndarray
    """[width, outputs]."""
    bias: np.ndarray
    """[outputs]."""

    def __call__(self, features: Array) -> Array:
        """Returns the scores [rows, outputs] of features [rows, width]."""
        # Columns that never vary give no features, and oneDNN aborts on an empty fused product.
        if not len(self.kernel):
            xp = namespace_of(features)
            return xp.tile(self.bias[None], [xp.shape(features)[0], 1])
        return features @ self.kernel + self.bias

    def scaled(self, factor: np.float32, offsets: np.ndarray) -> Linear:
        """Returns the model whose scores are this one's times `factor`, plus `offsets`."""
        return Linear(self.kernel * factor, self.bias * factor + offsets)


class LinearLearner:
    """Fits logistic or robust linear regression, whichever the task's loss makes it."""

    def fit(self, features: np.ndarray, targets: Targets, folds: Sequence[Fold]) -> Fit[Linear]:
        """Chooses the penalty on rough solutions, from which the final ones then start.

        All of them are solved along the features' principal axes, so one decomposition serves
        every fold and penalty.
        """
        centre = features.mean(axis=0)
        axes = _principal_axes(features - centre)
        rotated = (features - centre) @ axes
        prior = targets.prior()
        curvature = targets.curvature(np.tile(prior, (len(features), 1)))
        with_ones = np.column_stack([rotated, np.ones(len(rotated), np.float32)])
        problem = _Problem(with_ones, targets, curvature)

        penalty_unit = curvature * max(float(np.square(rotated).sum(axis=1).mean()), _TINY)
        first_guess = np.vstack([np.zeros((axes.shape[1], len(prior))), prior])
        penalty, rough_weights = _choose_penalty(problem, folds, penalty_unit, first_guess)
        is_small = with_ones.size * len(prior) <= _MOST_PRODUCTS
        tolerance = TIGHT_TOLERANCE if is_small else _ROUGH_TOLERANCE

        fold_weights = []
        fold_scores = []
        for (train, held_out), start in zip(folds, rough_weights, strict=True):
            weights = _solve(problem.of_rows(train), penalty, start, tolerance)
            fold_weights.append(weights)
            scores = (with_ones[held_out] @ weights).astype(np.float32)
            fold_scores.append(OutOfFoldScores(held_out, scores))
        start = np.mean(fold_weights, axis=0) if folds else first_guess
        weights = _solve(problem, penalty, start, tolerance)
        return Fit(
            _rotate_back(weights, axes, centre),
            OutOfFoldScores.from_folds(fold_scores, len(prior)),
            [_rotate_back(weights, axes, centre) for weights in fold_weights],
        )


class _Problem(NamedTuple):
    """What the solver is given."""

    features: np.ndarray
    """[rows, axes + 1]: along principal axes with the widest last, and then a column of ones."""
    targets: Targets
    curvature: float

    def of_rows(self, rows: np.ndarray) -> _Problem:
        return _Problem(self.features[rows], self.targets.of_rows(rows), self.curvature)


def _solve(problem: _Problem, penalty: float, start: np.ndarray, tolerance: float) -> np.ndarray:
    """Returns the weights [axes + 1, outputs] with the least penalised loss. The bias is last."""
    features, targets, curvature = problem
    bias_penalty = 0 if targets.offsets is None else _BIAS_PENALTY
    penalties = np.append(np.full(features.shape[1] - 1, penalty), bias_penalty)[:, None]
    # Along principal axes the Hessian is nearly diagonal, so dividing that out leaves few steps.
    squares = targets.weights.astype(np.float32) @ np.square(features)
    preconditioner = (curvature * squares[:, None] + penalties) ** -0.5

    def penalised_loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(start.shape) * preconditioner
        loss, score_gradient = targets.loss_and_gradient(features @ weights.astype(np.float32))
        loss += float((penalties * weights**2).sum()) / 2
        gradient = features.T @ score_gradient.astype(np.float32) + penalties * weights
        return loss, (gradient * preconditioner).ravel()

    flat = minimise(penalised_loss, (start / preconditioner).ravel(), tolerance=tolerance)
    return flat.reshape(start.shape) * preconditioner


def _choose_penalty(
    problem: _Problem, folds: Sequence[Fold], unit: float, first_guess: np.ndarray
) -> tuple[float, list[np.ndarray]]:
    """Returns the penalty with the least out-of-fold loss, and each fold's rough weights for it.

    It goes from the strongest penalty to the weakest, and each starts from the solution before.
    """
    if not folds:
        return _DEFAULT_PENALTY * unit, []
    outputs = first_guess.shape[1]
    width = max(_FEWEST_AXES, _MOST_PRODUCTS // (len(problem.features) * outputs))
    narrow = problem._replace(features=problem.features[:, -width:])
    fold_problems = [narrow.of_rows(train) for train, _ in folds]
    held_out_targets = problem.targets.of_rows(np.concatenate([rows for _, rows in folds]))

    fold_weights = [first_guess[-width:]] * len(folds)
    best_loss = np.inf
    best_penalty = _DEFAULT_PENALTY
    best_weights = fold_weights
    for penalty in _PENALTIES:
        fold_weights = [
            _solve(fold_problem, penalty * unit, start, _ROUGH_TOLERANCE)
            for fold_problem, start in zip(fold_problems, fold_weights, strict=True)
        ]
        scores = [
            narrow.features[held_out] @ weights
            for (_, held_out), weights in zip(folds, fold_weights, strict=True)
        ]
        loss = held_out_targets.validation_loss(np.concatenate(scores))
        # Weaker penalties seldom help once the loss rises, but the default is always tried.
        if loss > best_loss and penalty <= _DEFAULT_PENALTY:
            break
        if loss < best_loss:
            best_loss, best_penalty, best_weights = loss, penalty, fold_weights
    # The axes that were left out keep their first guess, which is zero.
    left_out_axes = first_guess[:-width]
    return best_penalty * unit, [np.vstack([left_out_axes, weights]) for weights in best_weights]


def _principal_axes(centred: np.ndarray) -> np.ndarray:
    """Returns orthonormal axes [width, axes] that span the rows, with the widest last.

    Rotating the rows to them changes no solution.
    """
    is_wide = centred.shape[1] > len(centred)
    # Either product has the same variances, so the smaller one is decomposed.
    products = centred @ centred.T if is_wide else centred.T @ centred
    variances, vectors = linalg.eigh(products, driver="evd")
    is_kept = variances > max(_LEAST_VARIANCE_SHARE * variances.max(initial=0), _TINY)
    if is_wide:
        return centred.T @ (vectors[:, is_kept] / np.sqrt(variances[is_kept]))
    return vectors[:, is_kept]


def _rotate_back(weights: np.ndarray, axes: np.ndarray, centre: np.ndarray) -> Linear:
    """Returns the model of the original features, from weights along the centred `axes`."""
    kernel = axes @ weights[:-1].astype(np.float32)
    bias = weights[-1] - centre @ kernel
    return Linear(kernel.astype(np.float32), bias.astype(np.float32))
