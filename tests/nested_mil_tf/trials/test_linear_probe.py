import numpy as np
import pytest

from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.trials import linear_probe as solved_head
from nested_mil_tf.trials.runner import TrialRunner
from tests.nested_mil_tf.builders import tiny_config
from tests.tf_records.builders import alternating_bags, records_of, vector_bag

BAGS = np.arange(24)
FOLDS = [(BAGS[8:], BAGS[:8]), (np.r_[:8, 16:24], BAGS[8:16]), (BAGS[:16], BAGS[16:])]
NAMES = ["first", "second", "third"]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    counts = [{"front": 2, "side": 1}, {"front": 1}, {"side": 3}] * 8
    folder = tmp_path_factory.mktemp("solved") / "records"
    return records_of(folder, alternating_bags(vector_bag, counts))


def solved(records, folder, **settings):
    config = tiny_config(slots=[2, 3], head_width=0, fill="masked", solves_head=True, **settings)
    assert config.is_solved
    runner = TrialRunner(Workspace(records, BAGS), str(folder))
    return runner, runner.solved(NAMES, config, FOLDS, "whole")


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_each_configurations_graph_gives_the_solutions_scores(records, tmp_path, pooling):
    runner, trials = solved(records, tmp_path, pooling=pooling, hide_rate=0.3)
    for trial in trials[:-1]:
        network, data = runner.opened(trial)
        found = [
            network.scores(batch.instances, batch.slots, {})
            for _, batch in data.embedded(network, trial.fold[1])
        ]
        assert np.ptp(trial.scores) > 0
        np.testing.assert_allclose(np.concatenate(found), trial.scores, atol=1e-4)


def test_no_altered_copy_of_a_held_out_bag_is_trained_on(records, tmp_path, monkeypatch):
    fit_linear, altered, seen = solved_head.fit_linear, solved_head._altered, {}
    monkeypatch.setattr(solved_head, "_altered", lambda t: seen.setdefault("copies", altered(t)))

    def watched(features, objective, folds):
        seen["folds"] = folds
        return fit_linear(features, objective, folds)

    monkeypatch.setattr(solved_head, "fit_linear", watched)
    solved(records, tmp_path, hide_rate=0.3)
    owners = np.concatenate([BAGS, *(layout.bags for layout in seen["copies"])])
    assert len(owners) == 3 * len(BAGS)
    for (train, held_out), (rows, scored) in zip(FOLDS, seen["folds"], strict=True):
        assert sorted(owners[rows]) == sorted(np.repeat(train, 3))
        assert scored.tolist() == held_out.tolist()


def test_a_finished_solution_is_read_back(records, tmp_path, monkeypatch):
    _, first = solved(records, tmp_path)
    monkeypatch.delattr(solved_head, "fit_linear")
    _, again = solved(records, tmp_path)
    for one, other in zip(first, again, strict=True):
        np.testing.assert_array_equal(one.scores, other.scores)
