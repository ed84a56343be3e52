"""The two examples that hold their own data and records. Their answers barely vary."""

import shutil

import numpy as np
import pytest

import nested_mil_tf as mil
from tests.commands.samples import probabilities, read_rows
from tests.stored_formats.examples import STORED


@pytest.fixture(params=["miml", "nested"])
def stored(request, tmp_path):
    return shutil.copytree(STORED / "v1" / request.param, tmp_path / "stored")


@pytest.mark.parametrize("kind", ["run", "saved_model"])
def test_a_stored_model_gives_its_stored_answers(stored, kind):
    mil.predict(stored / "data", stored / "now.csv", **{kind: stored / kind})
    now, then = stored / "now.csv", stored / "predictions.csv"
    np.testing.assert_allclose(probabilities(now), probabilities(then), atol=1e-4)
    assert [row["label"] for row in read_rows(now)] == [row["label"] for row in read_rows(then)]


def test_stored_records_give_the_stored_answers_bag_by_bag(stored):
    metrics = mil.evaluate(stored / "run", split="all")
    answers = [row["label"].split("|") for row in read_rows(stored / "predictions.csv")]
    assert metrics["bags"] == len(answers)
    for name, row in metrics["per_class"].items():
        if row["precision"]:
            given = row["recall"] * row["bags"] / row["precision"]
            assert given == pytest.approx(sum(name in answer for answer in answers))
