"""Which missing view would help a case most."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf
from scipy import stats
from sklearn.linear_model import Ridge

# As many cases' worth of belief that a view is equally useful to all.
_SHRINKAGE = 20.0
_LEAST_CASES = 5


@dataclass(frozen=True)
class ViewWorth:
    """Each view's gain, as a linear function of a case's classes and of the views that it has."""

    weights: np.ndarray
    """[outputs + sub_bags, sub_bags]."""
    offsets: np.ndarray

    @classmethod
    def fitted(cls, classes: np.ndarray, others: np.ndarray, gains: np.ndarray) -> Self:
        """`gains` [cases, sub_bags] is the fall in a case's loss when that view joins the `others`
        that it has, and NaN where that was not measured. A view not shown to help gets none."""
        count = gains.shape[1]
        weights = np.zeros((classes.shape[1] + count, count), np.float32)
        offsets = np.zeros(count, np.float32)
        for view, own in enumerate(gains.T):
            known = ~np.isnan(own)
            if known.sum() < _LEAST_CASES or own[known].mean() <= stats.sem(own[known]):
                continue
            beside = others[known] & (np.arange(count) != view)
            ridge = Ridge(_SHRINKAGE).fit(np.hstack([classes[known], beside]), own[known])
            weights[:, view], offsets[view] = ridge.coef_, ridge.intercept_
        return cls(weights, offsets)

    def best_missing(self, classes: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        """A sub-bag's position for each bag, or -1 where no missing one would help."""
        known = tf.concat([classes, tf.cast(present, tf.float32)], axis=1)
        gains = tf.where(present, 0.0, known @ self.weights + self.offsets)
        best = tf.argmax(gains, axis=1, output_type=tf.int32)
        return tf.where(tf.reduce_max(gains, axis=1) > 0, best, -1)
