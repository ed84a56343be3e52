import numpy as np
import tensorflow as tf

from nested_mil_tf.litert.converting import converted, with_float_layers
from nested_mil_tf.litert.graph import Graph


def test_a_layer_that_is_put_back_computes_in_float(tmp_path):
    first, second, pixels = np.random.default_rng(0).normal(size=(3, 64, 64)).astype(np.float32)
    specs = {"pixels": tf.TensorSpec([64, 64], name="pixels")}

    def network(inputs):
        return {"features": tf.nn.relu(inputs["pixels"] @ first) @ second}

    int8_file = converted(network, specs, quantised=True).content
    float_file = converted(network, specs).content
    errors = []
    for count in range(3):
        path = tmp_path / f"{count}.tflite"
        path.write_bytes(with_float_layers(int8_file, float_file, count))
        found = Graph(str(path), ["features"], is_backbone=True)({"pixels": pixels})["features"]
        errors.append(np.abs(found - np.maximum(pixels @ first, 0) @ second).mean())
    assert errors[0] > errors[1] > 1e-3 > errors[2]
