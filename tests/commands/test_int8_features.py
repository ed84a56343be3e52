"""Training on a backbone's int8 features, where that saves time."""

import io
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import nested_mil_tf as mil
from nested_mil_tf.backbones.backbone_weights import HeldWeights
from nested_mil_tf.backbones.catalogue import load_backbone
from nested_mil_tf.calibration import float32_moves
from nested_mil_tf.encoders import quantised
from nested_mil_tf.encoders.embedders import PhotoBatch
from nested_mil_tf.encoders.feature_cache import count_uncached
from nested_mil_tf.encoders.whole_photos import WholePhotoEncoder
from nested_mil_tf.exports import int8_refit
from nested_mil_tf.inference.held_out import load_float32_moves, load_held_out
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.scoring_graph import ScoringGraph
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.train_loop import machine
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.training import precision_choice, served_scores, target_setup, train
from nested_mil_tf.trials.runner import TrialRunner
from tests.commands import samples
from tests.commands.samples import only_model
from tests.nested_mil_tf.builders import noise_pixels
from tf_records.pipeline.batch_plans import row_plan
from tf_records.records import Records
from tf_records.splitting.folds import FoldAssignment

ANY_PRECISION = {name: value for name, value in samples.FROZEN.items() if name != "precision"}


@pytest.fixture
def frame(tmp_path, monkeypatch):
    """Returns 40 cases, and makes that many enough for the tiny backbone to run in int8."""
    monkeypatch.setattr(quantised, "_INT8_BACKBONES", {"small_cnn"})
    monkeypatch.setattr(precision_choice, "int8_speedup", lambda: 3.0)
    monkeypatch.setattr(precision_choice, "_MANY_PHOTOS", 40)
    pixels = np.random.default_rng(0).integers(0, 120, (40, 16, 16, 3), np.uint8)
    for number, photo in enumerate(pixels):
        photo[..., number % 2] += 110
        Image.fromarray(photo).save(tmp_path / f"{number}.png")
    rows = [(n, str(tmp_path / f"{n}.png"), ("red", "green")[n % 2]) for n in range(40)]
    return pd.DataFrame(rows, columns=["bag_id", "path", "label"])


def test_a_model_learns_from_int8_features_and_answers_in_float32(frame, tmp_path):
    model = mil.fit(frame, tmp_path / "run", mil.SourceOptions(), mil.TrainOptions(**ANY_PRECISION))
    assert model.predict(frame)["label"].tolist() == frame["label"].tolist()

    run = RunFolder(str(tmp_path / "run"))
    workspace = Workspace(run.records(), np.arange(40))
    (served,) = ScoringGraph(load_model(run)).encoders.values()
    trained = workspace.encoder(only_model(run.path).members[0].spec.config)
    rough, exact = (
        next(workspace.instances(encoder)([row_plan(np.arange(40))])).instances
        for encoder in (trained, served)
    )
    assert "int8" in trained.key
    assert "float32" in served.key
    assert 0 < np.linalg.norm(rough - exact) < 0.05 * np.linalg.norm(exact)


def test_a_run_answers_in_int8_if_asked_and_if_it_can(frame, tmp_path, monkeypatch):
    run = noisy_run(frame, tmp_path / "run")
    exact, rough = (
        mil.load(run.path, precision=precision).predict(frame)["confidence"]
        for precision in ("float32", "int8")
    )
    assert 0 < (rough - exact).abs().max() < 0.05
    assert mil.evaluate(run.path, split="train", precision="int8")["backbone_precision"] == "int8"

    monkeypatch.setattr(quantised, "_INT8_BACKBONES", {"resnet18"})
    with pytest.raises(mil.InputError, match="one of resnet18, and this model has small_cnn"):
        mil.predict(frame, tmp_path / "answers.csv", run=run.path, precision="int8")


def noisy_run(frame, folder, **flags):
    """Returns a run whose labels are partly wrong, so that its scores are not all extreme."""
    frame = frame.assign(label=frame["label"].where(frame.index % 5 > 0, "red"), split="train")
    options = mil.TrainOptions(recipe="quick", target_accuracy=0.6, **ANY_PRECISION | flags)
    mil.fit(frame, folder, mil.SourceOptions(), options)
    return RunFolder(str(folder))


