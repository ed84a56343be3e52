from dataclasses import replace

import numpy as np
import pytest

from nested_mil_tf.methods.nested import phases
from nested_mil_tf.methods.nested.phases import nested_phases, phase_1_bags
from nested_mil_tf.train_loop.fit import fit
from nested_mil_tf.train_loop.phase import MASKING_GRAPH
from nested_mil_tf.train_loop.steps import Steps
from tests.nested_mil_tf.builders import TUNED_CNN, Watcher, open_trial, take_steps, tiny_config
from tests.tf_records.builders import alternating_bags, photo_bag, records_of, vector_bag

COUNTS = [{"front": 2, "side": 1}] * 11 + [{"front": 1}] * 3 + [{"side": 2}] * 2
COMPLETE, FRONT_ONLY = (True, True), (True, False)
PAPER = {"paper_schedule": True, "towers": "separate", "head_width": 8, "weight_decay": 0.1}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return records_of(tmp_path_factory.mktemp("records"), alternating_bags(photo_bag, COUNTS))


def paper_phases(records, folder):
    """The phases by name, and the network's layers by name."""
    network, trial = open_trial(records, tiny_config(slots=[2, 2], **TUNED_CNN, **PAPER), folder)
    layers = {"head": network.head}
    for j, name in enumerate(["front", "side"]):
        layers[f"{name} classifier"] = network.classifiers[j]
        layers[f"{name} statistics"] = network.towers[j].standardiser
        layers |= {f"{name} {n}": block for n, block in enumerate(network.towers[j].blocks)}
    return {phase.name: phase for phase in nested_phases(network, trial)}, layers


@pytest.fixture(scope="module")
def paper(records, tmp_path_factory):
    return paper_phases(records, tmp_path_factory.mktemp("trial"))


def blocks(start, towers=("front", "side")):
    return {f"{tower} {block}" for tower in towers for block in range(start, 4)}


def an_epoch(phase, configuration=None):
    plans = phase.plan_epoch(np.random.default_rng(0))
    return [plan for plan in plans if configuration in (None, plan.configuration)]


def test_the_paper_schedule_unlocks_what_the_paper_says(paper):
    by_name, layers = paper
    owners = {id(weight): name for name, layer in layers.items() for weight in layer.weights}
    unlocked = [
        (name, {owners[id(variable)] for group in phase.groups for variable in group.variables})
        for name, phase in by_name.items()
    ]
    assert unlocked == [
        ("pretraining", blocks(0) | {"front classifier", "side classifier"}),
        ("phase 1", blocks(0) | {"head"}),
        ("FC1", {"head"}),
        *((f"CL {count}", blocks(4 - count)) for count in (1, 2, 3, 4)),
        ("FC2", {"head"}),
    ]


def test_individual_nets_can_have_the_same_phases_on_single_photos(paper, records, tmp_path):
    alone = PAPER | {"towers": "individual", "phases_alone": True}
    config = tiny_config(slots=[2, 2], **TUNED_CNN, **alone)
    individual = list(nested_phases(*open_trial(records, config, tmp_path)))
    for ours, nested in zip(individual, paper[0].values(), strict=True):
        assert (ours.name, ours.epochs, ours.keep) == (nested.name, nested.epochs, nested.keep)
        seen = [sorted(np.concatenate([x.rows for x in an_epoch(p)])) for p in (ours, nested)]
        assert seen[0] == seen[1]
        assert all(len(plan.bags) == len(plan.rows) for plan in an_epoch(ours))


def test_even_untrained_towers_learn_more_slowly_in_each_later_phase(paper):
    rates = [paper[0][name].groups[-1].learning_rate for name in ("pretraining", "phase 1", "CL 1")]
    assert rates[0] > rates[1] > rates[2]


def test_phase_1_sees_complete_bags_and_phase_2_all_from_the_richest(paper):
    for name, phase in list(paper[0].items())[1:]:
        richness = [sum(plan.configuration) for plan in an_epoch(phase) for _ in plan.bags]
        assert richness == [2] * 11 + ([] if name == "phase 1" else [1] * 5)


@pytest.mark.parametrize(
    ("name", "moved"), [("FC1", {"head"}), ("CL 2", blocks(2))], ids=["FC1", "CL 2"]
)
def test_locked_layers_do_not_move(paper, name, moved):
    phase, watcher = paper[0][name], Watcher(paper[1])
    take_steps(Steps(phase), phase, an_epoch(phase, COMPLETE))
    assert watcher.moved() == moved


def test_pretraining_moves_only_the_photos_own_tower_and_classifier(paper):
    phase, watcher = paper[0]["pretraining"], Watcher(paper[1])
    (plan,) = an_epoch(phase)
    assert plan.configuration == COMPLETE
    take_steps(Steps(phase), phase, 2 * [plan.of_bags(plan.slots[:, 0, 0] >= 0)])
    assert watcher.moved() == blocks(0, ["front"]) | {"front classifier"}


@pytest.mark.parametrize(("most_graphs", "graph"), [(16, FRONT_ONLY), (1, MASKING_GRAPH)])
def test_an_absent_tower_does_not_move_despite_its_momentum(
    records, tmp_path, monkeypatch, most_graphs, graph
):
    monkeypatch.setattr(phases, "MOST_GRAPHS", most_graphs)
    by_name, layers = paper_phases(records, tmp_path)
    phase = by_name["CL 4"]
    steps = Steps(phase)
    take_steps(steps, phase, an_epoch(phase, COMPLETE)[:1])
    watcher = Watcher(layers)
    take_steps(steps, phase, an_epoch(phase, FRONT_ONLY))
    assert set(steps.traces) == {COMPLETE, graph}
    assert watcher.moved() == blocks(0, ["front"])


@pytest.fixture
def vector_trial(tmp_path):
    records = records_of(tmp_path / "records", alternating_bags(vector_bag, COUNTS))
    return open_trial(records, tiny_config(slots=[2, 2], epochs=2, **PAPER), tmp_path)


def test_a_step_is_traced_once_for_each_configuration(vector_trial):
    network, trial = vector_trial
    *_, phase = nested_phases(network, trial)
    traced = []

    def loss(batch, graph):
        traced.append(graph)
        return phase.loss(batch, graph)

    assert len({len(plan.bags) for plan in an_epoch(phase, COMPLETE)}) > 1
    fit(replace(phase, loss=loss), trial)
    assert sorted(traced) == [(False, True), FRONT_ONLY, COMPLETE]


def test_each_step_of_phase_2_starts_the_exponential_decay_again(vector_trial):
    network, trial = vector_trial
    for phase in list(nested_phases(network, trial))[2:]:
        fit(phase, trial)
    for name in ("FC1", "FC2"):
        rates = [epoch["train/learning_rate"] for epoch in trial.checkpoint.phases[name].epochs]
        np.testing.assert_allclose(rates, trial.config.learning_rate * 0.05 ** (np.arange(4) / 4))


@pytest.mark.parametrize(
    ("enough", "expected"), [(1, [0]), (2, [0, 2, 3]), (3, [0, 2, 3]), (99, [0, 1, 2, 3])]
)
def test_phase_1_widens_to_the_next_richest_configurations(enough, expected):
    counts = np.array([[1, 2, 1], [9, 0, 0], [1, 0, 1], [0, 3, 1]])
    assert np.flatnonzero(phase_1_bags(counts, enough)).tolist() == expected
