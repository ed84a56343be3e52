"""Builds a backbone's fully connected layers, fitted to a map of any size.

Their weights are named kernel0, bias0, kernel1 and so on. The first kernel is
[rows, columns, channels, units], and the others are [inputs, units].
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from nested_mil_tf.backbones.backbone import dtype_policy
from nested_mil_tf.storage.weights import Arrays

if TYPE_CHECKING:
    import keras


def dense_layers(weights: Arrays, side: int, precision: str) -> "list[keras.layers.Dense]":
    """Returns the layers, with their weights, for a flattened map [side, side, channels]."""
    import keras

    layers = []
    for index in range(_layer_count(weights)):
        kernel = weights[f"kernel{index}"]
        if index == 0:
            kernel = _fit_kernel_to_side(kernel, side)
        layer = keras.layers.Dense(
            units=kernel.shape[1],
            activation="relu",
            kernel_initializer="zeros",
            dtype=dtype_policy(precision),
            name=f"dense{index}",
        )
        layer.build((None, kernel.shape[0]))
        layer.set_weights([kernel, weights[f"bias{index}"]])
        layers.append(layer)
    return layers


def dense_width(weights: Arrays) -> int:
    """Returns the number of units of the last layer."""
    return len(weights[f"bias{_layer_count(weights) - 1}"])


def _layer_count(weights: Arrays) -> int:
    return len(weights) // 2  # Each has a kernel and a bias.


def _fit_kernel_to_side(kernel: np.ndarray, side: int) -> np.ndarray:
    """Returns the first kernel as [side * side * channels, units], for a map of this `side`.

    The kernel was trained on maps that adaptive average pooling had brought to one size, 7 x 7 for
    VGG16. That pooling is linear, so it is multiplied into the kernel and need not run.
    """
    bins = len(kernel)
    units = kernel.shape[-1]
    if side != bins:
        pooling = np.zeros((bins, side), np.float32)  # Along one axis.
        for index in range(bins):
            first = index * side // bins
            end = math.ceil((index + 1) * side / bins)
            pooling[index, first:end] = 1 / (end - first)
        kernel = np.kron(pooling, pooling).T @ kernel.reshape(bins**2, -1)
    return kernel.reshape(-1, units)