def fold_scores(run, to_config):
    """Returns each case's score by the head that held it out, on the features of `to_config`."""
    records, scores = run.records(), np.zeros((40, 2), np.float32)
    config = only_model(run.path).members[0].spec.config
    bags = np.arange(40)
    folds = FoldAssignment.deal(records, bags, config.seed)
    runner = TrialRunner(Workspace(records, bags).with_folds(folds), run.path)
    for trial in runner.solve("probe", config, folds.of_bags(bags), bags).by_fold:
        trial = replace(trial, spec=replace(trial.spec, config=to_config(config)))
        scores[trial.held_out] = runner.scorer(trial)(trial.held_out)
    return scores


@pytest.mark.slow
def test_each_precisions_promise_rests_on_scores_of_that_precision(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(float32_moves, "_MOST_ADDED_LOSS", -1)  # So every case is scored again.
    run = noisy_run(frame, tmp_path / "run")
    in_int8 = fold_scores(run, lambda config: config)
    in_float32 = fold_scores(run, quantised.float32_config)
    assert np.abs(in_int8 - in_float32).max() > 1e-3
    np.testing.assert_allclose(load_held_out(run.targets[0], "")[0].scores, in_float32, atol=1e-4)

    certified = []
    decide = int8_refit._decide

    def record_scores(model, cases):
        certified.append(cases.scores)
        return decide(model, cases)

    # Each export decides on the scores as they were, and then as they are in int8.
    monkeypatch.setattr(int8_refit, "_decide", record_scores)
    mil.export(run.path, tmp_path / "light", format="lite", precision="int8")
    np.testing.assert_allclose(certified[1], in_int8, atol=1e-4)

    # An earlier release's run has its held-out scores as int8 gave them.
    (tmp_path / "run" / "float32_moves.safetensors").unlink()
    mil.export(run.path, tmp_path / "light", format="lite", precision="int8")
    np.testing.assert_array_equal(certified[3], load_held_out(run.targets[0], "")[0].scores)


def test_a_sample_that_moves_little_stands_for_all_cases(frame, tmp_path, monkeypatch):
    for path in frame["path"]:  # No other test may have cached these photos' features.
        Image.open(path).rotate(90).save(path)
    run = noisy_run(frame, tmp_path / "run")
    config = quantised.float32_config(only_model(run.path).members[0].spec.config)
    encoder = Workspace(run.records(), np.arange(40)).encoder(config)
    assert count_uncached(run.records(), encoder, np.arange(40)) == 20

    held_out = load_held_out(run.targets[0], "")[0]
    assert held_out.is_evidence.all()
    in_int8 = fold_scores(run, lambda config: config)
    moves = load_float32_moves(run.targets[0])
    np.testing.assert_allclose(held_out.scores - moves, in_int8, atol=1e-4)
    errors = np.abs(held_out.scores - fold_scores(run, quantised.float32_config)).max(axis=1)
    assert np.sum(errors < 1e-4) >= 20 and moves.any(axis=1).all()


def test_after_large_moves_only_cases_that_were_scored_again_are_evidence(
    frame, tmp_path, monkeypatch
):
    def large_moves(runner, ensemble, bags):
        return np.outer(np.cos(bags), [2, -2]).astype(np.float32)

    monkeypatch.setattr(served_scores, "_float32_moves", large_moves)
    monkeypatch.setattr(served_scores, "_MOST_RESCORED_PHOTOS", 25)
    monkeypatch.setattr(served_scores, "_FEWEST_RESCORED_CASES", 10)
    run = noisy_run(frame, tmp_path / "run")
    held_out = load_held_out(run.targets[0], "")[0]
    assert (len(held_out.bags), held_out.is_evidence.sum()) == (40, 25)
    assert np.array_equal(load_float32_moves(run.targets[0]).any(axis=1), held_out.is_evidence)


def test_a_run_that_began_in_int8_does_not_claim_the_gpu(frame, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(train, "train_target", lambda *_: None)
    mil.records(frame, tmp_path / "records")
    options = mil.TrainOptions(backbone="small_cnn", fine_tune=False)
    mil.train(tmp_path / "records", tmp_path / "run", options)
    (tmp_path / "run" / "checkpoint.safetensors").touch()  # Without progress, it starts afresh.
    gpu = SimpleNamespace(name="/physical_device:GPU:0")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: [gpu])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: {})
    monkeypatch.setattr(precision_choice, "visible_gpus", lambda: [gpu])
    for run, told in (("run", "its backbone stays on the CPU"), ("new", "Computing on the GPU")):
        caplog.clear()
        with caplog.at_level("INFO"):
            mil.train(tmp_path / "records", tmp_path / run, options)
        assert told in caplog.text and caplog.text.count("Computing on") == 1


