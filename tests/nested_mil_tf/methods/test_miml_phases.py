from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.methods.miml.phases import MimlObjective, miml_phases
from nested_mil_tf.methods.miml.privileged import privileged_extras, privileged_loss
from nested_mil_tf.methods.miml.stream import Stream
from nested_mil_tf.methods.nested.phases import nested_phases
from nested_mil_tf.train_loop.fit import fit
from nested_mil_tf.train_loop.steps import Steps
from nested_mil_tf.train_loop.trial_data import TrialData
from tests.nested_mil_tf.builders import (
    TUNED_CNN,
    Watcher,
    normal,
    open_trial,
    randomise,
    take_steps,
    tiny_config,
    write_word_vectors,
)
from tests.tf_records.builders import (
    VECTOR_WIDTH,
    alternating_bags,
    noise_photo,
    records_of,
    vector_bag,
)
from tf_records.bag import Bag, Box, Vectors

ON_PROPOSALS = TUNED_CNN | {"image_size": 32, "regions": "proposals", "slack_lambda": 0.5}
DENT, CRACK = Box("dent", (0, 0, 0.5, 0.5)), Box("crack", (0.5, 0.25, 1, 0.75))
UNANNOTATED = 3


@pytest.fixture(scope="module")
def boxed_records(tmp_path_factory):
    """Four photos with up to nine proposals. The last has no boxes and no captions."""
    spans = [(0, 0.5), (0.5, 1), (0, 1)]
    proposals = np.float32([(y[0], x[0], y[1], x[1]) for y in spans for x in spans])
    bags = []
    for number, boxes in enumerate([(DENT,), (DENT, CRACK), (), None]):
        photo = noise_photo(f"{number}", boxes=boxes, proposals=proposals[: 9 - number])
        labels = ("crack",) if boxes is None else tuple(box.label for box in boxes)
        captions = () if boxes is None else ("the", *labels)
        bags.append(Bag(f"{number}", (labels,), (photo,), captions=captions, split="train"))
    return records_of(tmp_path_factory.mktemp("records"), bags, task="several_labels")


def whole_batch(trial):
    (batch,) = TrialData(trial).feed(extras=privileged_extras(trial))(
        TrialData(trial).whole_bag_plans(trial.train)
    )
    return tf.nest.map_structure(tf.convert_to_tensor, batch)


def flat_gradient(loss, batch, variables):
    with tf.GradientTape() as tape:
        value = loss(batch, None)["loss"]
    parts = [tf.convert_to_tensor(part) for part in tape.gradient(value, variables)]
    return np.concatenate([part.numpy().ravel() for part in parts])


@pytest.mark.parametrize(
    ("settings", "learner"),
    [
        ({}, "plain"),
        ({"dropout": 0.4, "layer_pairs": 2, "neighbours": 2, "loss": "ranking"}, "plain"),
        ({"privileged": "boxes", "privileged_method": "direct", "dropout": 0.4}, "plain"),
        ({"privileged": "boxes", "neighbours": 2}, "with slack"),
    ],
    ids=["plain", "dropout, graph and ranking", "direct boxes", "slack boxes"],
)
def test_the_winners_alone_give_the_full_gradient(boxed_records, tmp_path, settings, learner):
    config = tiny_config("miml", **ON_PROPOSALS, **settings)
    gradients = []
    for winners_only in (True, False):
        network, trial = open_trial(boxed_records, config, tmp_path)
        randomise(network.stream.trainable_variables, scale=0.1)
        objective = MimlObjective(network, winners_only)
        slack = Stream(replace(config, neighbours=0, seed=1), network.width, 2)
        streams = partial(objective.streams_with_boxes, slack)
        loss = objective.loss if learner == "plain" else privileged_loss(streams, config, False)
        variables = [
            v for part in (*network.blocks, network.stream) for v in part.trainable_weights
        ]
        gradients.append(flat_gradient(loss, whole_batch(trial), variables))
    assert np.linalg.norm(gradients[0] - gradients[1]) < 1e-4 * np.linalg.norm(gradients[1])


def test_the_slack_streams_shortcut_changes_no_output(boxed_records, tmp_path):
    config = tiny_config("miml", **ON_PROPOSALS, privileged="boxes")
    network, trial = open_trial(boxed_records, config, tmp_path)
    slack = Stream(replace(config, neighbours=2, seed=1), network.width, 2)
    objective, batch = MimlObjective(network, winners_only=True), whole_batch(trial)
    short = objective.streams_with_boxes(slack, batch, None, slack_learns=True)
    full = objective.streams_with_boxes(slack, batch, None, slack_learns=False)
    np.testing.assert_allclose(short.slack, full.slack, atol=1e-5)
    assert full.has_privileged.numpy().tolist() == [1, 1, 1, 0]


class GroupWeights:
    def __init__(self, group):
        self._variables = group.variables

    def get_weights(self):
        return [variable.numpy() for variable in self._variables]


