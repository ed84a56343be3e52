"""Lets arithmetic be written once, with NumPy's names, for arrays and for tensors.

    xp = namespace_of(values)
    return xp.where(xp.isnan(values), 0.0, values)

Given an array, this runs in NumPy and imports no TensorFlow. Given a tensor, it makes core ops,
which a SavedModel and LiteRT both have.

Both sides keep float32 and int32, and positions are int32. NumPy widens float32 that meets a list,
float64 or integers, so make such a constant with `np.asarray(values, np.float32)` first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nested_mil_tf.lazy_imports import tf

Array: TypeAlias = Any
"""A NumPy array or a tensor."""
Axis: TypeAlias = int | tuple[int, ...] | None

# A row with a smaller sum of squares is not scaled up to a length of 1.
_LEAST_SQUARED_LENGTH = 1e-12


def namespace_of(*arrays: Array) -> Any:
    """Returns TensorFlow under NumPy's names if any of these is a tensor, and otherwise NumPy."""
    return _TENSORFLOW if any(map(is_tensor, arrays)) else _NUMPY


def is_tensor(array: Array) -> bool:
    """Whether it is TensorFlow's, and not an array or a plain value."""
    return type(array).__module__.startswith(("tensorflow", "keras"))


def one_hot(positions: Array, width: int) -> Array:
    """Marks [..., width] the int32 `positions` [...]. One out of range marks nothing."""
    return positions[..., None] == np.arange(width, dtype=np.int32)


class _NumPyNamespace:
    """Adds what NumPy lacks, or gives in a wider type. The rest is looked up in NumPy as it is."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def argmax(self, values: np.ndarray, axis: int) -> np.ndarray:
        return np.argmax(values, axis).astype(np.int32)

    def argmin(self, values: np.ndarray, axis: int) -> np.ndarray:
        return np.argmin(values, axis).astype(np.int32)

    def astype(self, values: Any, dtype: Any) -> np.ndarray:
        return np.asarray(values, dtype)

    def divide_no_nan(self, dividends: np.ndarray, divisors: np.ndarray) -> np.ndarray:
        """Divides, and gives 0 where the divisor is 0."""
        is_zero = divisors == 0
        return np.where(is_zero, 0, dividends / np.where(is_zero, 1, divisors))

    def l2_normalize(self, values: np.ndarray) -> np.ndarray:
        """Scales each row, along the last axis, to a length of 1. Zeros stay zeros."""
        squared_lengths = np.vecdot(values, values)[..., None]
        return values / np.sqrt(np.maximum(squared_lengths, _LEAST_SQUARED_LENGTH))

    def largest(self, values: np.ndarray, count: int) -> np.ndarray:
        """Returns the `count` largest values along the last axis, the largest first."""
        return np.flip(np.sort(values), axis=-1)[..., :count]

    def log_sigmoid(self, values: np.ndarray) -> np.ndarray:
        return np.minimum(values, 0) - np.log1p(np.exp(-np.abs(values)))

    def log_softmax(self, values: np.ndarray) -> np.ndarray:
        shifted = values - values.max(axis=-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))

    def logsumexp(self, values: np.ndarray, axis: int) -> np.ndarray:
        highest = values.max(axis, keepdims=True)
        return np.log(np.exp(values - highest).sum(axis)) + highest.squeeze(axis)

    def sigmoid(self, values: np.ndarray) -> np.ndarray:
        at_most_one = np.exp(-np.abs(values))  # This can't overflow.
        return np.where(values >= 0, 1, at_most_one) / (1 + at_most_one)

    def softmax(self, values: np.ndarray) -> np.ndarray:
        powers = np.exp(values - values.max(axis=-1, keepdims=True))
        return powers / powers.sum(axis=-1, keepdims=True)

    def stack_each(self, compute: Callable[[int], Array], count: int, like: Array) -> np.ndarray:
        """Returns [count, ...]: `compute` of 0, 1 and so on. Each result is shaped as `like`."""
        results = [compute(index) for index in range(count)]
        return np.array(results, like.dtype).reshape(count, *like.shape)

    def sum(self, values: np.ndarray, axis: Axis = None, keepdims: bool = False) -> np.ndarray:
        """Adds numbers up in their own type. Booleans must be made numbers first."""
        return np.sum(values, axis, values.dtype, keepdims=keepdims)

    def take_by_row(self, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Returns [rows, n]: from each row of `values`, those at its own `indices` [rows, n]."""
        return np.take_along_axis(values, indices, axis=1)

    def with_shape(self, values: np.ndarray, shape: Sequence[int | None]) -> np.ndarray:
        """Tells a graph the sizes that it can't work out. An array knows its own."""
        return values


