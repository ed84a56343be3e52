import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.methods.miml.stream import Stream, neighbourhoods
from nested_mil_tf.train_loop.optimiser import Optimiser
from tests.nested_mil_tf.builders import new_network, normal, randomise, tiny_config

FEATURES = normal(11, 6)
ROWS_BY_BAG = np.int32([[0, 1, 2, 3, 4, 5, 6], [7, -1, 8, -1, 9, -1, -1], [10, *[-1] * 6]])


def nearest(features, k):
    """Each instance, then its neighbours, then itself again if they run out."""
    order = np.linalg.norm(features[:, None] - features, axis=-1).argsort(axis=1)
    return np.array([[*row, *[row[0]] * k][: k + 1] for row in order])


def make_stream(neighbours=0, **settings):
    stream = Stream(tiny_config("miml", neighbours=neighbours, **settings), 6, 3)
    randomise(stream.weights, scale=0.7)
    return stream


def maxima(stream, training=False):
    return stream.score(tf.constant(FEATURES), tf.constant(ROWS_BY_BAG), training).maxima()


def last_features(stream, rows):
    """Equation 6, on one bag."""
    mean, gain = stream.standardiser.get_weights()
    values = (FEATURES[rows[rows >= 0]] - mean) * gain
    values = values[nearest(values, stream.neighbours)].reshape(len(values), -1)
    for kernel, bias in zip(stream.kernels[:-1], stream.biases, strict=False):
        values = np.maximum(values @ kernel.numpy() + bias.numpy(), 0)
    return values


@pytest.mark.parametrize("k", [1, 3, 9])
def test_neighbours_are_the_nearest_real_instances_in_order(k):
    present = ROWS_BY_BAG >= 0
    found = neighbourhoods(tf.constant(FEATURES[ROWS_BY_BAG]), tf.constant(present), k).numpy()
    for rows, is_real, near in zip(ROWS_BY_BAG, present, found, strict=True):
        expected = np.flatnonzero(is_real)[nearest(FEATURES[rows[is_real]], k)]
        np.testing.assert_array_equal(near[is_real], expected)


@pytest.mark.parametrize(("layer_pairs", "neighbours"), [(0, 0), (1, 0), (2, 0), (1, 4)])
def test_equation_4_and_its_gradient_equal_numpy(layer_pairs, neighbours):
    stream = make_stream(neighbours, layer_pairs=layer_pairs)
    classifier, bias = stream.kernels[-1], stream.biases[-1]
    with tf.GradientTape() as tape:
        found = maxima(stream)
    winning_features = 0
    for rows, bag_scores in zip(ROWS_BY_BAG, found, strict=True):
        features = last_features(stream, rows)
        scores = features @ classifier.numpy() + bias.numpy()
        np.testing.assert_allclose(bag_scores, scores.max(axis=0), atol=1e-4)
        winning_features += features[scores.argmax(axis=0)].T
    np.testing.assert_allclose(tape.gradient(found, classifier), winning_features, atol=1e-4)


@pytest.mark.parametrize("layer_pairs", [1, 2])
def test_pooled_filters_and_their_winners_equal_numpy(layer_pairs):
    stream = make_stream(layer_pairs=layer_pairs, pool_filters=True)
    classifier, bias = stream.kernels[-1].numpy(), stream.biases[-1].numpy()
    found = stream.score(tf.constant(FEATURES), tf.constant(ROWS_BY_BAG))
    for rows, bag_scores, winners in zip(ROWS_BY_BAG, found.maxima(), found.winners(), strict=True):
        features = last_features(stream, rows)
        np.testing.assert_allclose(bag_scores, features.max(axis=0) @ classifier + bias, atol=1e-4)
        shares = (features * (features == features.max(axis=0))) @ classifier
        np.testing.assert_array_equal(winners, np.flatnonzero(rows >= 0)[shares.argmax(axis=0)])
    np.testing.assert_allclose(maxima(stream, training=True), found.maxima(), atol=1e-5)


def test_padding_never_wins_over_negative_scores():
    stream = make_stream()
    stream.biases[-1].assign([-100, -100, -100])
    assert maxima(stream).numpy().max() < -50


def test_dropout_acts_in_training_only():
    stream = make_stream(dropout=0.5)
    np.testing.assert_array_equal(maxima(stream), maxima(make_stream()))
    assert not np.allclose(maxima(stream, training=True), maxima(stream, training=True))


def test_a_bags_rows_are_the_real_regions_of_all_its_photos():
    network = new_network(tiny_config("miml"), 2, 3)
    slots = tf.constant([[[0, -1], [-1, 1]], [[-1, -1], [2, -1]]])
    proposals = np.tile(np.float32([0, 0, 1, 1]), (3, 2, 1))
    proposals[1, 1] = 0
    rows = network.rows_by_bag(tf.constant(normal(3, 2, 6)), slots, {"regions": proposals}).numpy()
    assert [sorted(bag[bag >= 0]) for bag in rows] == [[0, 1, 2], [4, 5]]


@pytest.mark.parametrize("marked_class", [0, 1])
def test_with_two_classes_one_output_decides_both(marked_class):
    network = new_network(tiny_config("miml", marked_class=marked_class), 1, 2)
    scores = network.scores(tf.constant(FEATURES), tf.constant(ROWS_BY_BAG[:, None]), {}).numpy()
    marked = maxima(network.stream).numpy()[:, marked_class]
    np.testing.assert_allclose(scores[:, marked_class], marked, atol=1e-6)
    np.testing.assert_allclose(scores[:, 1 - marked_class], -marked, atol=1e-6)


@pytest.mark.parametrize("neighbours", [0, 5])
def test_a_step_moves_a_score_as_far_with_copies_for_neighbours_as_without(neighbours):
    stream = make_stream(neighbours, layer_pairs=0, backbone="small_cnn")
    optimiser = Optimiser(stream.variable_groups(0.01))
    with tf.GradientTape() as tape:
        before = maxima(stream)[2]  # A bag of one instance.
    optimiser.apply(tape.gradient(before, optimiser.variables), 1.0, zero_is_absent=False)
    inputs = np.abs(stream.standardiser(FEATURES[10:])).sum()
    np.testing.assert_allclose(before - maxima(stream)[2], 0.01 * (inputs + 1), rtol=1e-3)
