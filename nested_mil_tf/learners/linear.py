"""A linear model for any task, with its penalty chosen on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import linalg

from nested_mil_tf.learners.base import Fit
from nested_mil_tf.learners.objective import EXACT, Objective, minimised
from tf_records.splitting.folds import Fold

# In units of the loss's curvature times a row's squared length, so that they suit any task.
_PENALTIES = (64, 16, 4, 1, 1 / 4, 1 / 16, 1 / 64)
# The penalty is chosen on the widest axes: so many, or more while rows x axes x outputs is small.
_FEWEST_AXES, _MOST_PRODUCTS = 256, 20_000_000
_ROUGH = 1e-4
# On top of offsets: a few chosen cases say little of the classes' shares.
_BIAS_PENALTY = 2.0


@dataclass(frozen=True)
class Linear:
    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        # Columns that never vary give no features, and oneDNN aborts on an empty fused product.
        if not len(self.kernel):
            return tf.tile(self.bias[None], [tf.shape(features)[0], 1])
        return tf.matmul(features, self.kernel) + self.bias

    def scaled(self, factor: np.float32, offsets: np.ndarray) -> "Linear":
        return Linear(self.kernel * factor, self.bias * factor + offsets)


def fit_linear(features: np.ndarray, objective: Objective, folds: Sequence[Fold]) -> Fit[Linear]:
    """The penalty is chosen on rough solutions, from which the final ones then start."""
    centre = features.mean(axis=0)
    axes = _principal_axes(features - centre)
    turned, prior = (features - centre) @ axes, objective.prior()
    curvature = objective.curvature(np.tile(prior, (len(features), 1)))
    unit = curvature * max(float(np.square(turned).sum(axis=1).mean()), 1e-9)
    with_ones = np.column_stack([turned, np.ones(len(turned), np.float32)])
    whole = _Problem(with_ones, objective, curvature)
    guess = np.vstack([np.zeros((axes.shape[1], len(prior))), prior])

    penalty, starts = _best_penalty(whole, folds, unit, guess)
    tolerance = EXACT if with_ones.size * len(prior) <= _MOST_PRODUCTS else _ROUGH
    scores, by_fold = np.tile(prior, (len(features), 1)).astype(np.float32), []
    for (train, scored), start in zip(folds, starts, strict=True):
        by_fold.append(whole.of_rows(train).solved(penalty, start, tolerance))
        scores[scored] = with_ones[scored] @ by_fold[-1]

    def turned_back(weights: np.ndarray) -> Linear:
        kernel = axes @ weights[:-1].astype(np.float32)
        return Linear(kernel.astype(np.float32), (weights[-1] - centre @ kernel).astype(np.float32))

    model = turned_back(whole.solved(penalty, np.mean(by_fold or [guess], axis=0), tolerance))
    return Fit(model, scores, list(map(turned_back, by_fold)))


class _Problem(NamedTuple):
    features: np.ndarray
    """Along principal axes, the widest last, and then a column of ones."""
    objective: Objective
    curvature: float

    def of_rows(self, rows: np.ndarray) -> "_Problem":
        return _Problem(self.features[rows], self.objective.of_rows(rows), self.curvature)

    def solved(self, penalty: float, start: np.ndarray, tolerance: float) -> np.ndarray:
        """Weights [features, outputs]."""
        features, objective = self.features, self.objective
        of_bias = 0 if objective.offsets is None else _BIAS_PENALTY
        penalties = np.append(np.full(features.shape[1] - 1, penalty), of_bias)[:, None]
        # Along principal axes this is nearly the whole Hessian, so the solver needs few steps.
        squares = objective.weights.astype(np.float32) @ np.square(features)
        stretch = (self.curvature * squares[:, None] + penalties) ** -0.5

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(start.shape) * stretch
            value, by_score = objective(features @ weights.astype(np.float32))
            gradient = features.T @ by_score.astype(np.float32) + penalties * weights
            return value + float((penalties * weights**2).sum()) / 2, (gradient * stretch).ravel()

        found = minimised(loss, (start / stretch).ravel(), tolerance=tolerance)
        return found.reshape(start.shape) * stretch


def _best_penalty(
    whole: _Problem, folds: Sequence[Fold], unit: float, guess: np.ndarray
) -> tuple[float, list[np.ndarray]]:
    """With each fold's rough solution. Each penalty starts from that of the stronger one before."""
    kept = max(_FEWEST_AXES, _MOST_PRODUCTS // (len(whole.features) * guess.shape[1]))
    narrow = whole._replace(features=whole.features[:, -kept:])
    problems = [narrow.of_rows(train) for train, _ in folds]
    weights = [guess[-kept:]] * len(folds)
    best_loss, best_penalty, best = np.inf, 1.0, weights
    for penalty in _PENALTIES if folds else ():
        weights = [
            problem.solved(penalty * unit, before, _ROUGH)
            for problem, before in zip(problems, weights, strict=True)
        ]
        scores = [
            narrow.features[rows] @ own for (_, rows), own in zip(folds, weights, strict=True)
        ]
        held_out = np.concatenate([rows for _, rows in folds])
        loss = whole.objective.of_rows(held_out).judged(np.concatenate(scores))
        if loss > best_loss and penalty <= 1:
            break
        if loss < best_loss:
            best_loss, best_penalty, best = loss, penalty, weights
    return best_penalty * unit, [np.vstack([guess[:-kept], own]) for own in best]


def _principal_axes(centred: np.ndarray) -> np.ndarray:
    """[width, axes], orthonormal and spanning the rows: turning to them changes no solution."""
    wide = centred.shape[1] > len(centred)
    products = centred @ centred.T if wide else centred.T @ centred
    variances, vectors = linalg.eigh(products, driver="evd")
    kept = variances > max(1e-5 * variances.max(initial=0), 1e-9)
    return centred.T @ (vectors[:, kept] / np.sqrt(variances[kept])) if wide else vectors[:, kept]