class _TensorFlowNamespace:
    """Spells out the functions that TensorFlow names otherwise. The rest, such as `where`, `concat`
    and `sin`, are looked up in TensorFlow as they are."""

    def __getattr__(self, name: str) -> Any:
        return getattr(tf, name, None) or getattr(tf.math, name)

    def all(self, marks: tf.Tensor, axis: Axis = None, keepdims: bool = False) -> tf.Tensor:
        return tf.reduce_all(marks, axis, keepdims)

    def any(self, marks: tf.Tensor, axis: Axis = None, keepdims: bool = False) -> tf.Tensor:
        return tf.reduce_any(marks, axis, keepdims)

    def arange(self, count: Array, dtype: Any) -> tf.Tensor:
        return tf.range(count, dtype=dtype)

    def argmax(self, values: tf.Tensor, axis: int) -> tf.Tensor:
        return tf.argmax(values, axis, output_type=tf.int32)

    def argmin(self, values: tf.Tensor, axis: int) -> tf.Tensor:
        return tf.argmin(values, axis, output_type=tf.int32)

    def asarray(self, values: Any, dtype: Any) -> tf.Tensor:
        return tf.constant(values, dtype)

    def astype(self, values: Array, dtype: Any) -> tf.Tensor:
        return tf.cast(values, dtype)

    def clip(self, values: tf.Tensor, low: Array, high: Array) -> tf.Tensor:
        return tf.clip_by_value(values, low, high)

    def inner(self, rows: Array, other_rows: Array) -> tf.Tensor:
        return tf.matmul(rows, other_rows, transpose_b=True)

    def isfinite(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.is_finite(values)

    def isnan(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.is_nan(values)

    def l2_normalize(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(values, axis=-1, epsilon=_LEAST_SQUARED_LENGTH)

    def largest(self, values: tf.Tensor, count: Array) -> tf.Tensor:
        return tf.math.top_k(values, count).values

    def logsumexp(self, values: tf.Tensor, axis: int) -> tf.Tensor:
        return tf.reduce_logsumexp(values, axis)

    def max(self, values: tf.Tensor, axis: Axis = None, keepdims: bool = False) -> tf.Tensor:
        return tf.reduce_max(values, axis, keepdims)

    def mean(self, values: tf.Tensor, axis: Axis = None, keepdims: bool = False) -> tf.Tensor:
        return tf.reduce_mean(values, axis, keepdims)

    def min(self, values: tf.Tensor, axis: Axis = None, keepdims: bool = False) -> tf.Tensor:
        return tf.reduce_min(values, axis, keepdims)

    def stack_each(self, compute: Callable[[Array], Array], count: Array, like: Array) -> tf.Tensor:
        each = tf.TensorSpec(like.shape, like.dtype)
        results = tf.map_fn(compute, tf.range(count), fn_output_signature=each)
        # With a count of 0, the loop can't know its results' shape.
        return tf.reshape(results, tf.concat([[count], tf.shape(like)], axis=0))

    def sum(self, values: tf.Tensor, axis: Axis = None, keepdims: bool = False) -> tf.Tensor:
        return tf.reduce_sum(values, axis, keepdims)

    def take(self, values: Array, indices: Array, axis: int) -> tf.Tensor:
        return tf.gather(values, indices, axis=axis)

    def take_by_row(self, values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, indices, batch_dims=1)

    def unstack(self, values: tf.Tensor, axis: int) -> list[tf.Tensor]:
        return tf.unstack(values, axis=axis)

    def vecmat(self, weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(weights[..., None] * values, axis=-2)

    def with_shape(self, values: tf.Tensor, shape: Sequence[int | None]) -> tf.Tensor:
        return tf.ensure_shape(values, shape)


_NUMPY = _NumPyNamespace()
_TENSORFLOW = _TensorFlowNamespace()
