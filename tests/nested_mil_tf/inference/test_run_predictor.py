"""A run on frozen features answers in NumPy."""

import shutil

import numpy as np
import pandas as pd
import pytest

import nested_mil_tf as mil
from nested_mil_tf.inference import tracing
from tests.commands.samples import ROOT

STORED = ROOT / "tests" / "stored"
SOURCE = STORED / "v1" / "sources" / "vectors" / "cases.csv"


@pytest.fixture
def run(tmp_path):
    return copy_run("v1/nested_vectors", tmp_path)


def copy_run(example, folder):
    return shutil.copytree(STORED / example / "run", folder / "run")


def predict(run, source=SOURCE, **flags):
    mil.predict(source, run.with_name("out.csv"), run=run, **flags)
    return pd.read_csv(run.with_name("out.csv"))


def assert_stored_answers(answers):
    stored = pd.read_csv(STORED / "v1" / "nested_vectors" / "predictions.csv")
    pd.testing.assert_frame_equal(answers[stored.columns], stored, atol=1e-5)


def test_a_frozen_model_traces_nothing_and_writes_nothing_into_its_run(run, monkeypatch):
    monkeypatch.setattr(tracing, "TracedFunction", lambda *_: pytest.fail("A graph was traced."))
    files = set(run.rglob("*"))
    assert_stored_answers(predict(run, explain=True))
    assert set(run.rglob("*")) == files


def test_another_review_policy_changes_the_flags(tmp_path):
    run = copy_run("v2/vectors_one_label", tmp_path)
    source = STORED / "v2" / "sources" / "vectors_one_label" / "cases.csv"
    few, many = (predict(run, source, review_share=share)["review"] for share in (0.1, 0.9))
    assert few.sum() < many.sum()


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
