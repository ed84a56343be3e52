"""Times LiteRT's products in int8 against those in float32, on this machine."""

import time

import numpy as np

from nested_mil_tf.litert.editing import EditableFile, Operator
from nested_mil_tf.litert.graph import Graph

# As in a transformer's layer.
_ROWS = 196
_WIDTH = 768
_ROUNDS = 20


def product_speedup() -> float:
    """Returns how many times as fast one core multiplies matrices in int8.

    The two take turns, and each counts with its best time, so other programs hardly matter.
    """
    file = EditableFile.of_dense_layer(_ROWS, np.ones((_WIDTH, _WIDTH), np.float32))
    in_float32 = Graph(file.content(), ["outputs"], threads=1)
    (layer,) = file.operators(Operator.FULLY_CONNECTED)
    file.set_constant(layer, 1, np.ones((_WIDTH, _WIDTH), np.int8), np.ones(_WIDTH, np.float32))
    in_int8 = Graph(file.content(), ["outputs"], threads=1)
    inputs = {"inputs": np.random.default_rng(0).random((_ROWS, _WIDTH), np.float32)}

    def seconds(graph: Graph) -> float:
        started = time.perf_counter()
        graph(inputs)
        return time.perf_counter() - started

    rounds = [(seconds(in_float32), seconds(in_int8)) for _ in range(_ROUNDS)]
    float_seconds, int8_seconds = np.min(rounds, axis=0)
    return float(float_seconds / int8_seconds)
