"""How much of the machine's matrix-multiply rate the training step puts to use."""

import math
import timeit
from collections.abc import Sequence

import keras
import tensorflow as tf

from benchmarks.benchmark import Conditions, Row
from benchmarks.fine_tuning import TuningSteps
from benchmarks.measuring import median_seconds
from nested_mil_tf.config import Precision

_MATRIX_SIDE = 1024
_PRODUCTS_TIMED = 20


def run(conditions: Conditions) -> list[Row]:
    """Compares the operations a second in our fine-tuning with those in a large product."""
    steps = TuningSteps(conditions)
    (seconds,) = median_seconds(steps, repeats=conditions.repeats)
    return [
        Row(
            work="The fine-tuning step's convolutions",
            against="a large matrix product",
            ours=steps.photo_count * _training_operations(steps.blocks) / seconds / 1e9,
            peer=_matmul_gigaflops(conditions.precision),
            unit="GFLOP/s",
            sizes=steps.sizes,
        )
    ]


def _training_operations(blocks: Sequence[keras.Model]) -> int:
    """Returns the convolutions' multiplications and additions in training on one photo.

    The gradients of a layer's kernel and of its input each cost as much as its forward pass.
    """
    forward_by_layer = []
    for block in blocks:
        for layer in block.layers:
            if isinstance(layer, keras.layers.Conv2D):
                output_pixels = math.prod(layer.output.shape[1:3])
                forward_by_layer.append(2 * math.prod(layer.kernel.shape) * output_pixels)
    return 3 * sum(forward_by_layer) - forward_by_layer[0]  # The pixels need no gradient.


def _matmul_gigaflops(precision: Precision) -> float:
    """Returns the rate of the quickest of several products, so that a passing load is no matter."""
    matrix = tf.ones([_MATRIX_SIDE, _MATRIX_SIDE], precision)
    times = timeit.repeat(lambda: (matrix @ matrix)[0, 0].numpy(), number=1, repeat=_PRODUCTS_TIMED)
    return 2 * _MATRIX_SIDE**3 / min(times) / 1e9