def test_int8_features_come_from_the_backbones_own_weights(monkeypatch):
    monkeypatch.setattr(quantised, "_INT8_BACKBONES", {"small_cnn"})
    fresh = load_backbone("small_cnn", 16)
    weights = [
        {name: -array if array.ndim > 1 else array for name, array in block.items()}
        for block in fresh.weights.blocks
    ]
    config = NestedConfig(
        slots=[1], epochs=1, seed=0, batch_size=1, learning_rate=1, backbone="small_cnn"
    )
    Image.fromarray(np.uint8(noise_pixels(1, 16)[0])).save(file := io.BytesIO(), "png")
    photos = PhotoBatch([file.getvalue()], np.zeros((1, 0, 4), np.float32))
    rough, exact = (
        WholePhotoEncoder.planned(
            replace(config, may_quantise=may_quantise), replace(fresh, weights=HeldWeights(weights))
        )
        .embedder()
        .embed(photos)
        for may_quantise in (True, False)
    )
    assert 0 < np.linalg.norm(rough - exact) < 0.05 * np.linalg.norm(exact)


def setup_config(frame, folder, **flags):
    mil.records(frame, folder)
    usual = {"backbone": "small_cnn", "fine_tune": False, "recipe": "quick"}
    return target_setup.resolve(
        Records(str(folder)), mil.TrainOptions(**usual | flags), None
    ).config


@pytest.mark.parametrize(
    ("cases", "in_keras", "speedup", "flags", "expected"),
    [
        (40, "bfloat16", 3, {}, "int8"),
        (40, "bfloat16", 1.4, {}, "bfloat16"),
        (40, "float32", 1.4, {}, "int8"),
        (40, "float32", 1.1, {}, "float32"),
        (39, "bfloat16", 3, {}, "float32"),
        (39, "bfloat16", 3, {"recipe": "auto"}, "bfloat16"),
        (39, "bfloat16", 3, {"fine_tune": True}, "bfloat16"),
        (39, "bfloat16", 1, {"precision": "int8"}, "int8"),
        (40, "bfloat16", 3, {"precision": "float32"}, "float32"),
        (40, "bfloat16", 3, {"fine_tune": True}, "bfloat16"),
        (40, "float32", 3, {"backbone": "resnet50", "image_size": 64}, "float32"),
    ],
)
def test_the_quickest_precision_is_chosen_unless_one_is_given(
    frame, tmp_path, monkeypatch, cases, in_keras, speedup, flags, expected
):
    monkeypatch.setattr(target_setup, "best_precision", lambda: in_keras)
    monkeypatch.setattr(precision_choice, "int8_speedup", lambda: speedup)
    config = setup_config(frame[:cases], tmp_path / "records", **flags)
    assert quantised.training_precision(config) == expected


def test_int8_is_refused_for_fine_tuning(frame, tmp_path):
    with pytest.raises(mil.InputError, match="this model fine-tunes its backbone"):
        setup_config(frame, tmp_path / "records", precision="int8", fine_tune=True)


def test_int8_is_timed_once_on_a_machine_unless_its_note_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path))
    timed = machine.int8_speedup()
    monkeypatch.setattr("nested_mil_tf.litert.speed.product_speedup", lambda: 1.0)
    assert machine.int8_speedup() == timed != 1
    (note,) = tmp_path.rglob("*.json")
    note.write_text("{")
    assert machine.int8_speedup() == 1
