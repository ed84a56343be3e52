"""Every way of embedding and scoring gives one answer, output by output."""

from dataclasses import replace

import numpy as np
import pytest

from nested_mil_tf.encoders.embedders import PhotoEmbedder
from nested_mil_tf.exports.lite import export_lite
from nested_mil_tf.exports.lite_format import open_lite
from nested_mil_tf.exports.saved_model import LoadedSavedModel, export_saved_model
from nested_mil_tf.inference.cases import read_stored_case
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.run_predictor import cached_predictor, run_predictor
from nested_mil_tf.inference.scorers import TO_TAG, Detail, EmbeddedCases
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.storage.migrations.saved_model_outputs import current_outputs
from tests.commands.samples import ROOT
from tf_records.bag import UNTAGGED_SUB_BAG, Bag

STORED = ROOT / "tests" / "stored" / "v3"


def test_a_batch_and_its_single_cases_number_their_instances():
    views = [np.array([1, TO_TAG]), np.array([], int), np.array([0])]
    features = np.array([[10.0], [11.0], [12.0]])
    batch = EmbeddedCases(views, {"features": features}, {"cell": np.array([5, 6, 7])})
    inputs = batch.graph_inputs()
    assert inputs["numbers"].tolist() == [[0, 1], [-1, -1], [2, -1]]
    assert inputs["sub_bags"].tolist() == [[1, TO_TAG], [0, 0], [0, 0]]
    _, empty, last = (case.graph_inputs() for case in batch.one_by_one())
    assert (empty["numbers"].tolist(), empty["features"].tolist()) == ([[-1]], [[0]])
    assert (last["numbers"].tolist(), last["features"].tolist()) == ([[0]], [[12]])
    assert last["cell"].tolist() == [7]


def test_a_model_of_proposals_says_that_a_case_has_no_photo():
    model = load_model(RunFolder(str(STORED.with_name("v1") / "proposals" / "run")))
    (answer,) = run_predictor(model).answer([Bag("empty")], Detail.REGIONS)
    assert (answer["status"], answer["review_reason"]) == (b"no_photos", b"no_answer")


def test_an_earlier_saved_models_outputs_are_brought_up_to_date():
    outputs = {
        "status": np.array([b"ok", b"ok", b"no_photos"], object),
        "review": np.array([False, True, True]),
        "confidence": np.array([0.75, 0.5, 0]),
        "photos_used": np.array([2, 1, 0]),
    }
    current = current_outputs(outputs, 1, instance_counts=np.array([2, 1, 0]))
    assert current["review_reason"].tolist() == [b"", b"low_confidence", b"no_answer"]
    assert current["review_priority"].tolist() == [0.25, 0.5, 1]

    by_columns_alone = {"status": np.array([b"ok", b"ok"], object), "photos_used": np.zeros(2)}
    current = current_outputs(by_columns_alone, 3, instance_counts=np.array([0, 2]))
    assert current["status"].tolist() == [b"ok", b"all_photos_rejected"]


def assert_same_answer(found, expected, instance_count):
    for name, value in found.items():
        wanted = expected[name]
        if "photo_" in name or name == "odd_instances":
            value, wanted = value[:instance_count], wanted[:instance_count]
        if name.endswith("winning_instance") and not instance_count:
            continue
        if name.endswith("winning_region"):
            # A run finds only the regions that are explained.
            is_found = value.any(axis=1)
            assert is_found.any() or not instance_count, name
            value, wanted = value[is_found], wanted[is_found]
        if np.asarray(value).dtype.kind == "f":
            assert value.dtype == np.float32, name
            np.testing.assert_allclose(value, wanted, rtol=1e-4, atol=1e-2, err_msg=name)
        else:
            np.testing.assert_array_equal(value, wanted, err_msg=name)


def test_explaining_answered_cases_runs_no_backbone_and_keeps_nothing_afterwards(monkeypatch):
    run = RunFolder(str(STORED / "two_targets" / "run"))
    model, records = load_model(run), run.records()
    first, second, third = (read_stored_case(records, bag, model.card) for bag in range(3))
    predictor = run_predictor(model)
    expected = predictor.answer([third, first], Detail.EFFECTS)
    predictor.answer([first, second], Detail.ANSWER)
    predictor.answer([third], Detail.ANSWER)

    monkeypatch.setattr(PhotoEmbedder, "embed", lambda *_: 1 / 0)
    found = predictor.answer([third, first], Detail.EFFECTS)
    assert_same_answer(found[0], expected[0], len(third.photos))
    assert_same_answer(found[1], expected[1], len(first.photos))
    with pytest.raises(ZeroDivisionError):
        predictor.answer([first, replace(second)], Detail.EFFECTS)
    del second, third
    assert list(predictor._answered._by_identity) == [id(first)]


@pytest.mark.slow
def test_numpy_tensorflow_the_cache_and_both_exports_agree_on_every_output(tmp_path):
    run = RunFolder(str(STORED / "two_targets" / "run"))
    model, records, bags = load_model(run), run.records(), np.arange(6)
    cases = [read_stored_case(records, bag, model.card) for bag in bags]
    untagged = tuple(replace(photo, sub_bag=UNTAGGED_SUB_BAG) for photo in cases[0].photos)
    cases += [
        replace(cases[0], photos=untagged),
        replace(cases[1], photos=()),
        replace(cases[2], columns={}),
        replace(cases[3], photos=(), columns={}),
    ]
    saved_model = LoadedSavedModel(export_saved_model(model, str(tmp_path / "export")))
    expected = saved_model.answer(cases, Detail.REGIONS)
    assert {answer["review"] for answer in expected} == {True, False}

    predictors = [
        (run_predictor(model), Detail.REGIONS),
        (run_predictor(model), Detail.ANSWER),
        (run_predictor(model), Detail.EFFECTS),
        (cached_predictor(model, records, bags), Detail.ANSWER),
        (open_lite(export_lite(model, run, str(tmp_path / "lite"))), Detail.EFFECTS),
    ]
    for predictor, detail in predictors:
        for case, found, wanted in zip(
            cases, predictor.answer(cases, detail), expected, strict=True
        ):
            assert_same_answer(found, wanted, len(case.photos))
            if detail is Detail.REGIONS:
                assert wanted.keys() - found.keys() == {"photo_status", "colour.class_names"}
