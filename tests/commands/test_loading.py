"""`mil.load` answers for DataFrames as `predict` does for files."""

import subprocess
import sys

import pandas as pd
import pytest

import nested_mil_tf as mil
from tests.commands import samples


def from_csv(path):
    table = pd.read_csv(path, dtype={"bag_id": str}, keep_default_na=False)
    return table.drop(columns="picture", errors="ignore")


@pytest.mark.parametrize("kind", ["run", "export"])
def test_a_frame_of_paths_or_bytes_gets_predicts_answers(nested, kind, monkeypatch):
    model, expected = mil.load(getattr(nested, kind)), from_csv(nested.predictions)
    frame = pd.read_csv(nested.source, dtype=str)
    as_bytes = frame.assign(path=[(nested.source.parent / p).read_bytes() for p in frame["path"]])
    monkeypatch.chdir(nested.source.parent)
    for source in (nested.source, frame, as_bytes.set_index("bag_id")):
        answers = model.predict(source).reset_index(drop=True)
        pd.testing.assert_frame_equal(answers, expected, atol=1e-4)


def test_assigning_answers_gives_no_row_another_cases_answer(nested, monkeypatch):
    monkeypatch.chdir(nested.source.parent)
    model, photos = mil.load(nested.run), pd.read_csv(nested.source, dtype=str).head(12)
    cases = photos.drop_duplicates("bag_id").sort_values("label")
    for frame in (
        cases,
        cases.set_index("bag_id", drop=False),
        cases.set_index(["split", "bag_id"], drop=False),
        cases.set_axis([0] * len(cases)),
        photos.sample(frac=1, random_state=0),
        pd.concat([cases[:1], cases], ignore_index=True),
    ):
        answers = model.predict(frame)
        answered = frame.assign(answer=answers["bag_id"]).dropna(subset="answer")
        assert answered["answer"].tolist() == answered["bag_id"].tolist()
        assert sorted(answered["answer"]) == answers.sort_values("bag_id")["bag_id"].tolist()


def test_evidence_and_a_case_without_an_answer(nested, caplog):
    model = mil.load(nested.run)
    expected = from_csv(nested.predictions.with_suffix(".evidence.csv"))
    found = model.explain(nested.source)
    assert found[["bag_id", "kind", "instance"]].equals(expected[["bag_id", "kind", "instance"]])
    frame = pd.DataFrame({"bag_id": [7], "sub_bag": [None], "path": [b"no photo"]})
    (row,) = model.predict(frame).to_dict("records")
    assert (row["bag_id"], row["review"], row["status"]) == ("7", True, "all_photos_rejected")
    assert pd.isna(row["confidence"]) and "the DataFrame, row 1" in caplog.text


def test_a_frame_of_features(vectors):
    frame = pd.read_csv(vectors.source, header=None, names=["label", "bag_id", *"abcde"])
    found = mil.load(vectors.run).predict(frame)
    assert found["confidence"].tolist() == from_csv(vectors.predictions)["confidence"].tolist()


@pytest.mark.slow
def test_loading_prints_nothing(nested, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    script = "import sys, nested_mil_tf as mil; mil.load(sys.argv[1]).predict(sys.argv[2])"
    command = [sys.executable, "-c", script, nested.run, nested.source]
    done = subprocess.run(command, cwd=samples.ROOT, capture_output=True, text=True, check=True)
    assert done.stdout + done.stderr == ""
