"""Solves equation 3 for neutral instances: pixels x that minimise |C(x) - mu|^2.

C is a tower, and mu is the mean embedding of a sub-bag's photos. Adding such an instance to the
sub-bag leaves its mean as it was. The residual of x is |C(x) - mu| / |mu|.
"""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

CAPACITY = 32
"""The most instances that are solved at once. Their pixels lie in a variable of fixed shape."""

_WHITE = 255
_STEP_SIZE = 0.008 * _WHITE
# The step size falls in a line, by this share over all the steps.
_STEP_SIZE_DECAY = 0.9
_BETA_1 = 0.9
_BETA_2 = 0.99
_EPSILON = 1e-16
_LEAST_TARGET_NORM = 1e-12

EmbedPixels = Callable[[tf.Tensor], tf.Tensor]
"""Takes [photos, side, side, 3] to [photos, width]."""


class InputVariable(keras.layers.Layer):
    """The paper's extra input layer: a free weight for each pixel and channel.

    It holds `CAPACITY` images, and a call returns those at the given positions.
    """

    def __init__(self, image_size: int) -> None:
        super().__init__(autocast=False)
        self.pixels = self.add_weight((CAPACITY, image_size, image_size, 3), "zeros")
        self.built = True

    def call(self, positions: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.pixels, positions)


class Solution(NamedTuple):
    """Some neutral instances, and how their solve went."""

    pixels: np.ndarray
    """[instances, side, side, 3] float32 in [0, 255]: the best that were seen."""
    residuals: np.ndarray
    """[steps + 1, instances]: the best residual at the start, and after each step."""


class _Descent(NamedTuple):
    """The state of the solver's loop, besides the pixels in the input variable."""

    steps_done: tf.Tensor
    best_pixels: tf.Tensor
    best_residuals: tf.Tensor
    """[steps_done + 1, instances]. The first row is infinite, so that any residual beats it."""
    first_moment: tf.Tensor
    second_moment: tf.Tensor


