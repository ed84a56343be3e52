import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from nested_mil_tf.layers.pooling_layers import make_pooling
from nested_mil_tf.methods.nested.config import Pooling
from nested_mil_tf.settings import choices
from tests.nested_mil_tf.builders import normal, randomise

EMBEDDINGS = normal(4, 5, 6) - 1
PRESENT = np.array([[1, 1, 1, 1, 1], [1, 0, 1, 1, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 0]], bool)


def pool(layer, embeddings=EMBEDDINGS, present=PRESENT):
    return layer(tf.constant(embeddings), tf.constant(present)).numpy()


def trained(name):
    layer = make_pooling(name, 8, seed=3)
    pool(layer)
    randomise(layer.weights, scale=2)
    return layer


@pytest.fixture(params=choices(Pooling))
def layer(request):
    return trained(request.param)


def test_order_changes_nothing(layer):
    order = [3, 0, 4, 2, 1]
    shuffled = pool(layer, EMBEDDINGS[:, order], PRESENT[:, order])
    np.testing.assert_allclose(shuffled, pool(layer), atol=1e-6)


def test_padding_changes_nothing(layer):
    padded = np.concatenate([EMBEDDINGS, 1e4 * normal(4, 2, 6, seed=1)], axis=1)
    present = np.pad(PRESENT, [(0, 0), (0, 2)])
    np.testing.assert_allclose(pool(layer, padded, present), pool(layer), atol=1e-6)


def test_a_lone_instance_is_itself_and_an_empty_sub_bag_is_zeros(layer):
    np.testing.assert_allclose(pool(layer)[2:], [EMBEDDINGS[2, 3], np.zeros(6)], atol=1e-6)


def test_only_present_instances_get_a_gradient(layer):
    embeddings = tf.Variable(EMBEDDINGS)
    with tf.GradientTape() as tape:
        pooled = layer(1 * embeddings, tf.constant(PRESENT))
    gradients = tape.gradient(pooled, [embeddings, *layer.weights])
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert not gradients[0].numpy()[~PRESENT].any()
    assert gradients[0].numpy()[:3].any(axis=(1, 2)).all()


def test_neighbours_in_the_batch_change_nothing(layer):
    alone = [pool(layer, EMBEDDINGS[[bag]], PRESENT[[bag]])[0] for bag in range(4)]
    np.testing.assert_allclose(alone, pool(layer), atol=1e-6)


def test_sub_bags_are_pooled_apart(layer):
    nested = pool(layer, EMBEDDINGS.reshape(2, 2, 5, 6), PRESENT.reshape(2, 2, 5))
    np.testing.assert_allclose(nested.reshape(4, 6), pool(layer), atol=1e-6)


def test_a_copy_from_its_config_is_equal(layer):
    copy = type(layer).from_config(layer.get_config())
    pool(copy)
    copy.set_weights(layer.get_weights())
    assert copy.get_config() == layer.get_config()
    np.testing.assert_array_equal(pool(copy), pool(layer))


def test_a_saved_model_is_equal(layer, tmp_path):
    archive = keras.export.ExportArchive()
    archive.track(layer)
    signature = [tf.TensorSpec([None, None, 6]), tf.TensorSpec([None, None], tf.bool)]
    archive.add_endpoint("pool", lambda values, present: layer(values, present), signature)
    archive.write_out(str(tmp_path), verbose=False)
    loaded = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(pool(loaded.pool), pool(layer), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "merge"), [("mean", np.mean), ("max", np.max), ("attention", np.mean)]
)
def test_a_new_layer_equals_numpy(name, merge):
    expected = [merge(EMBEDDINGS[bag][PRESENT[bag]], axis=0) for bag in range(3)]
    np.testing.assert_allclose(pool(make_pooling(name, 8, 0))[:3], expected, atol=1e-6)


def test_attention_is_gated():
    layer = trained("attention")
    embeddings = EMBEDDINGS[1][PRESENT[1]]
    content, gate = np.split(embeddings @ layer.gates.numpy(), 2, axis=1)
    logits = np.tanh(content) * special.expit(gate) @ layer.relevance.numpy()
    np.testing.assert_allclose(pool(layer)[1], special.softmax(logits) @ embeddings, atol=1e-5)
