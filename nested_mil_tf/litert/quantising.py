"""Turns a backbone's float32 LiteRT file into one with int8 weights, without TensorFlow.

LiteRT then quantises each layer's input as it runs, to the range of that photo or token. So no
range is fixed in advance, and no unusual photo can exceed one. Three things keep the features near
those in float32:

- A convolution's rounding errors cancel over its window, whose pixels are alike.
- After a layer norm, a few channels are far larger than the rest. They are scaled down, and their
  weights up (SmoothQuant, Xiao and others, 2023).
- Each bias takes back what rounding adds to its output on average.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nested_mil_tf.layers.threads import core_count
from nested_mil_tf.litert.editing import EditableFile, Operator
from nested_mil_tf.litert.graph import Graph

_LARGEST_INT8 = 127
_KERNEL = 1
_BIAS = 2
# A channel that the samples leave idle counts as this share of the median one.
_LEAST_SHARE = 0.1
# A transformer has a few tokens that are hundreds of times as large as the others.
_MOST_TIMES_THE_MEDIAN = 2


class _Channels(NamedTuple):
    """Describes each channel of a layer's input."""

    mean: np.ndarray
    mean_square: np.ndarray


def quantised(float_file: bytes, sample_pixels: np.ndarray) -> bytes:
    """Returns the file with int8 weights. `sample_pixels` shows what its layers usually see.

    The first layer stays in float32. It is little work, and every later layer inherits its error.
    """
    file = EditableFile.unpacked(float_file)
    layers = [
        layer
        for layer in file.operators(Operator.CONV_2D, Operator.FULLY_CONNECTED)
        if file.constant(layer.inputs[_KERNEL]) is not None
    ][1:]
    inputs = sorted({layer.inputs[0] for layer in layers})
    channels = _measure_channels(float_file, inputs, sample_pixels)
    # A layer norm ends with a product.
    normalised = {product.outputs[0] for product in file.operators(Operator.MUL)}
    for layer in layers:
        source = layer.inputs[0]
        _quantise_layer(file, layer, channels[source], smooths=source in normalised)
    return file.content()


def _measure_channels(
    float_file: bytes, tensors: Sequence[int], sample_pixels: np.ndarray
) -> dict[int, _Channels]:
    """Runs the file on the samples, and describes each of these tensors."""
    file = EditableFile.unpacked(float_file)
    file.set_outputs(tensors)
    graph = Graph(file.content(), [str(tensor) for tensor in tensors], core_count())
    by_photo: dict[int, list[_Channels]] = {tensor: [] for tensor in tensors}
    for photo in sample_pixels:
        for tensor, values in zip(tensors, graph({"pixels": photo[None]}).values(), strict=True):
            rows = values.reshape(-1, values.shape[-1])
            peaks = np.abs(rows).max(axis=1)
            rows = rows[peaks <= _MOST_TIMES_THE_MEDIAN * np.median(peaks)]
            by_photo[tensor].append(_Channels(rows.mean(axis=0), np.square(rows).mean(axis=0)))
    return {tensor: _Channels(*np.mean(by_photo[tensor], axis=0)) for tensor in tensors}


def _quantise_layer(file: EditableFile, layer: Any, channels: _Channels, smooths: bool) -> None:
    """Gives one layer an int8 kernel, with a scale for each output, and corrects its bias."""
    kernel = file.constant(layer.inputs[_KERNEL])
    assert kernel is not None
    weights = kernel.reshape(len(kernel), -1, kernel.shape[-1])  # [outputs, window, inputs]
    if weights.shape[-1] != len(channels.mean):
        return  # A grouped convolution, whose outputs each see only some of the channels.
    means = channels.mean
    if smooths:
        factors = _smoothing_factors(weights, channels)
        file.scale_input(layer, factors)
        weights = weights / factors
        means = means * factors

    largest = np.abs(weights).max(axis=(1, 2))
    scales = np.where(largest > 0, largest / _LARGEST_INT8, 1)
    steps = weights / scales[:, None, None]
    rounded = round_keeping_sums(steps).clip(-_LARGEST_INT8, _LARGEST_INT8)
    file.set_constant(layer, _KERNEL, rounded.astype(np.int8).reshape(kernel.shape), scales)

    correction = scales * ((steps - rounded).sum(axis=1) @ means)
    bias = file.constant(layer.inputs[_BIAS])
    file.set_constant(layer, _BIAS, correction if bias is None else bias + correction)


def _smoothing_factors(weights: np.ndarray, channels: _Channels) -> np.ndarray:
    """Returns a factor for each input channel, which makes it and its weights equally large."""
    weight_squares = np.square(weights).mean(axis=(0, 1))
    return (_floored(weight_squares) / _floored(channels.mean_square)) ** 0.25


def _floored(squares: np.ndarray) -> np.ndarray:
    least = _LEAST_SHARE**2 * np.median(squares)
    return np.maximum(squares, least) if least > 0 else np.ones_like(squares)


def round_keeping_sums(values: np.ndarray) -> np.ndarray:
    """Rounds [outputs, window, inputs] so that each window's sum is off by at most a half.

    Where plain rounding misses that, the values that lay nearest a tie go the other way (SQuant,
    Guo and others, 2022).
    """
    rounded = np.rint(values)
    if values.shape[1] == 1:
        return rounded
    errors = values - rounded
    shortfall = np.rint(errors.sum(axis=1, keepdims=True))
    direction = np.sign(shortfall)
    ranks = np.argsort(-errors * direction, axis=1, kind="stable").argsort(axis=1)
    return rounded + direction * (ranks < np.abs(shortfall))
