"""The array namespace gives the same values and types in NumPy as in a TensorFlow graph."""

import warnings

import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.layers.arrays import namespace_of

_VALUES = np.array([[0.5, -2, 0.5, 3], [0, 0, 0, 0], [-200, 200, 1e-3, -1e4]], np.float32)
_POSITIONS = np.array([[3, 0], [1, 1], [2, 0]], np.int32)

_FORMULAS = {
    "all": lambda xp, x: xp.all(x >= 0, axis=1),
    "any": lambda xp, x: xp.any(x > 0, axis=-1, keepdims=True),
    "arange": lambda xp, x: xp.arange(xp.shape(x)[0], dtype=np.int32),
    "argmax": lambda xp, x: xp.argmax(x, axis=1),
    "argmin": lambda xp, x: xp.argmin(x, axis=1),
    "clip": lambda xp, x: xp.clip(x, -1.0, 1.0),
    "count": lambda xp, x: xp.sum(xp.astype(x > 0, np.int32), axis=1),
    "divide_no_nan": lambda xp, x: xp.divide_no_nan(x + 1, x),
    "inner": lambda xp, x: xp.inner(x, _VALUES[:2]),
    "isfinite": lambda xp, x: xp.isfinite(xp.where(x > 0, np.inf, x)),
    "l2_normalize": lambda xp, x: xp.l2_normalize(x),
    "largest": lambda xp, x: xp.largest(x, 2),
    "log1p": lambda xp, x: xp.log1p(xp.abs(x)),
    "log_sigmoid": lambda xp, x: xp.log_sigmoid(x),
    "log_softmax": lambda xp, x: xp.log_softmax(x),
    "logsumexp": lambda xp, x: xp.logsumexp(x, axis=1),
    "max": lambda xp, x: xp.max(x),
    "mean": lambda xp, x: xp.mean(x, axis=0),
    "min": lambda xp, x: xp.min(x, axis=1),
    "pad": lambda xp, x: xp.pad(x, [[0, 0], [0, 1]], constant_values=-1),
    "sigmoid": lambda xp, x: xp.sigmoid(x),
    "softmax": lambda xp, x: xp.softmax(x),
    "stack_each": lambda xp, x: xp.stack_each(lambda row: x[row], 2, like=x[0]),
    "stack_none": lambda xp, x: xp.stack_each(lambda row: x[row], 0, like=x[0]),
    "take": lambda xp, x: xp.take(x, _POSITIONS, axis=1),
    "take_by_row": lambda xp, x: xp.take_by_row(x, _POSITIONS),
    "unstack": lambda xp, x: xp.unstack(x, axis=1)[2],
}


@pytest.mark.parametrize("name", _FORMULAS)
def test_both_sides_give_the_same_values_and_types_without_warnings(name):
    def compute(values):
        return _FORMULAS[name](namespace_of(values), values)

    with warnings.catch_warnings(action="error"):
        in_numpy = compute(_VALUES)
    in_graph = tf.function(compute, autograph=False)(tf.constant(_VALUES)).numpy()
    np.testing.assert_allclose(in_numpy, in_graph, rtol=1e-6, atol=1e-12, strict=True)


def test_one_tensor_among_arrays_chooses_tensorflow():
    assert tf.is_tensor(namespace_of(_VALUES, tf.constant(1.0)).exp(0.0))
    assert not tf.is_tensor(namespace_of(_VALUES, _VALUES[0, 0], 1.0).exp(0.0))
