"""A Gaussian-kernel model: linear in a row's features, and in its nearness to some landmarks.

A landmark is the average of a few similar training cases.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nested_mil_tf.layers.arrays import Array, is_tensor, namespace_of
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.learners.base import Fit
from nested_mil_tf.learners.linear import Linear, LinearLearner
from nested_mil_tf.learners.rows import Rows, computed_rows, sample_rows
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.storage import FEWEST_CASES
from tf_records.splitting.folds import Fold

# Two rows at the usual distance apart have a kernel value of 1/e.
_SHARPNESS = 0.5
_MOST_LANDMARKS = 750
_MOST_ROWS_FOR_THE_VARIANCE = 4000
# A direction with less than this share of the largest eigenvalue is rounding error.
_LEAST_EIGENVALUE_SHARE = 1e-5
_LEAST_VARIANCE = 1e-9


@dataclass(frozen=True)
class KernelModel:
    """A weighted sum of Gaussians around the landmarks, plus a linear term."""

    landmarks: np.ndarray
    """[landmarks, width]."""
    sharpness: np.ndarray
    """A scalar: the kernel is exp(-sharpness * squared distance)."""
    weights: np.ndarray
    """[landmarks, outputs]."""
    bias: np.ndarray
    slopes: np.ndarray
    """[width, outputs]."""

    @cached_property
    def _landmark_tensor(self) -> tf.Tensor:
        """Returns the landmarks as a tensor made outside any graph, so an export has one copy."""
        with tf.init_scope():
            return tf.constant(self.landmarks)

    @cached_property
    def _squared_lengths(self) -> np.ndarray:
        return np.square(self.landmarks).sum(axis=1)

    def __call__(self, features: Array) -> Array:
        """Returns the scores [rows, outputs] of features [rows, width]."""
        landmarks = self._landmark_tensor if is_tensor(features) else self.landmarks
        nearness = _nearness(features, landmarks, self._squared_lengths, self.sharpness)
        return nearness @ self.weights + self.bias + features @ self.slopes

    def scaled(self, factor: np.float32, offsets: np.ndarray) -> KernelModel:
        """Returns the model whose scores are this one's times `factor`, plus `offsets`."""
        return replace(
            self,
            weights=self.weights * factor,
            slopes=self.slopes * factor,
            bias=self.bias * factor + offsets,
        )


@dataclass(frozen=True)
class KernelLearner:
    """Fits a kernel model by Nystroem's method: a linear model of the nearness to landmarks."""

    landmarks: np.ndarray
    """[landmarks, width], as from `averaged_landmarks`."""

    def fit(self, features: Rows, targets: Targets, folds: Sequence[Fold]) -> Fit[KernelModel]:
        """Fits on the landmarks' whitened kernel values, beside the features themselves.

        So few landmarks miss most directions of a wide row. The features make up for that, scaled
        as the linear term of the kernel's own expansion.
        """
        sample = sample_rows(features, _MOST_ROWS_FOR_THE_VARIANCE)
        variance = max(sample.var(axis=0).sum(), _LEAST_VARIANCE)
        sharpness = np.array(_SHARPNESS / variance, np.float32)
        squared_lengths = np.square(self.landmarks).sum(axis=1)
        precise = self.landmarks.astype(np.float64)
        among_landmarks = _nearness(precise, precise, np.square(precise).sum(axis=1), sharpness)
        eigenvalues, vectors = np.linalg.eigh(among_landmarks)
        is_kept = eigenvalues > _LEAST_EIGENVALUE_SHARE * eigenvalues.max()
        whitening = (vectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).astype(np.float32)
        linear_gain = np.sqrt(2 * sharpness / np.e)

        def mapped(rows: np.ndarray) -> np.ndarray:
            block = features[rows]
            nearness = _nearness(block, self.landmarks, squared_lengths, sharpness)
            return np.hstack([nearness @ whitening, linear_gain * block])

        fit = LinearLearner().fit(computed_rows(len(features), mapped), targets, folds)

        def as_kernel_model(linear: Linear) -> KernelModel:
            weights, slopes = np.split(linear.kernel, [whitening.shape[1]])
            return KernelModel(
                self.landmarks, sharpness, whitening @ weights, linear.bias, linear_gain * slopes
            )

        fold_models = [as_kernel_model(linear) for linear in fit.fold_models]
        return Fit(as_kernel_model(fit.model), fit.out_of_fold, fold_models)


def averaged_landmarks(cases: Rows, random: np.random.Generator) -> np.ndarray:
    """Returns landmarks [landmarks, width], each the mean of a few neighbouring `cases`.

    A model stores them, so they must not reveal a training case. No case is in two landmarks, so no
    case's row can be solved for.
    """
    cases = cases[random.permutation(len(cases))[: _MOST_LANDMARKS * FEWEST_CASES]]
    centred = cases - cases.mean(axis=0)  # So that rounding can't swamp the distances.
    distances = _squared_distances(centred, centred, np.square(centred).sum(axis=1))
    landmarks = []
    unused = np.arange(len(cases))
    while len(unused) >= FEWEST_CASES:
        nearest = np.argsort(distances[unused[0], unused], kind="stable")[:FEWEST_CASES]
        neighbours = cases[unused[nearest]]
        unused = np.delete(unused, nearest)
        # A feature that a case lacks is zero. A mean over such zeros could reveal the value of the
        # one case that has it, so the feature is kept only if all the neighbours have it.
        landmarks.append(np.where(neighbours.all(axis=0), neighbours.mean(axis=0), 0))
    return np.stack(landmarks)


def _nearness(
    rows: Array, landmarks: Array, squared_lengths: np.ndarray, sharpness: np.ndarray
) -> Array:
    """Returns the Gaussian kernel [rows, landmarks], given the landmarks' `squared_lengths`."""
    xp = namespace_of(rows)
    return xp.exp(-sharpness * xp.maximum(_squared_distances(rows, landmarks, squared_lengths), 0))


def _squared_distances(rows: Array, others: Array, squared_lengths: np.ndarray) -> Array:
    """Returns [rows, others], given the others' `squared_lengths`."""
    xp = namespace_of(rows)
    return xp.sum(rows**2, axis=1)[:, None] + squared_lengths - 2 * xp.inner(rows, others)
