"""A backbone's fully connected layers, fitted to a map of any size."""

import math

import keras
import numpy as np

from nested_mil_tf.storage.weights import Arrays


def dense_layers(weights: Arrays, side: int, precision: str) -> list[keras.layers.Dense]:
    """For a flattened map [side, side, channels].

    `weights` are kernel0 [rows, columns, channels, units], bias0, kernel1 and so on. They expect
    the map averaged or repeated to their own size, and the first kernel absorbs that step.
    """
    policy = "float32" if precision == "float32" else f"mixed_{precision}"
    layers = []
    for at in range(len(weights) // 2):
        kernel = weights[f"kernel{at}"] if at else _for_side(weights["kernel0"], side)
        layer = keras.layers.Dense(
            kernel.shape[1], "relu", kernel_initializer="zeros", dtype=policy, name=f"dense{at}"
        )
        layer.build((None, kernel.shape[0]))
        layer.set_weights([kernel, weights[f"bias{at}"]])
        layers.append(layer)
    return layers


def dense_width(weights: Arrays) -> int:
    return len(weights[f"bias{len(weights) // 2 - 1}"])


def _for_side(kernel: np.ndarray, side: int) -> np.ndarray:
    bins, units = len(kernel), kernel.shape[-1]
    if side != bins:
        shares = np.zeros((bins, side), np.float32)
        for at in range(bins):
            first, end = at * side // bins, math.ceil((at + 1) * side / bins)
            shares[at, first:end] = 1 / (end - first)
        kernel = np.tensordot(np.kron(shares, shares).T, kernel.reshape(bins**2, -1), 1)
    return kernel.reshape(-1, units)
