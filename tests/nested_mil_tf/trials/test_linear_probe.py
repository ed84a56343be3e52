import numpy as np
import pytest

from nested_mil_tf.learners import rows
from nested_mil_tf.learners.linear import LinearLearner
from nested_mil_tf.methods.member import build_member
from nested_mil_tf.storage.weights import Weights
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.trials import linear_probe
from nested_mil_tf.trials.runner import TrialRunner
from tests.nested_mil_tf.builders import tiny_config
from tests.tf_records.builders import alternating_bags, records_of, vector_bag
from tf_records.splitting.folds import FoldAssignment

BAGS = np.arange(24)
ASSIGNMENT = FoldAssignment(BAGS // 8, is_forward=False)
FOLDS = ASSIGNMENT.of_bags(BAGS)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    counts = [{"front": 2, "side": 1}, {"front": 1}, {"side": 3}] * 8
    folder = tmp_path_factory.mktemp("probe") / "records"
    return records_of(folder, alternating_bags(vector_bag, counts))


def solve(records, folder, **settings):
    config = tiny_config(slots=[2, 3], head_width=0, fill="masked", solves_head=True, **settings)
    assert config.is_linear_probe
    runner = TrialRunner(Workspace(records, BAGS).with_folds(ASSIGNMENT), str(folder))
    return runner, runner.solve("probe", config, FOLDS, BAGS)


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_each_configurations_graph_gives_the_solutions_scores(records, tmp_path, pooling):
    runner, solved = solve(records, tmp_path, pooling=pooling, hide_rate=0.3)
    assert len(solved.by_fold) == 3
    for trial in solved.by_fold:
        array_network, data = runner.opened(trial)
        member = build_member(
            trial.config, data.trial.encoder, runner.task, records.schema.sub_bags
        )
        Weights(member.network.variables).restore(trial.probe)
        assert np.ptp(trial.out_of_fold.scores) > 0
        np.testing.assert_allclose(
            runner.scorer(trial)(trial.held_out), trial.out_of_fold.scores, atol=1e-4
        )
        for kind in range(3):
            bags = trial.held_out[trial.held_out % 3 == kind]
            ((plan, batch),) = data.embedded(array_network, bags)
            found = member.network.graph(plan.configuration)([batch.instances, batch.slots])
            np.testing.assert_allclose(found, trial.out_of_fold.scores_of(plan.bags), atol=1e-4)


def test_no_augmented_copy_of_a_held_out_bag_is_trained_on(records, tmp_path, monkeypatch):
    fit, augmented_plans, seen = LinearLearner.fit, linear_probe._augmented_plans, {}

    def watched_fit(learner, features, targets, folds):
        seen["folds"] = folds
        return fit(learner, features, targets, folds)

    def watched_plans(trial):
        seen["plans"] = augmented_plans(trial)
        return seen["plans"]

    monkeypatch.setattr(LinearLearner, "fit", watched_fit)
    monkeypatch.setattr(linear_probe, "_augmented_plans", watched_plans)
    solve(records, tmp_path, hide_rate=0.3)
    row_bags = np.concatenate([BAGS, *(plan.bags for plan in seen["plans"])])
    assert len(row_bags) == 3 * len(BAGS)
    for (train, held_out), (learnt, scored) in zip(FOLDS, seen["folds"], strict=True):
        assert sorted(row_bags[learnt]) == sorted(np.repeat(train, 3))
        assert scored.tolist() == held_out.tolist()


def test_rows_that_are_too_many_to_hold_are_the_same_in_any_order(records, tmp_path, monkeypatch):
    fit, seen = LinearLearner.fit, []

    def watched_fit(learner, features, targets, folds):
        seen.append((features, targets.weights))
        return fit(learner, features, targets, folds)

    monkeypatch.setattr(LinearLearner, "fit", watched_fit)
    monkeypatch.setattr(linear_probe, "_MOST_AUGMENTED_BAGS", 10)
    solve(records, tmp_path, hide_rate=0.3)
    monkeypatch.setattr(rows, "MOST_FLOATS", 0)
    solve(records, tmp_path, hide_rate=0.3)
    (held, weights), (lazy, _) = seen
    assert isinstance(lazy, rows.LazyRows) and len(lazy) == len(BAGS) + 2 * 10
    assert weights.sum() == pytest.approx(len(BAGS))
    asked = np.random.default_rng(0).integers(len(held), size=30)
    np.testing.assert_allclose(lazy[asked], held[asked], atol=1e-6)


def test_it_writes_nothing_and_solving_again_gives_the_same_member(records, tmp_path):
    members = []
    for _ in range(2):
        runner, solved = solve(records, tmp_path, hide_rate=0.3)
        runner.opened(solved.by_fold[0])
        members.append(runner.stored_member(solved.on_all_bags, 1.0).variables)
    assert not list(tmp_path.iterdir())
    np.testing.assert_equal(*members)
    assert members[0]["head/output/kernel"].any()
