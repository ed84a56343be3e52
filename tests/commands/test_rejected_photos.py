"""A case whose photos are all unusable, and whose columns answer."""

import pytest

import nested_mil_tf as mil
from nested_mil_tf.exports.requests import request_for
from nested_mil_tf.exports.serving_graph import ANSWER, trace_signatures
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.outputs import split_by_case
from nested_mil_tf.inference.scoring_graph import ScoringGraph
from nested_mil_tf.prediction.rows import has_answer
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands.samples import STORED, read_rows, serving, write_rows
from tf_records.bag import Bag, Photo

MODEL = STORED / "v3" / "two_targets"
COLUMNS = {"km": "7.1", "make": "Fiat", "day": "2025-08-05", "notes": "hail"}


@pytest.mark.parametrize("kind", ["lite", pytest.param("saved_model", marks=pytest.mark.slow)])
def test_the_status_tells_and_the_columns_answer_goes_to_a_person(kind, tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"no photo")
    paths = {"broken": "broken.jpg", "missing": "missing.jpg", "none sent": ""}
    rows = [{"bag_id": case, "path": path, **COLUMNS} for case, path in paths.items()]
    rows.append({"bag_id": "nothing", "path": "broken.jpg", **dict.fromkeys(COLUMNS, "")})
    source = write_rows(tmp_path / "cases.csv", rows)
    mil.predict(source, tmp_path / "out.csv", saved_model=MODEL / kind, explain=True)
    found = {row["bag_id"]: row for row in read_rows(tmp_path / "out.csv")}
    assert found["none sent"]["status"] == "ok"
    for row in (found["broken"], found["missing"]):
        assert (row["status"], row["review"]) == ("all_photos_rejected", "true")
        assert has_answer(row) and row["review_targets"] == "colour|cost"
        for name in ("colour.label", "cost.value"):
            assert row[name] == found["none sent"][name] != ""
    explained = {(row["bag_id"], row["kind"]) for row in read_rows(tmp_path / "out.evidence.csv")}
    assert ("broken", "column") in explained
    nothing = found["nothing"]
    assert (nothing["status"], nothing["cost.value"]) == ("all_photos_rejected", "")
    assert not has_answer(nothing)


def test_the_server_says_so_too():
    files = {"front": ("a.jpg", b"no photo")}
    with serving(saved_model=MODEL / "lite") as server:
        reply = server.client.post("/predict", files=files, data=COLUMNS).json()
    assert (reply["status"], reply["review"]) == ("all_photos_rejected", True)
    assert reply["cost.value"] > 0


@pytest.mark.slow
def test_the_graph_that_is_exported_names_the_photos_trouble():
    model = load_model(RunFolder(str(MODEL / "run")))
    broken = Bag("broken", photos=(Photo("front", b"no photo", "a.jpg", ""),), columns=COLUMNS)
    request = request_for([broken, Bag("none sent", columns=COLUMNS)], model.card)
    outputs = trace_signatures(ScoringGraph(model, in_keras=True))[ANSWER](**request)
    rejected, none_sent = split_by_case({name: outputs[name].numpy() for name in outputs})
    assert (rejected["status"], none_sent["status"]) == (b"unsupported_format", b"ok")
    assert rejected["review"] and rejected["cost.value"] == none_sent["cost.value"]


@pytest.mark.slow
def test_predict_says_when_rejected_photos_alone_pass_the_review_share(tmp_path, caplog):
    rows = [{"bag_id": case, "path": "missing.jpg", **COLUMNS} for case in "ab"]
    source = write_rows(tmp_path / "cases.csv", rows)
    mil.predict(source, tmp_path / "out.csv", run=MODEL / "run", review_share=0.4)
    assert "2 of the 2 cases are flagged for reasons other than low confidence" in caplog.text
    assert "--review_share=0.4" in caplog.text
