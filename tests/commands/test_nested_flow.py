"""The nested model, from records to predictions, reports and exports."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nested_mil_tf as mil
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands import samples
from tests.commands.samples import (
    only_target,
    probabilities,
    read_rows,
    rows_with_full_paths,
    weights,
)


def events(folder):
    return EventAccumulator(str(folder)).Reload()


def test_predictions_have_every_bag_in_source_order_with_its_label(nested):
    truth = {row["bag_id"]: row["label"] for row in read_rows(nested.source)}
    rows = read_rows(nested.predictions)
    assert list(rows[0]) == [
        *("bag_id", "label", "confidence", "review", "review_reason", "review_rank", "spot_check"),
        *("reused_from", "ask_for"),
        *("status", "photos_used", "photos_rejected", "model_id", "p_blue", "p_green", "p_red"),
    ]
    assert [(row["bag_id"], row["label"]) for row in rows] == list(truth.items())
    assert [row["photos_used"] for row in rows[:4]] == ["1", "3", "2", "3"]
    np.testing.assert_allclose(probabilities(nested.predictions).sum(axis=1), 1, atol=1e-4)


def test_evaluation_finds_the_view_that_matters(nested):
    metrics = mil.evaluate(nested.run)
    assert metrics == json.loads((nested.run / "metrics.json").read_text())
    assert (metrics["bags"], metrics["accuracy"]) == (12, 1)
    assert metrics["confusion_matrix"] == (4 * np.eye(3)).tolist()
    assert {name: row["bags"] for name, row in metrics["per_configuration"].items()} == {
        "front+side": 9,
        "front": 3,
    }
    hiding = metrics["hiding_each_sub_bag"]
    assert hiding["front"]["drop"] > 0.3
    assert hiding["side"]["drop"] == 0


def test_an_effect_is_what_leaving_the_photo_out_really_changes(nested, tmp_path):
    rows = [row for row in rows_with_full_paths(nested.source) if row["bag_id"] == "001"]
    mil.predict(
        samples.write_rows(tmp_path / "m.csv", rows[1:]), tmp_path / "p.csv", run=nested.run
    )
    with_photo = read_rows(nested.predictions)[1]
    (without_photo,) = read_rows(tmp_path / "p.csv")
    change = float(with_photo["p_green"]) - float(without_photo["p_green"])
    found = read_rows(nested.predictions.with_suffix(".evidence.csv"))
    (photo,) = (row for row in found if (row["kind"], row["instance"]) == ("photo", "1_0.png"))
    assert float(photo["effect"]) == pytest.approx(change, abs=1e-5)
    assert abs(change) > 1e-4


@pytest.mark.slow
def test_another_seed_gives_another_model(nested, tmp_path):
    mil.train(nested.records, tmp_path / "other", replace(nested.options, seed=1))
    assert not np.allclose(weights(tmp_path / "other"), weights(nested.run))


@pytest.mark.slow
def test_a_run_moved_with_its_records_gives_the_same_metrics(nested, tmp_path):
    before = mil.evaluate(nested.run)
    shutil.copytree(nested.run, tmp_path / "run")
    shutil.copytree(nested.records, tmp_path / "records")
    assert RunFolder(str(tmp_path / "run")).records().folder == str(tmp_path / "records")
    assert mil.evaluate(tmp_path / "run") == before


def test_tensorboard_has_the_curves_and_the_graph(nested):
    logged = events(nested.run / "tensorboard" / "1-fold1")
    wanted = {"train/loss", "train/learning_rate", "train/instances_per_second"}
    assert wanted | {"validation/accuracy/front+side"} <= set(logged.Tags()["scalars"])
    losses = [event.value for event in logged.Scalars("train/loss")]
    assert len(losses) == 15
    assert losses[-1] < losses[0]
    assert "ResourceApplyAdam" in {node.op for node in logged.Graph().node}


@pytest.mark.slow
def test_a_nested_model_learns_several_labels_and_from_captions(tmp_path):
    rows = read_rows(samples.claims(tmp_path, several_labels=True))
    for row in rows:
        row["caption"] = "" if row["bag_id"].endswith("3") else row["label"].replace("|", " and ")
    mil.records(samples.write_rows(tmp_path / "captioned.csv", rows), tmp_path / "records")
    encoder = samples.word_vectors(tmp_path / "words.txt")
    options = {"epochs": 16, "slack_lambda": 0.1, "caption_encoder": encoder, **samples.FROZEN}
    mil.train(tmp_path / "records", tmp_path / "run", mil.TrainOptions(recipe="quick", **options))
    phases = [phase["name"] for phase in only_target(tmp_path / "run").training()["phases"]]
    assert phases == ["head", "slack stream 1", "loss stream 1", "slack stream 2", "loss stream 2"]
    assert mil.evaluate(tmp_path / "run")["mean_ap"] > 0.95


@pytest.mark.slow
def test_a_handful_of_bags_is_enough_with_a_warning(tmp_path, caplog):
    rows = read_rows(samples.claims(tmp_path, bags=6))
    source = samples.write_rows(tmp_path / "few.csv", [{**row, "split": ""} for row in rows])
    mil.records(source, tmp_path / "records")
    assert "labelled training cases: expect a weak model" in caplog.text
    options = mil.TrainOptions(time_budget=0.1, epochs=3, **samples.FROZEN)
    mil.train(tmp_path / "records", tmp_path / "run", options)
    assert mil.evaluate(tmp_path / "run")["unflagged_share"] == 0


@pytest.mark.parametrize("fill", ["reproduction", "optimization"])
@pytest.mark.slow
def test_a_frozen_backbone_trains_and_is_tested_with_the_papers_fills(nested, tmp_path, fill):
    options = nested.options.given() | {"fill": fill, "slots": (3,), "epochs": 8}
    mil.train(nested.records, tmp_path / "run", mil.TrainOptions(**options))
    first = mil.evaluate(tmp_path / "run", protocol="paper")
    assert (first["protocol"], first["accuracy"]) == ("paper", 1)
    if fill == "optimization":
        logged = events(tmp_path / "run" / "tensorboard" / "1-fold1")
        start, end = (
            logged.Scalars(f"neutral/{n}")[0].value for n in ("starting_residual", "residual")
        )
        assert end < start
        assert {"neutral_curve/head/median", "neutral/photos_then_solution_0"} <= set(
            logged.Tags()["tensors"]
        )
        mil.forget(bag_ids="002", run=tmp_path / "run")
        files = (path for path in (tmp_path / "run").rglob("*") if path.is_file())
        assert not any(b"photos_then_solution" in path.read_bytes() for path in files)
    else:
        assert mil.evaluate(tmp_path / "run", protocol="paper") == first


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "last_phase"),
    [
        ({}, "FC2"),
        ({"towers": "shared", "fill": "random", "pooling": "max", "slots": (3,)}, "FC2"),
        ({"towers": "individual"}, "pretraining"),
        ({"fill": "optimization", "whole_rounds": False}, "FC2"),
    ],
)
def test_the_papers_recipe_and_baselines_learn_and_export(nested, tmp_path, options, last_phase):
    asked = mil.TrainOptions(
        recipe="paper", backbone="small_cnn", image_size=16, epochs=9, **options
    )
    mil.train(nested.records, tmp_path / "run", asked)
    phases = only_target(tmp_path / "run").training()["phases"]
    assert phases[-1]["name"] == last_phase
    assert all({"accuracy", "accuracy_complete"} <= set(phase["validation"]) for phase in phases)
    assert mil.evaluate(tmp_path / "run")["accuracy"] > 0.9
    samples.assert_export_agrees(tmp_path / "run", nested.source, tmp_path)


@pytest.mark.slow
def test_the_demo_needs_two_views_and_learns_them(tmp_path):
    _, errors = samples.finish(samples.start("demo", out=tmp_path / "demo"))
    assert errors == ""
    metrics = json.loads((tmp_path / "demo" / "run" / "metrics.json").read_text())
    assert metrics["accuracy"] > 0.85
    assert all(metrics["hiding_each_sub_bag"][view]["drop"] > 0.2 for view in ("front", "back"))
    rows = read_rows(tmp_path / "demo" / "predictions.csv")
    assert [row["bag_id"] for row in rows if row["reused_from"]] == [
        f"new_000{n}" for n in range(3)
    ]
