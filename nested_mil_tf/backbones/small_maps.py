"""Convolutions on very small maps, as one matrix product.

On a CPU, TensorFlow's kernels spend such a layer's time reordering its weights: the product is
twice as fast forwards, and up to four times as fast for the weights' gradient.
"""

from functools import partial

import keras
import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

_MOST_OUTPUT_SIDE = 4


def speed_up_small_maps(block: keras.Model) -> None:
    for layer in block.layers:
        if type(layer) is not keras.layers.Conv2D:
            continue
        plain = layer.groups == 1 and layer.dilation_rate == (1, 1) and layer.kernel_size == (3, 3)
        evenly_padded = layer.padding == "valid" or layer.strides == (1, 1)
        if plain and evenly_padded and max(layer.output.shape[1:3]) <= _MOST_OUTPUT_SIDE:
            layer.convolution_op = partial(_as_product, layer.strides, layer.padding == "same")


def _as_product(
    strides: tuple[int, int], padded: bool, maps: tf.Tensor, kernel: keras.Variable
) -> tf.Tensor:
    height, width, channels = maps.shape[1:]
    positions = np.pad(
        np.arange(height * width).reshape(height, width), int(padded), constant_values=-1
    )
    seen = sliding_window_view(positions, (3, 3))[:: strides[0], :: strides[1]]
    # Picking positions with a matrix of ones and zeros has a far cheaper gradient than slicing.
    picker = np.float32(seen.reshape(-1, 1) == np.arange(height * width))
    patches = tf.cast(picker, maps.dtype) @ tf.reshape(maps, [-1, height * width, channels])
    product = tf.reshape(patches, [-1, 9 * channels]) @ tf.reshape(kernel, [9 * channels, -1])
    return tf.reshape(product, [-1, *seen.shape[:2], kernel.shape[-1]])
