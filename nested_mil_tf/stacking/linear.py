"""A linear model for any task, with its penalty chosen on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from scipy import linalg

from nested_mil_tf.stacking.objective import Objective, minimised
from tf_records.folds import Fold

# In units of the loss's curvature times a row's squared length, so that they suit any task.
_PENALTIES = (64, 16, 4, 1, 1 / 4, 1 / 16, 1 / 64)


@dataclass(frozen=True)
class Linear:
    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        # Columns that never vary give no features, and oneDNN aborts on an empty fused product.
        if not len(self.kernel):
            return tf.tile(self.bias[None], [tf.shape(features)[0], 1])
        return tf.matmul(features, self.kernel) + self.bias


def fit_linear(
    features: np.ndarray, objective: Objective, folds: Sequence[Fold]
) -> tuple[Linear, np.ndarray]:
    """The model of all rows, and the scores [rows, outputs] that each fold's held-out rows got."""
    centre = features.mean(axis=0)
    axes = _principal_axes(features - centre)
    turned, prior = (features - centre) @ axes, objective.prior()
    curvature = objective.curvature(np.tile(prior, (len(features), 1)))
    unit = curvature * max(float(np.square(turned).sum(axis=1).mean()), 1e-9)
    start = np.vstack([np.zeros((axes.shape[1], len(prior))), prior])
    with_ones = np.column_stack([turned, np.ones(len(turned), np.float32)])

    def solved(rows: np.ndarray, penalty: float, before: np.ndarray) -> np.ndarray:
        return _solved(with_ones[rows], objective.of_rows(rows), penalty * unit, curvature, before)

    held_out = np.concatenate([np.zeros(0, int), *(fold[1] for fold in folds)])
    by_fold = [start] * len(folds)
    best_loss, best_penalty, best_scores = np.inf, 1.0, np.tile(prior, (len(features), 1))
    for penalty in _PENALTIES if folds else ():
        scores = best_scores.copy()
        for at, (train, scored) in enumerate(folds):
            by_fold[at] = solved(train, penalty, by_fold[at])
            scores[scored] = with_ones[scored] @ by_fold[at]
        loss = objective.of_rows(held_out).judged(scores[held_out])
        if loss > best_loss and penalty <= 1:
            break
        if loss < best_loss:
            best_loss, best_penalty, best_scores = loss, penalty, scores
    weights = solved(np.arange(len(features)), best_penalty, start)
    kernel = axes @ weights[:-1]
    model = Linear(kernel.astype(np.float32), (weights[-1] - centre @ kernel).astype(np.float32))
    return model, best_scores.astype(np.float32)


def _principal_axes(centred: np.ndarray) -> np.ndarray:
    """[width, axes], orthonormal and spanning the rows: turning to them changes no solution."""
    wide = centred.shape[1] > len(centred)
    products = centred @ centred.T if wide else centred.T @ centred
    variances, vectors = linalg.eigh(products, driver="evd")
    kept = variances > max(1e-5 * variances.max(initial=0), 1e-9)
    return centred.T @ (vectors[:, kept] / np.sqrt(variances[kept])) if wide else vectors[:, kept]


def _solved(
    features: np.ndarray, objective: Objective, penalty: float, curvature: float, start: np.ndarray
) -> np.ndarray:
    """Weights [features, outputs]. The last feature is all ones, and has no penalty."""
    penalties = np.append(np.full(features.shape[1] - 1, penalty), 0)[:, None]
    # Along principal axes this is nearly the whole Hessian, so the solver needs few steps.
    stretch = (curvature * (objective.weights @ np.square(features))[:, None] + penalties) ** -0.5

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(start.shape) * stretch
        value, by_score = objective(features @ weights.astype(np.float32))
        gradient = features.T @ by_score.astype(np.float32) + penalties * weights
        return value + float((penalties * weights**2).sum()) / 2, (gradient * stretch).ravel()

    return minimised(loss, (start / stretch).ravel()).reshape(start.shape) * stretch
