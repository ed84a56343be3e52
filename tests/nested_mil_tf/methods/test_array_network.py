import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.encoders.vectors import VectorEncoder
from nested_mil_tf.methods import method_named
from nested_mil_tf.methods.member import build_member, trained_member
from nested_mil_tf.storage.migrations import version_1
from nested_mil_tf.storage.weights import Weights
from nested_mil_tf.tasks.one_label import OneLabel
from tests.nested_mil_tf.builders import TUNED_CNN, normal, randomise, tiny_config
from tf_records.errors import InputError

TASK = OneLabel(["a", "b", "c"])
VIEWS = ["front", "side"]
FEATURES = normal(7, 5)
# Both views, one view, an instance in two slots beside an open one, and no instance at all.
SLOTS = np.int32(
    [
        [[0, 1, 2], [3, -1, -1]],
        [[-1, -1, -1], [4, -1, 5]],
        [[6, 6, -2], [-1, -1, -1]],
        [[-1, -1, -1], [-1, -1, -1]],
    ]
)


def in_keras(**settings):
    config = tiny_config(slots=[3, 3], **settings)
    member = build_member(config, VectorEncoder(config=config, width=5), TASK, VIEWS)
    randomise(member.network.variables.values(), scale=0.7)
    return member, Weights(member.network.variables).state()


def reopened(member, weights):
    return trained_member(member.config, member.encoder, TASK, VIEWS, weights).network


@pytest.mark.parametrize("pooling", ["mean", "max", "attention"])
@pytest.mark.parametrize(
    "settings",
    [
        {"pool_over": "sub_bag", "head_width": 4, "dropout": 0.5, "towers": "separate"},
        {"pool_over": "bag", "unit_length": True},
        {"pool_over": "both", "unit_length": True, "head_width": 4},
    ],
)
def test_arrays_and_tensors_get_the_scores_of_the_keras_graph(pooling, settings):
    member, weights = in_keras(pooling=pooling, **settings)
    expected = member.network.scores(tf.constant(FEATURES), tf.constant(SLOTS), {})
    network = reopened(member, weights)
    scores = network.scores(FEATURES, SLOTS, {})
    assert scores.dtype == np.float32 and isinstance(scores, np.ndarray)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    from_tensors = network.scores(tf.constant(FEATURES), tf.constant(SLOTS), {})
    np.testing.assert_allclose(from_tensors, expected, atol=1e-5)


def test_weights_that_version_1_stored_by_position_get_the_names_that_keras_gives():
    member, weights = in_keras(pooling="attention", head_width=4, dropout=0.5)
    positions = {str(position): position for position in range(len(weights))}
    position_of = version_1.with_names(positions, list(weights))
    by_position = {str(position_of[name]): array for name, array in weights.items()}
    np.testing.assert_equal(reopened(member, by_position).weights, weights)


def test_weights_of_another_shape_are_refused():
    member, weights = in_keras()
    weights["head/output/kernel"] = weights["head/output/kernel"][1:]
    with pytest.raises(InputError, match=r"'head/output/kernel' is \(9, 3\) in the file"):
        reopened(member, weights)


def test_a_network_without_an_array_form_is_reopened_in_keras():
    member, weights = in_keras(towers="individual")
    network = reopened(member, weights)
    assert not network.runs_on_arrays
    np.testing.assert_equal(Weights(network.variables).state(), weights)
    for config in (tiny_config(**TUNED_CNN), tiny_config(region_side=64), tiny_config("miml")):
        assert not method_named(config.method).has_array_form(config)