@pytest.mark.parametrize("privileged", ["boxes", "captions"])
def test_each_stream_is_fixed_in_the_others_turn(boxed_records, tmp_path, privileged):
    words = write_word_vectors(tmp_path / "words.txt")
    config = tiny_config("miml", **ON_PROPOSALS, privileged=privileged, caption_encoder=words)
    network, trial = open_trial(boxed_records, config, tmp_path)
    phases = miml_phases(network, trial)[-5:]
    turns = [phase.name.split()[0] for phase in phases]
    assert turns == ["loss", "slack", "loss", "slack", "loss"]
    _, slack_turn, loss_turn, *_ = phases
    slack = GroupWeights(slack_turn.groups[0])
    watcher = Watcher({"backbone": network.blocks[0], "loss": network.stream, "slack": slack})
    without, with_data = (
        TrialData(trial).whole_bag_plans(np.array([bag])) for bag in (UNANNOTATED, 1)
    )

    steps = Steps(slack_turn)
    take_steps(steps, slack_turn, without)
    assert watcher.moved() == set()
    take_steps(steps, slack_turn, with_data)
    assert watcher.moved() == {"slack"}

    steps = Steps(loss_turn)
    (plain,) = take_steps(steps, loss_turn, without)
    assert watcher.moved() == {"backbone", "loss"}
    (penalised,) = take_steps(steps, loss_turn, with_data)
    assert watcher.moved() == {"backbone", "loss"}
    assert plain["loss"] == plain["task_loss"] > 0
    assert penalised["loss"] > penalised["task_loss"]


def test_the_slack_stream_learns_at_the_heads_rate(boxed_records, tmp_path):
    config = tiny_config("miml", **ON_PROPOSALS, privileged="boxes")
    config = replace(config, learning_rate=0.0123, neighbours=0, fine_tune=False)
    *_, slack_turn, _ = miml_phases(*open_trial(boxed_records, config, tmp_path))
    assert {group.learning_rate for group in slack_turn.groups} == {0.0123}


def test_turns_alone_are_the_turns_of_a_slack_loss_without_weight(boxed_records, tmp_path):
    changes_by_name = {
        "alone": {"takes_turns_alone": True},
        "slack": {"privileged": "boxes", "slack_lambda": 0.0},
        "no turns": {},
    }
    kernels = {}
    for name, changes in changes_by_name.items():
        config = replace(tiny_config("miml", **ON_PROPOSALS), slack_rounds=1, **changes)
        network, trial = open_trial(
            boxed_records, replace(config, fine_tune=False), tmp_path / name
        )
        for phase in miml_phases(network, trial):
            fit(phase, trial)
        kernels[name] = network.stream.kernels[0].numpy()
    np.testing.assert_allclose(kernels["alone"], kernels["slack"], atol=1e-6)
    assert not np.allclose(kernels["alone"], kernels["no turns"], atol=1e-6)


def test_a_nested_network_learns_from_captions_too(tmp_path):
    bags = alternating_bags(vector_bag, [{"all": 2}] * 4, captions=("the dent", "crack"))
    words = write_word_vectors(tmp_path / "words.txt")
    config = tiny_config(privileged="captions", caption_encoder=words, slack_lambda=0.5)
    network, trial = open_trial(records_of(tmp_path / "records", bags), config, tmp_path)
    _, slack_turn, loss_turn, *_ = nested_phases(network, trial)
    watcher = Watcher({"head": network.head, "slack": GroupWeights(slack_turn.groups[0])})
    for phase, learner in ((slack_turn, "slack"), (loss_turn, "head")):
        (values,) = take_steps(Steps(phase), phase, phase.plan_epoch(np.random.default_rng(0)))
        assert watcher.moved() == {learner}
    assert values["loss"] > values["task_loss"]


def bag_with_keys(number, fewest):
    """Noise, and for each of its labels one instance far out along that label's axis."""
    random = np.random.default_rng(number)
    values = normal(random.integers(fewest, 12), VECTOR_WIDTH, seed=number)
    shown = np.flatnonzero(random.random(3) < 0.4).tolist()
    keys = dict(zip(shown, random.permutation(len(values)), strict=False))
    for label, place in keys.items():
        values[place, label] = 5
    labels = tuple(map(str, keys))
    return Bag(f"{number:03d}", (labels,), vectors=(Vectors("all", values),), split="train"), keys


@pytest.mark.parametrize(("fewest", "seed"), [(1, 0), (4, 1), (4, 2)])
@pytest.mark.parametrize("loss", ["square", "ranking"])
def test_the_key_instance_wins_the_max(tmp_path, loss, fewest, seed):
    bags, keys = zip(*(bag_with_keys(number, fewest) for number in range(160)), strict=True)
    records = records_of(tmp_path / "records", bags, task="several_labels")
    config = tiny_config("miml", slots=[12], batch_size=16, epochs=30, loss=loss)
    config = replace(config, filters=256, learning_rate=1e-3, seed=seed, warm_up_epochs=3)
    network, trial = open_trial(records, config, tmp_path)
    for phase in miml_phases(network, replace(trial, train=trial.train[:120])):
        fit(phase, trial)
    won = []
    for bag, key_places in zip(bags[120:], keys[120:], strict=True):
        values = tf.constant(bag.vectors[0].values)
        winners = network.instance_scores(values, tf.range(len(values))[None]).winners()[0].numpy()
        won += [winners[label] == place for label, place in key_places.items()]
    assert np.mean(won) >= 0.95
