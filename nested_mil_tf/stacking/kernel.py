"""A Gaussian-kernel model: linear in how near a row is to each of some training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf
from scipy import linalg

from nested_mil_tf.stacking.linear import fit_linear
from nested_mil_tf.stacking.objective import Objective
from tf_records.folds import Fold

# Two rows at the usual distance apart have a nearness of 1/e.
_SHARPNESS = 0.5


@dataclass(frozen=True)
class KernelModel:
    landmarks: np.ndarray
    """[landmarks, width]."""
    sharpness: np.ndarray
    weights: np.ndarray
    """[landmarks, outputs]."""
    bias: np.ndarray

    @cached_property
    def _landmarks(self) -> tf.Tensor:
        """Made outside any graph, so that an export holds one copy."""
        with tf.init_scope():
            return tf.constant(self.landmarks)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return _nearness(features, self._landmarks, self.sharpness) @ self.weights + self.bias


def fit_kernel(
    features: np.ndarray, landmarks: np.ndarray, objective: Objective, folds: Sequence[Fold]
) -> tuple[KernelModel, np.ndarray]:
    """As `fit_linear`, by Nystroem's method, which is exact when every row is a landmark."""
    sharpness = np.array(_SHARPNESS / max(features.var(axis=0).sum(), 1e-9), np.float32)
    sizes, vectors = linalg.eigh(_nearness(landmarks, landmarks, sharpness).numpy())
    kept = sizes > 1e-5 * sizes.max()
    whitening = vectors[:, kept] / np.sqrt(sizes[kept])
    mapped = _nearness(features, landmarks, sharpness).numpy() @ whitening
    linear, scores = fit_linear(mapped, objective, folds)
    return KernelModel(landmarks, sharpness, whitening @ linear.kernel, linear.bias), scores


def _nearness(rows: tf.Tensor, landmarks: tf.Tensor, sharpness: np.ndarray) -> tf.Tensor:
    lengths = tf.reduce_sum(rows**2, axis=1)[:, None] + tf.reduce_sum(landmarks**2, axis=1)
    distances = lengths - 2 * tf.matmul(rows, landmarks, transpose_b=True)
    return tf.exp(-sharpness * tf.maximum(distances, 0))
