"""Which missing view would help a case most, for the `ask_for` column."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of

# The ridge penalty. With about this many cases or fewer, a view's gain stays near its mean.
_SHRINKAGE = 20.0
_LEAST_CASES = 5


@dataclass(frozen=True)
class ViewWorth:
    """Each view's gain, as a linear function of a case's classes and of the views that it has."""

    weights: np.ndarray
    """[outputs + sub_bags, sub_bags]."""
    offsets: np.ndarray
    """[sub_bags]."""

    @classmethod
    def fit(cls, classes: np.ndarray, present: np.ndarray, gains: np.ndarray) -> Self:
        """Returns a ridge regression for each view. One that is not shown to help gets zeros.

        Args:
            classes: [cases, outputs], 1 for each case's true classes. For an amount it is all 0.
            present: [cases, sub_bags], the views that each case has.
            gains: [cases, sub_bags], the fall in a case's loss when a view joins its others, and
                NaN where that was not measured.
        """
        view_count = gains.shape[1]
        weights = np.zeros((classes.shape[1] + view_count, view_count), np.float32)
        offsets = np.zeros(view_count, np.float32)
        for view in range(view_count):
            is_measured = ~np.isnan(gains[:, view])
            measured = gains[is_measured, view]
            if len(measured) < _LEAST_CASES:
                continue
            if measured.mean() <= measured.std(ddof=1) / np.sqrt(len(measured)):
                continue
            other_views = present[is_measured] & (np.arange(view_count) != view)
            inputs = np.hstack([classes[is_measured], other_views])
            centred = inputs - inputs.mean(axis=0)
            system = centred.T @ centred + _SHRINKAGE * np.eye(len(weights))
            weights[:, view] = np.linalg.solve(system, centred.T @ measured)
            offsets[view] = measured.mean() - inputs.mean(axis=0) @ weights[:, view]
        return cls(weights, offsets)

    def best_missing(self, classes: Array, present: Array) -> Array:
        """Returns [bags]: the position of the missing view that gains most, or -1 if none gains.

        `classes` [bags, outputs] has the predicted probabilities, in place of the true classes that
        `fit` had. `present` [bags, sub_bags] marks the views that each case has.
        """
        xp = namespace_of(classes, present)
        inputs = xp.concat([classes, xp.astype(present, np.float32)], axis=1)
        gains = xp.where(present, 0.0, inputs @ self.weights + self.offsets)
        best = xp.argmax(gains, axis=1)
        return xp.where(xp.max(gains, axis=1) > 0, best, -1)
