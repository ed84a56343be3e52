import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from nested_mil_tf.tasks import TASKS
from tests.nested_mil_tf.builders import (
    TUNED_CNN,
    new_network,
    noise_pixels,
    normal,
    randomise,
    tiny_config,
)

SLOTS = np.array(
    [
        [[0, 1, 2], [3, -1, -1], [4, 5, -1]],
        [[6, 7, -1], [-1, -1, -1], [8, -1, -1]],
        [[-1, -1, -1], [9, 10, -1], [-1, -1, -1]],
    ],
    np.int32,
)
VECTORS, PHOTOS = normal(11, 6), noise_pixels(11)


def vector_network(task="one_label", **settings):
    network = new_network(tiny_config(**settings), 3, 4, task)
    randomise(network.variables.values(), scale=1)
    return network


@pytest.fixture(scope="module")
def network():
    """Three convolutional towers that differ."""
    config = tiny_config(**TUNED_CNN, towers="separate", pool_over="both", head_width=8)
    made = new_network(config, 3, 4)
    randomise([v for tower in made.towers for v in tower.trainable_variables], scale=0.05)
    return made


def logits(network, instances, slots, configuration=None):
    return network.graph(configuration)([instances, slots], training=False).numpy()


def ids(variables):
    return {id(variable) for variable in variables}


@pytest.mark.parametrize("pool_over", ["sub_bag", "bag", "both"])
@pytest.mark.parametrize(("pooling", "merge"), [("mean", np.mean), ("max", np.max)])
def test_pooling_concatenation_and_head_equal_numpy(pooling, merge, pool_over):
    network = vector_network(pooling=pooling, pool_over=pool_over, head_width=5)
    mean, gain = network.towers[0].standardiser.get_weights()
    hidden, hidden_bias, output, output_bias = network.head.get_weights()

    def merged(slots):
        rows = slots[slots >= 0]
        return merge((VECTORS[rows] - mean) * gain, 0) if len(rows) else np.zeros(6)

    for slots, found in zip(SLOTS, logits(network, VECTORS, SLOTS), strict=True):
        parts, whole = np.concatenate([merged(sub_bag) for sub_bag in slots]), merged(slots)
        joined = {"sub_bag": parts, "bag": whole, "both": [*whole, *0.4 * parts]}[pool_over]
        expected = np.maximum(joined @ hidden + hidden_bias, 0) @ output + output_bias
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("task", ["one_label", "several_labels"])
def test_individual_nets_average_their_probabilities(task):
    network = vector_network(task, towers="individual")
    chances = special.expit if task == "several_labels" else special.softmax

    def alone(sub_bag, vector):
        mean, gain = network.towers[sub_bag].standardiser.get_weights()
        kernel, bias = network.classifiers[sub_bag].get_weights()
        return chances((vector - mean) * gain @ kernel + bias)

    for slots, found in zip(SLOTS, logits(network, VECTORS, SLOTS), strict=True):
        each = [alone(j, VECTORS[slots[j, k]]) for j, k in np.argwhere(slots >= 0)]
        np.testing.assert_allclose(chances(found), np.mean(each, axis=0), atol=1e-5)


def test_the_loss_is_the_kl_divergence_and_skips_unsure_labels():
    scores, targets = normal(3, 4), np.eye(4, dtype=np.float32)[:3]
    known = np.float32(normal(3, 4, seed=1) < 0.5)
    one, several = (TASKS[name](list("abcd")) for name in ("one_label", "several_labels"))
    divergence = special.rel_entr(targets, special.softmax(scores, axis=1))
    np.testing.assert_allclose(one.losses(scores, targets, known), divergence, atol=1e-6)
    by_label = -known * special.log_expit((2 * targets - 1) * scores)
    np.testing.assert_allclose(several.losses(scores, targets, known), by_label, atol=1e-6)


def test_photo_order_and_padding_change_no_answer(network):
    renumbered = np.where(SLOTS >= 0, 10 - SLOTS, -1)[..., ::-1]
    padded = np.pad(renumbered, [(0, 0), (0, 0), (1, 2)], constant_values=-1)
    found = logits(network, PHOTOS[::-1], padded)
    np.testing.assert_allclose(found, logits(network, PHOTOS, SLOTS), atol=1e-5)


def test_a_photos_sub_bag_changes_the_answer(network):
    moved = logits(network, PHOTOS, np.roll(SLOTS, 1, axis=1))
    assert (np.abs(moved - logits(network, PHOTOS, SLOTS)).max(axis=1) > 1e-2).all()


@pytest.mark.parametrize("by_configuration", [True, False])
def test_a_bag_alone_gets_the_masking_graphs_answer_in_company(network, by_configuration):
    for slots, expected in zip(SLOTS, logits(network, PHOTOS, SLOTS), strict=True):
        configuration = tuple((slots >= 0).any(axis=1).tolist()) if by_configuration else None
        rows = slots[slots >= 0]
        renumbered = np.where(slots >= 0, slots - rows[0], -1)[None]
        found = logits(network, PHOTOS[rows], renumbered, configuration)
        np.testing.assert_allclose(found[0], expected, atol=1e-5)


def test_graphs_share_variables_and_hold_only_present_towers(network):
    for configuration in [(True, True, True), (True, False, True), (False, True, False)]:
        layers = [network.head, *(network.towers[j] for j in np.flatnonzero(configuration))]
        graph = network.graph(configuration)
        assert ids(graph.weights) == ids(weight for layer in layers for weight in layer.weights)
        assert network.graph(configuration) is graph
    assert not ids(network.towers[0].weights) & ids(network.towers[1].weights)


@pytest.mark.parametrize("start", [2, 4])
def test_stored_outputs_of_the_lower_blocks_give_the_same_answer(network, start):
    stored = network.run_blocks(tf.constant(PHOTOS), tf.constant(SLOTS), stop=start)
    found = network.graph(None, start)([stored, tf.constant(SLOTS)])
    np.testing.assert_allclose(found, logits(network, PHOTOS, SLOTS), atol=1e-5)
