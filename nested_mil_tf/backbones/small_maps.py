"""Computes convolutions on very small maps as one matrix product.

On a CPU, TensorFlow's kernels spend such a layer's time reordering its weights: the product is
twice as fast forwards, and up to four times as fast for the weights' gradient.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nested_mil_tf.lazy_imports import tf

if TYPE_CHECKING:
    import keras

_MOST_OUTPUT_SIDE = 4
_KERNEL_SIZE = (3, 3)


def speed_up_small_maps(block: keras.Model) -> None:
    """Makes each plain 3 x 3 convolution of the block that has a small output a matrix product."""
    import keras

    for layer in block.layers:
        if type(layer) is not keras.layers.Conv2D or layer.kernel_size != _KERNEL_SIZE:
            continue
        is_plain = layer.groups == 1 and layer.dilation_rate == (1, 1)
        is_evenly_padded = layer.padding == "valid" or layer.strides == (1, 1)
        is_small = max(layer.output.shape[1:3]) <= _MOST_OUTPUT_SIDE
        if is_plain and is_evenly_padded and is_small:
            padding = 1 if layer.padding == "same" else 0
            layer.convolution_op = partial(_convolve_by_product, layer.strides, padding)


def _convolve_by_product(
    strides: tuple[int, int], padding: int, maps: tf.Tensor, kernel: keras.Variable
) -> tf.Tensor:
    """Convolves maps [photos, height, width, channels] by multiplying their patches (im2col)."""
    height, width, channels = maps.shape[1:]
    position_count = height * width
    positions = np.pad(
        np.arange(position_count).reshape(height, width), padding, constant_values=-1
    )
    # [output rows, output columns, 3, 3]: the position that each weight meets, or -1 for padding.
    windows = sliding_window_view(positions, _KERNEL_SIZE)[:: strides[0], :: strides[1]]
    # Picking positions with a matrix of ones and zeros has a far cheaper gradient than slicing.
    picker = (windows.reshape(-1, 1) == np.arange(position_count)).astype(np.float32)
    patches = tf.cast(picker, maps.dtype) @ tf.reshape(maps, [-1, position_count, channels])
    patch_size = _KERNEL_SIZE[0] * _KERNEL_SIZE[1] * channels
    product = tf.reshape(patches, [-1, patch_size]) @ tf.reshape(kernel, [patch_size, -1])
    return tf.reshape(product, [-1, *windows.shape[:2], kernel.shape[-1]])
