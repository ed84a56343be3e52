import numpy as np
import tensorflow as tf

from nested_mil_tf.layers.standardiser import Standardiser
from tests.nested_mil_tf.builders import normal


def standardised(features, same_units, others=None):
    layer = Standardiser(features.shape[1])
    layer.adapt(np.split(features, [3, 50]), same_units)
    return layer(tf.constant(features if others is None else others)).numpy()


def test_batches_give_the_statistics_of_the_whole():
    features = normal(200, 3) * np.float32([1, 50, 0.1]) + np.float32([0, -7, 100])
    wide = features.astype(np.float64)
    expected = (wide - wide.mean(axis=0)) / wide.std(axis=0)
    np.testing.assert_allclose(standardised(features, False), expected, atol=1e-3)


def test_a_feature_that_was_constant_in_training_is_ignored():
    features = normal(200, 2)
    features[:, 1] = 0.1
    assert not standardised(features, False, others=normal(5, 2))[:, 1].any()


def test_a_backbones_faint_feature_stays_faint():
    strong, faint = standardised(normal(200, 2) * np.float32([1, 1e-4]), True).std(axis=0)
    assert strong > 0.9
    assert faint < 0.01