class NeutralSolver:
    """Runs Adam on the pixels alone, on `device`. The weights of `embed` are only read."""

    def __init__(
        self, embed: EmbedPixels, image_size: int, width: int, device: str | None = None
    ) -> None:
        self._embed = embed
        self._device = device
        with tf.device(device):
            self._input = InputVariable(image_size)
        photos = tf.TensorSpec([None, image_size, image_size, 3])
        targets = tf.TensorSpec([None, width])
        tolerances = tf.TensorSpec([None])
        steps = tf.TensorSpec([], tf.int32)
        self._solve_batch = tf.function(
            self._descend, input_signature=[photos, targets, tolerances, steps], autograph=False
        )
        self._embed_batch = tf.function(embed, input_signature=[photos], autograph=False)

    def embed(self, photos: np.ndarray) -> tf.Tensor:
        """Returns C(x) for [photos, side, side, 3]."""
        with tf.device(self._device):
            return self._embed_batch(photos)

    def solve(
        self, starts: np.ndarray, targets: np.ndarray, tolerances: np.ndarray, steps: int
    ) -> Solution:
        """Moves each of `starts` until it embeds as its target.

        Args:
            starts: [instances, side, side, 3], the pixels to start from.
            targets: [instances, width], the paper's mu.
            tolerances: [instances]. An instance is done when its residual has fallen to this.
            steps: the most steps to take.
        """
        pixels = []
        residuals = []
        with tf.device(self._device):
            for first in range(0, len(starts), CAPACITY):
                part = slice(first, first + CAPACITY)
                solution = self._solve_batch(starts[part], targets[part], tolerances[part], steps)
                pixels.append(solution.pixels)
                residuals.append(solution.residuals)
        return Solution(np.concatenate(pixels), np.concatenate(residuals, axis=1))

    def _descend(
        self, starts: tf.Tensor, targets: tf.Tensor, tolerances: tf.Tensor, steps: tf.Tensor
    ) -> Solution:
        """Builds the graph of `solve` for at most `CAPACITY` instances, as one tf.while_loop."""
        count = tf.shape(starts)[0]
        self._input.pixels.value.scatter_nd_update(tf.range(count)[:, None], starts)

        def goes_on(state: _Descent) -> tf.Tensor:
            # A step measures the pixels before it moves them, so there is one more than `steps`.
            has_unsolved = tf.reduce_any(state.best_residuals[-1] > tolerances)
            return (state.steps_done <= steps) & has_unsolved

        def step(state: _Descent) -> list[_Descent]:
            return [self._step(state, targets, tolerances, steps)]

        first_state = _Descent(
            steps_done=0,
            best_pixels=starts,
            best_residuals=tf.fill([1, count], np.float32(np.inf)),
            first_moment=tf.zeros_like(starts),
            second_moment=tf.zeros_like(starts),
        )
        shapes = _Descent(
            steps_done=tf.TensorShape([]),
            best_pixels=starts.shape,
            best_residuals=tf.TensorShape([None, None]),
            first_moment=starts.shape,
            second_moment=starts.shape,
        )
        (last_state,) = tf.while_loop(
            goes_on, step, [first_state], shape_invariants=[shapes], parallel_iterations=1
        )
        # The infinite row is dropped. If the loop ended early, its last row stands for the rest.
        rows = tf.minimum(tf.range(1, steps + 2), last_state.steps_done)
        return Solution(last_state.best_pixels, tf.gather(last_state.best_residuals, rows))

    def _step(
        self, state: _Descent, targets: tf.Tensor, tolerances: tf.Tensor, steps: tf.Tensor
    ) -> _Descent:
        """Measures the instances that are not yet solved, and moves them by one step of Adam."""
        variable = self._input.pixels.value
        best_so_far = state.best_residuals[-1]
        active = tf.where(best_so_far > tolerances)  # [unsolved instances, 1]
        targets = tf.gather_nd(targets, active)
        target_norms = tf.maximum(tf.norm(targets, axis=-1), _LEAST_TARGET_NORM)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variable)
            pixels = self._input(active[:, 0])
            errors = self._embed(pixels) - targets
            squared_residuals = tf.reduce_sum(errors**2, axis=-1) / target_norms**2
        gradient = tape.gradient(squared_residuals, pixels)

        best_residuals = tf.tensor_scatter_nd_min(best_so_far, active, tf.sqrt(squared_residuals))
        has_improved = (best_residuals < best_so_far)[:, None, None, None]
        latest_pixels = tf.tensor_scatter_nd_update(state.best_pixels, active, pixels)
        best_pixels = tf.where(has_improved, latest_pixels, state.best_pixels)

        first = _BETA_1 * tf.gather_nd(state.first_moment, active) + (1 - _BETA_1) * gradient
        second = _BETA_2 * tf.gather_nd(state.second_moment, active) + (1 - _BETA_2) * gradient**2
        step_number = tf.cast(state.steps_done + 1, tf.float32)
        unbiased_first = first / (1 - _BETA_1**step_number)
        unbiased_second = second / (1 - _BETA_2**step_number)
        direction = unbiased_first / (tf.sqrt(unbiased_second) + _EPSILON)
        decay = _STEP_SIZE_DECAY * step_number / tf.cast(steps + 1, tf.float32)
        moved = pixels - _STEP_SIZE * (1 - decay) * direction
        variable.scatter_nd_update(active, tf.clip_by_value(moved, 0, _WHITE))
        return _Descent(
            steps_done=state.steps_done + 1,
            best_pixels=tf.ensure_shape(best_pixels, state.best_pixels.shape),
            best_residuals=tf.concat([state.best_residuals, best_residuals[None]], axis=0),
            first_moment=tf.tensor_scatter_nd_update(state.first_moment, active, first),
            second_moment=tf.tensor_scatter_nd_update(state.second_moment, active, second),
        )
