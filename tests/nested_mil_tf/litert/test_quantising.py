import numpy as np
import tensorflow as tf

from nested_mil_tf.litert.converting import converted
from nested_mil_tf.litert.graph import Graph
from nested_mil_tf.litert.quantising import quantised, round_keeping_sums

WIDTH = 64


def errors_in_int8(network, samples, pixels):
    """Returns the features of `pixels` in float32, and how far int8 moves them."""
    specs = {"pixels": tf.TensorSpec([1, *samples.shape[1:]], name="pixels")}
    float_file = converted(lambda inputs: {"features": network(inputs["pixels"])}, specs).content
    int8_file = quantised(float_file, samples)
    assert len(int8_file) < 0.75 * len(float_file)
    exact, rough = (
        Graph(file, ["features"], threads=1)({"pixels": pixels[None]})["features"]
        for file in (float_file, int8_file)
    )
    return exact, rough - exact


def test_rounding_keeps_each_windows_sum_and_changes_few_values():
    values = np.random.default_rng(0).uniform(-100, 100, (50, 9, 40))
    rounded = round_keeping_sums(values)
    np.testing.assert_array_equal(rounded.sum(axis=1), np.rint(values.sum(axis=1)))
    needed = np.abs(rounded.sum(axis=1) - np.rint(values).sum(axis=1))
    np.testing.assert_array_equal(np.abs(rounded - np.rint(values)).sum(axis=1), needed)
    assert np.sqrt(np.square(rounded - values).mean()) < 0.32  # Plain rounding has 0.29.


def test_a_large_channel_after_a_norm_does_not_drown_the_others():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, WIDTH, WIDTH)).astype(np.float32)
    first[:, 0] *= 300
    second[0] /= 300

    def network(tokens):
        hidden = tokens[0] @ first
        return (hidden * tf.math.rsqrt(tf.reduce_mean(hidden**2, 1, True) + 1e6)) @ second

    *samples, pixels = random.normal(size=(3, 100, WIDTH)).astype(np.float32)
    exact, errors = errors_in_int8(network, np.array(samples), pixels)
    assert 1e-3 < errors.std() / exact.std() < 0.02  # Without smoothing it is over 0.2.


def test_the_bias_takes_back_the_mean_error_and_no_range_is_fixed():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, 1, 1, WIDTH, WIDTH)).astype(np.float32)

    def network(pixels):
        return tf.nn.conv2d(tf.nn.relu(tf.nn.conv2d(pixels, first, 1, "SAME")), second, 1, "SAME")

    *samples, pixels = random.normal(size=(3, 40, 40, WIDTH)).astype(np.float32)
    _, errors = errors_in_int8(network, np.array(samples), pixels)
    assert errors.mean(axis=(0, 1, 2)).std() < 0.1 * errors.std()
    exact, errors = errors_in_int8(network, np.array(samples), 1000 * pixels)
    assert errors.std() < 0.02 * exact.std()
