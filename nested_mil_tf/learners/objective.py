"""A task's loss as a function of scores alone, for solvers that work in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
import tensorflow as tf
from scipy import optimize
from threadpoolctl import ThreadpoolController

from nested_mil_tf.tasks.base import Task, Truth

LossAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]
_MOST_STEPS = 100
EXACT = 1e-6
"""The share of the loss that a step must still gain."""


@dataclass(frozen=True)
class Objective:
    task: Task
    truth: Truth
    weights: np.ndarray
    """[rows]."""
    _differentiate: Callable[..., tuple[tf.Tensor, tf.Tensor]]
    offsets: np.ndarray | None = None
    """[rows, outputs]: scores that the rows have already, to which a learner adds."""

    @classmethod
    def of(cls, task: Task, truth: Truth) -> Self:
        rows = tf.TensorSpec([None, task.outputs])

        @tf.function(input_signature=[rows, rows, rows], autograph=False)
        def differentiate(scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> tuple:
            losses = tf.reduce_sum(task.losses(scores, targets, known), axis=1)
            return losses, tf.gradients(losses, scores)[0]

        return cls(task, truth, np.ones(len(truth.targets)), differentiate.get_concrete_function())

    def of_rows(self, rows: np.ndarray) -> Self:
        offsets = None if self.offsets is None else self.offsets[rows]
        return replace(
            self, truth=self.truth.of_bags(rows), weights=self.weights[rows], offsets=offsets
        )

    def _whole(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.offsets is None else scores + self.offsets

    def __call__(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """The weighted sum of the rows' losses, and its gradient [rows, outputs]."""
        parts = (tf.constant(part, tf.float32) for part in (self._whole(scores), *self.truth))
        losses, gradient = self._differentiate(*parts)
        return float(self.weights @ losses.numpy()), self.weights[:, None] * gradient.numpy()

    def judged(self, scores: np.ndarray) -> float:
        """The mean loss once the scores are calibrated. On top of offsets, as they are."""
        if self.offsets is not None:
            return self(scores)[0] / self.weights.sum()
        return float(np.average(self.task.bag_losses(scores, self.truth), weights=self.weights))

    def prior(self) -> np.ndarray:
        """[outputs]: the best scores that ignore the case."""
        shape = self.truth.targets.shape

        def loss(scores: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self(np.broadcast_to(scores, shape))
            # The slight pull keeps a class without cases finite.
            return value + 0.05 * scores @ scores, gradient.sum(axis=0) + 0.1 * scores

        return minimised(loss, np.zeros(shape[1]))

    def curvature(self, scores: np.ndarray) -> float:
        """Of the loss around these scores, for a row of weight 1, averaged over directions."""
        step = 0.1 * np.random.default_rng(0).choice([-1.0, 1.0], scores.shape)
        change = self(scores + step)[1] - self(scores - step)[1]
        return max(float((change / (2 * step)).mean(axis=1).sum() / self.weights.sum()), 1e-4)


def minimised(
    loss: LossAndGradient,
    start: np.ndarray,
    least: np.ndarray | None = None,
    tolerance: float = EXACT,
) -> np.ndarray:
    bounds = None if least is None else optimize.Bounds(least)
    options = {"maxiter": _MOST_STEPS, "ftol": tolerance}
    # Between these small products and TensorFlow's calls, BLAS's idle threads would only spin.
    with _thread_pools().limit(limits=1, user_api="blas"):
        found = optimize.minimize(
            loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
    return found.x


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
