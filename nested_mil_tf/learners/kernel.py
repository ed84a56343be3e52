"""A Gaussian-kernel model: linear in a row, and in how near it is to some averages of cases."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import tensorflow as tf
from scipy import linalg
from sklearn.metrics.pairwise import euclidean_distances

from nested_mil_tf.learners.base import Fit
from nested_mil_tf.learners.linear import Linear, fit_linear
from nested_mil_tf.learners.objective import Objective
from nested_mil_tf.storage import FEWEST_CASES
from tf_records.splitting.folds import Fold

# Two rows at the usual distance apart have a nearness of 1/e.
_SHARPNESS = 0.5
_MOST_LANDMARKS = 750


@dataclass(frozen=True)
class KernelModel:
    landmarks: np.ndarray
    """[landmarks, width]."""
    sharpness: np.ndarray
    weights: np.ndarray
    """[landmarks, outputs]."""
    bias: np.ndarray
    slopes: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """[width, outputs]. Version 2 has none."""

    @cached_property
    def _landmarks(self) -> tf.Tensor:
        """Made outside any graph, so that an export holds one copy."""
        with tf.init_scope():
            return tf.constant(self.landmarks)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        scores = _nearness(features, self._landmarks, self.sharpness) @ self.weights + self.bias
        return scores + tf.matmul(features, self.slopes) if len(self.slopes) else scores

    def scaled(self, factor: np.float32, offsets: np.ndarray) -> "KernelModel":
        weights, slopes = self.weights * factor, self.slopes * factor
        return replace(self, weights=weights, slopes=slopes, bias=self.bias * factor + offsets)


def averaged_landmarks(cases: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each is the mean of some neighbours. No case is in two, so none can be solved for."""
    cases = cases[random.permutation(len(cases))[: _MOST_LANDMARKS * FEWEST_CASES]]
    distances, landmarks = euclidean_distances(cases), []
    left = np.arange(len(cases))
    while len(left) >= FEWEST_CASES:
        nearest = np.argsort(distances[left[0], left], kind="stable")[:FEWEST_CASES]
        own, left = cases[left[nearest]], np.delete(left, nearest)
        # What a case lacks is zero, and a mean with zeros would show what the others have.
        landmarks.append(own.mean(axis=0) * own.all(axis=0))
    return np.stack(landmarks)


def fit_kernel(
    features: np.ndarray, objective: Objective, folds: Sequence[Fold], landmarks: np.ndarray
) -> Fit[KernelModel]:
    """By Nystroem's method. So few landmarks miss most directions of a wide row,
    so the kernel's own linear term stands beside them."""
    sharpness = np.array(_SHARPNESS / max(features.var(axis=0).sum(), 1e-9), np.float32)
    sizes, vectors = linalg.eigh(_nearness(landmarks, landmarks, sharpness).numpy())
    kept = sizes > 1e-5 * sizes.max()
    whitening = vectors[:, kept] / np.sqrt(sizes[kept])
    mapped = _nearness(features, landmarks, sharpness).numpy() @ whitening
    gain = np.sqrt(2 * sharpness / np.e)
    fit = fit_linear(np.hstack([mapped, gain * features]), objective, folds)

    def as_kernel_model(linear: Linear) -> KernelModel:
        weights, slopes = np.split(linear.kernel, [mapped.shape[1]])
        return KernelModel(landmarks, sharpness, whitening @ weights, linear.bias, gain * slopes)

    return Fit(as_kernel_model(fit.model), fit.scores, list(map(as_kernel_model, fit.by_fold)))


def _nearness(rows: tf.Tensor, landmarks: tf.Tensor, sharpness: np.ndarray) -> tf.Tensor:
    lengths = tf.reduce_sum(rows**2, axis=1)[:, None] + tf.reduce_sum(landmarks**2, axis=1)
    distances = lengths - 2 * tf.matmul(rows, landmarks, transpose_b=True)
    return tf.exp(-sharpness * tf.maximum(distances, 0))
