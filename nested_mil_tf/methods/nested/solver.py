"""Solving for neutral instances: pixels whose embedding is a sub-bag's mean (equation 3)."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

CAPACITY = 32
_STEP_SIZE = 0.008 * 255
_DECAY_1, _DECAY_2 = 0.9, 0.99

Embedder = Callable[[tf.Tensor], tf.Tensor]


class InputVariable(keras.layers.Layer):
    """The paper's extra input layer: a free weight for each pixel and channel."""

    def __init__(self, image_size: int) -> None:
        super().__init__(autocast=False)
        self.pixels = self.add_weight((CAPACITY, image_size, image_size, 3), "zeros")
        self.built = True

    def call(self, wanted: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.pixels, wanted)


class Solution(NamedTuple):
    pixels: np.ndarray
    """The best seen, float32 in [0, 255]."""
    residuals: np.ndarray
    """[steps + 1, instances]: the best relative residual after each step."""


class NeutralSolver:
    """Runs Adam on the pixels alone: `embed` is only read."""

    def __init__(
        self, embed: Embedder, image_size: int, width: int, device: str | None = None
    ) -> None:
        self._embed, self._device = embed, device
        with tf.device(device):
            self._input = InputVariable(image_size)
        photos = tf.TensorSpec([None, image_size, image_size, 3])
        targets, goals = tf.TensorSpec([None, width]), tf.TensorSpec([None])
        signature = [photos, targets, goals, tf.TensorSpec([], tf.int32)]
        self._solve_batch = tf.function(self._descend, input_signature=signature, autograph=False)
        self._embed_batch = tf.function(embed, input_signature=[photos], autograph=False)

    def embed(self, photos: np.ndarray) -> tf.Tensor:
        with tf.device(self._device):
            return self._embed_batch(photos)

    def solve(
        self, starts: np.ndarray, targets: np.ndarray, goals: np.ndarray, steps: int
    ) -> Solution:
        """An instance is done when |C(x) - target| / |target| has fallen to its goal."""
        with tf.device(self._device):
            parts = [
                self._solve_batch(
                    *(own[at : at + CAPACITY] for own in (starts, targets, goals)), steps
                )
                for at in range(0, len(starts), CAPACITY)
            ]
        pixels, curves = zip(*parts, strict=True)
        return Solution(np.concatenate(pixels), np.concatenate(curves, axis=1))

    def _descend(
        self, starts: tf.Tensor, targets: tf.Tensor, goals: tf.Tensor, steps: tf.Tensor
    ) -> tuple:
        variable = self._input.pixels.value
        count = tf.shape(starts)[0]
        variable.scatter_nd_update(tf.range(count)[:, None], starts)
        sizes = tf.maximum(tf.norm(targets, axis=-1), 1e-12)

        def step(done: tf.Tensor, best: tf.Tensor, curve: tf.Tensor, *state: tf.Tensor) -> tuple:
            active = tf.where(curve[-1] > goals)
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(variable)
                pixels = self._input(active[:, 0])
                error = self._embed(pixels) - tf.gather_nd(targets, active)
                squared = tf.reduce_sum(error**2, axis=-1) / tf.gather_nd(sizes, active) ** 2
            gradient = tape.gradient(squared, pixels)

            residual = tf.tensor_scatter_nd_min(curve[-1], active, tf.sqrt(squared))
            improved = (residual < curve[-1])[:, None, None, None]
            best = tf.where(improved, tf.tensor_scatter_nd_update(best, active, pixels), best)
            first = _DECAY_1 * tf.gather_nd(state[0], active) + (1 - _DECAY_1) * gradient
            second = _DECAY_2 * tf.gather_nd(state[1], active) + (1 - _DECAY_2) * gradient**2
            age = tf.cast(done + 1, tf.float32)
            move = first / (1 - _DECAY_1**age) / (tf.sqrt(second / (1 - _DECAY_2**age)) + 1e-16)
            rate = _STEP_SIZE * (1 - 0.9 * age / tf.cast(steps + 1, tf.float32))
            variable.scatter_nd_update(active, tf.clip_by_value(pixels - rate * move, 0, 255))
            return (
                done + 1,
                tf.ensure_shape(best, starts.shape),
                tf.concat([curve, residual[None]], axis=0),
                tf.tensor_scatter_nd_update(state[0], active, first),
                tf.tensor_scatter_nd_update(state[1], active, second),
            )

        zeros = tf.zeros_like(starts)
        _, best, curve, *_ = tf.while_loop(
            lambda done, best, curve, *_: (done <= steps) & tf.reduce_any(curve[-1] > goals),
            step,
            (0, starts, tf.fill([1, count], np.float32(np.inf)), zeros, zeros),
            shape_invariants=(
                tf.TensorShape([]),
                starts.shape,
                tf.TensorShape([None, None]),
                starts.shape,
                starts.shape,
            ),
            parallel_iterations=1,
        )
        return best, tf.gather(curve, tf.minimum(tf.range(1, steps + 2), tf.shape(curve)[0] - 1))
