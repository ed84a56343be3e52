"""Lets arithmetic be written once, with NumPy's names, for arrays and for tensors.

    xp = namespace_of(values)
    return xp.where(xp.isnan(values), 0.0, values)

Given an array, this runs in NumPy and imports no TensorFlow. Given a tensor, it makes core ops,
which a SavedModel and LiteRT both have.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from nested_mil_tf.lazy_imports import tf

Array: TypeAlias = Any
"""A NumPy array or a tensor."""


def namespace_of(array: Array) -> Any:
    """Returns NumPy for an array, and TensorFlow under NumPy's names for a tensor."""
    return np if isinstance(array, np.ndarray) else _TENSORFLOW


class _TensorFlowNamespace:
    """Spells out the functions that TensorFlow names otherwise. The rest, such as `where`, `concat`
    and `sin`, are looked up in TensorFlow as they are."""

    def __getattr__(self, name: str) -> Any:
        return getattr(tf, name)

    def asarray(self, values: Any, dtype: Any) -> tf.Tensor:
        return tf.constant(values, dtype)

    def astype(self, values: tf.Tensor, dtype: Any) -> tf.Tensor:
        return tf.cast(values, dtype)

    def clip(self, values: tf.Tensor, low: Array, high: Array) -> tf.Tensor:
        return tf.clip_by_value(values, low, high)

    def isnan(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.is_nan(values)

    def sum(self, values: tf.Tensor, axis: int | Sequence[int]) -> tf.Tensor:
        return tf.reduce_sum(values, axis)

    def take(self, values: Array, indices: Array, axis: int) -> tf.Tensor:
        return tf.gather(values, indices, axis=axis)


_TENSORFLOW = _TensorFlowNamespace()
