"""How much of the machine's matrix-multiply rate the training step puts to use."""

import math
from collections.abc import Sequence

import keras

from benchmarks.bench import Bench
from benchmarks.rows import Row
from benchmarks.timing import median_seconds
from benchmarks.tuning_steps import TuningSteps
from nested_mil_tf.config import Precision

_MATRIX_SIDE, _PRODUCTS = 1024, 20


def run(bench: Bench) -> list[Row]:
    steps = TuningSteps(bench)
    (seconds,) = median_seconds(steps, repeats=bench.repeats)
    return [
        Row(
            work="The fine-tuning step's convolutions",
            against="a large matrix product",
            ours=steps.photos * _training_operations(steps.blocks) / seconds / 1e9,
            peer=_matmul_gigaflops(bench.precision),
            unit="GFLOP/s",
            sizes=steps.sizes,
        )
    ]


def _training_operations(blocks: Sequence[keras.Model]) -> int:
    """For one photo: the forward pass, and the gradients of kernels and of inputs."""
    forward = [
        2 * math.prod(layer.kernel.shape) * math.prod(layer.output.shape[1:3])
        for block in blocks
        for layer in block.layers
        if isinstance(layer, keras.layers.Conv2D)
    ]
    return 3 * sum(forward) - forward[0]  # The pixels need no gradient.


def _matmul_gigaflops(precision: Precision) -> float:
    """The best of several large products, so that a passing load does not count."""
    import timeit

    import tensorflow as tf

    matrix = tf.ones([_MATRIX_SIDE] * 2, precision)
    seconds = timeit.repeat(lambda: (matrix @ matrix)[0, 0].numpy(), number=1, repeat=_PRODUCTS)
    return 2 * _MATRIX_SIDE**3 / min(seconds) / 1e9
