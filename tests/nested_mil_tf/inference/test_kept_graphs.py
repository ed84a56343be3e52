"""When a run scores by the LiteRT graphs that it keeps, and when by TensorFlow."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nested_mil_tf as mil
from nested_mil_tf.inference import kept_graphs, run_predictor
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands.samples import ROOT
from tf_records import storage
from tf_records.errors import InputError

STORED = ROOT / "tests" / "stored"
SOURCE = STORED / "v1" / "sources" / "vectors" / "cases.csv"


@pytest.fixture
def run(tmp_path):
    return copy_run("v1/vectors", tmp_path)


def copy_run(example, folder):
    without_graphs = shutil.ignore_patterns("scoring")
    return shutil.copytree(STORED / example / "run", folder / "run", ignore=without_graphs)


def predict(run, source=SOURCE, **flags):
    mil.predict(source, run.with_name("out.csv"), run=run, **flags)
    return pd.read_csv(run.with_name("out.csv"))


def assert_stored_answers(answers):
    stored = pd.read_csv(STORED / "v1" / "vectors" / "predictions.csv")
    pd.testing.assert_frame_equal(answers[stored.columns], stored, atol=1e-5)


def kept_files(run):
    return sorted(run.glob("scoring/**/*.tflite"))


def forbid(monkeypatch, name):
    monkeypatch.setattr(run_predictor, name, lambda *_: pytest.fail(f"{name} was called."))


def test_a_graph_is_converted_once_and_again_if_it_is_damaged_or_by_other_code(run, monkeypatch):
    forbid(monkeypatch, "TensorFlowScorer")
    assert_stored_answers(predict(run))
    (kept,) = kept_files(run)
    with monkeypatch.context() as patch:
        forbid(patch, "convert_to_litert")
        assert_stored_answers(predict(run))
        assert len(mil.load(run).predict(SOURCE))

    kept.write_bytes(b"cut short")
    assert_stored_answers(predict(run))

    monkeypatch.setattr(kept_graphs, "_code_version", lambda: "later")
    assert_stored_answers(predict(run))
    (newer,) = kept_files(run)
    assert newer != kept


def test_a_users_files_beside_the_kept_graphs_stay(run):
    files = [run / "scoring" / "week1.csv", run / "scoring" / "model-old" / "notes.txt"]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    predict(run)
    assert kept_files(run) and [file.read_text() for file in files] == ["mine", "mine"]


@pytest.mark.slow
def test_converting_leaves_the_programs_logging_unconfigured(run):
    script = """
import logging, sys, nested_mil_tf
nested_mil_tf.load(sys.argv[1])
print(logging.root.handlers)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, run], cwd=ROOT, text=True)
    assert kept_files(run) and printed == "[]\n"


def test_another_review_policy_never_gets_the_kept_flags(tmp_path):
    run = copy_run("v2/vectors_one_label", tmp_path)
    source = STORED / "v2" / "sources" / "vectors_one_label" / "cases.csv"
    few, many = (predict(run, source, review_share=share)["review"] for share in (0.1, 0.9))
    assert few.sum() < many.sum()


def test_tensorflow_scores_in_a_folder_that_is_read_only(run, monkeypatch):
    check_writable = storage.check_writable

    def refuse_the_run(path):
        if Path(path).is_relative_to(run):
            raise OSError(f"{path} could not be written.")
        check_writable(path)

    monkeypatch.setattr(storage, "check_writable", refuse_the_run)
    forbid(monkeypatch, "convert_to_litert")
    assert_stored_answers(predict(run))
    assert not (run / "scoring").exists()


def test_tensorflow_scores_a_model_that_cannot_be_converted(run, monkeypatch):
    def lacks_an_op(*_):
        raise InputError("LiteRT has no such op.")

    monkeypatch.setattr(run_predictor, "convert_to_litert", lacks_an_op)
    assert_stored_answers(predict(run))


def test_a_loaded_model_converts_nothing_while_it_answers(run, monkeypatch):
    model = mil.load(run)
    assert [path.name for path in kept_files(run)] == ["answer.tflite"]
    forbid(monkeypatch, "convert_to_litert")
    assert len(model.predict(SOURCE)) and len(model.explain(SOURCE))


@pytest.mark.slow
def test_a_column_of_long_numbers_keeps_all_its_digits(tmp_path):
    """Float32 makes one number of them all."""
    cases = pd.DataFrame({"bag_id": range(100), "serial": 10**12 + np.arange(100) + 0.5})
    cases["x"] = np.random.default_rng(0).normal(size=100)
    cases["price"] = 100 + 5 * np.arange(100) + np.random.default_rng(1).normal(0, 60, 100).round()
    cases.to_csv(tmp_path / "cases.csv", index=False)
    reading = mil.SourceOptions(value_column="price", input_columns=("serial",))
    mil.records(tmp_path / "cases.csv", tmp_path / "records", reading)
    mil.train(tmp_path / "records", tmp_path / "run", mil.TrainOptions(recipe="quick"))
    answers = predict(tmp_path / "run", tmp_path / "cases.csv")
    assert np.corrcoef(answers["value"], answers["bag_id"])[0, 1] > 0.9
    assert not kept_files(tmp_path / "run")


def test_the_predictor_and_a_kept_graph_need_no_tensorflow(run):
    predict(run)
    script = """
import json, sys
from pathlib import Path
import numpy as np
from nested_mil_tf.inference import kept_graphs, predictor
from nested_mil_tf.inference.scorers import Detail, EmbeddedCases, LiteRTScorer, features_input
folder, width = Path(sys.argv[1]), int(sys.argv[2])
scorer = LiteRTScorer(str(folder), {"answer": json.loads((folder / "answer.json").read_text())})
cases = EmbeddedCases([np.zeros(2, int)], {features_input(0): np.ones((2, width))}, {})
(outputs,) = scorer.score(cases, Detail.ANSWER)
assert outputs["photos_used"] == [2] and np.isclose(outputs["probabilities"].sum(), 1)
sys.exit("tensorflow" in sys.modules)
"""
    width = load_model(RunFolder(str(run))).card.feature_width
    arguments = [kept_files(run)[0].parent, str(width)]
    subprocess.check_call([sys.executable, "-c", script, *arguments], cwd=ROOT)
