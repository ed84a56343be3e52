"""One run on vectors and columns, in which some cases have columns alone."""

from dataclasses import replace

import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf.inference.held_out import load_held_out
from nested_mil_tf.learners.linear import LinearLearner
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.training import stacking, train
from nested_mil_tf.training.features import cells_of
from tests.commands.samples import write_rows

CASES = 60
OPTIONS = mil.TrainOptions(recipe="quick", model="nested", head_width=0)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("training"), np.random.default_rng(0)
    features, ages = random.normal(size=(CASES, 2)), random.normal(size=CASES).round(2)
    labels = (features[:, 0] + ages + random.normal(size=CASES) > 0).astype(int)
    cases = [
        {"bag_id": f"{case:02d}", "label": "ab"[labels[case]], "age": ages[case], "split": "train"}
        for case in range(CASES)
    ]
    vectors = [
        {"bag_id": f"{case:02d}", "x": features[case, 0], "y": features[case, 1]}
        for case in range(CASES)
        if case % 4
    ]
    source = mil.SourceOptions(
        cases=write_rows(folder / "cases.csv", cases), input_columns=("age",)
    )
    mil.records(write_rows(folder / "vectors.csv", vectors), folder / "records", source)
    return folder / "records"


@pytest.fixture(scope="module")
def finished(records, tmp_path_factory):
    """Returns an unbroken run, and its ensemble."""
    folder, ensembles = tmp_path_factory.mktemp("whole"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            train, "log_outcome", lambda model, ensemble, cases: ensembles.append(ensemble)
        )
        mil.train(records, folder, OPTIONS)
    return RunFolder(str(folder)), ensembles[0]


def test_the_members_and_the_calibration_have_one_fold_assignment(finished):
    run, ensemble = finished
    cases, _ = load_held_out(run.targets[0], "the test")
    assert len(cases.bags) == CASES and len(ensemble.candidate.leading.trials) == 5
    for number, trial in enumerate(ensemble.candidate.leading.trials):
        has_vectors = cases.bags % 4 > 0
        assert trial.held_out.tolist() == cases.bags[has_vectors & (cases.folds == number)].tolist()


def test_the_columns_linear_model_learns_from_cases_beyond_the_stacks_sample(
    records, tmp_path, monkeypatch
):
    fit, fits, ensembles = LinearLearner.fit, [], []

    def watched(learner, features, targets, folds):
        fits.append((features, targets.truth.targets, folds))
        return fit(learner, features, targets, folds)

    monkeypatch.setattr(LinearLearner, "fit", watched)
    monkeypatch.setattr(train, "log_outcome", lambda _, ensemble, __: ensembles.append(ensemble))
    monkeypatch.setattr(stacking, "MOST_STACKED_BAGS", 20)
    mil.train(records, tmp_path, OPTIONS)
    # The sample has two rows a case, and the other cases follow with one.
    ((features, labels, folds),) = [each for each in fits if len(each[0]) == CASES + 20]
    sample, encoder = ensembles[0].out_of_fold.bags, ensembles[0].stack.experts.encoder
    stored, others = ensembles[0].candidate.records, np.setdiff1d(range(CASES), sample)
    assert np.array_equal(features[40:], encoder.features(encoder.read(cells_of(stored, others))))
    assert np.array_equal(labels[40:], stored.label_matrix(others))
    assert max(held_out.max() for _, held_out in folds) < 20
    times_trained_on = np.bincount(np.concatenate([rows for rows, _ in folds]))
    assert times_trained_on.tolist() == [len(folds) - 1] * len(features)


def test_a_run_stopped_after_solving_ends_with_the_unbroken_model(
    records, finished, tmp_path, monkeypatch
):
    with monkeypatch.context() as stopping, pytest.raises(ZeroDivisionError):
        stopping.setattr(train, "with_served_moves", lambda *_: 1 / 0)
        mil.train(records, tmp_path, OPTIONS)
    assert not (tmp_path / "trials").exists() and not RunFolder(str(tmp_path)).has_progress
    mil.train(records, tmp_path, OPTIONS)
    assert RunFolder(str(tmp_path)).model_id == finished[0].model_id


def test_a_stopped_search_keeps_its_plan_and_solves_again_to_the_same_model(
    records, tmp_path, monkeypatch
):
    options = replace(OPTIONS, recipe="auto")
    with monkeypatch.context() as stopping, pytest.raises(ZeroDivisionError):
        stopping.setattr(train, "with_served_moves", lambda *_: 1 / 0)
        mil.train(records, tmp_path / "broken", options)
    assert RunFolder(str(tmp_path / "broken")).has_progress
    for name in ("broken", "whole"):
        mil.train(records, tmp_path / name, options)
    assert not (tmp_path / "broken" / "trials").exists()
    broken, whole = (RunFolder(str(tmp_path / name)) for name in ("broken", "whole"))
    assert broken.model_id == whole.model_id
