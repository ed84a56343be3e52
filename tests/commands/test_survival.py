"""Training and writing survive signals, crashes, kills and full disks; and the feature cache."""

import os
import shutil
import signal
import time

import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf.encoders.photo_encoder import PhotoEncoder
from nested_mil_tf.train_loop.steps import Steps
from tests.commands import samples
from tests.commands.samples import interrupt_at, probabilities, weights

PAPER = {"recipe": "paper", "backbone": "small_cnn", "image_size": 16, "epochs": 4}


@pytest.mark.parametrize(
    ("number", "stop"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
@pytest.mark.slow
def test_a_signal_checkpoints_mid_epoch_and_no_step_is_repeated(
    nested, tmp_path, monkeypatch, number, stop
):
    taken = interrupt_at(monkeypatch, {7}, lambda: os.kill(os.getpid(), number))
    with pytest.raises(stop):
        mil.train(nested.records, tmp_path / "run", nested.options)
    mil.train(nested.records, tmp_path / "run", nested.options)
    np.testing.assert_array_equal(weights(tmp_path / "run"), weights(nested.run))
    steps = len(taken)
    mil.train(nested.records, tmp_path / "run", nested.options)
    assert len(taken) == steps
    mil.train(nested.records, tmp_path / "unbroken", nested.options)
    assert len(taken) == 2 * steps


@pytest.mark.slow
def test_a_crash_in_any_miml_phase_resumes_to_the_same_model(miml, tmp_path, monkeypatch):
    changes = {"epochs": 2, "privileged_method": "slack", "slack_lambda": 0.1}
    options = mil.TrainOptions(
        **miml.options.given() | changes | {"loss": "ranking", "dropout": 0.3}
    )
    mil.train(miml.records, tmp_path / "whole", options)
    interrupt_at(monkeypatch, {6, 13, 20}, lambda: 1 / 0)
    for _ in range(3):
        with pytest.raises(ZeroDivisionError):
            mil.train(miml.records, tmp_path / "broken", options)
    mil.train(miml.records, tmp_path / "broken", options)
    np.testing.assert_array_equal(weights(tmp_path / "broken"), weights(tmp_path / "whole"))


def test_a_nan_loss_names_the_phase_and_the_last_good_checkpoint(nested, tmp_path, monkeypatch):
    run = Steps.run

    def poisoned(self, batch, *rest):
        started = (tmp_path / "run" / "trials" / "1-fold1" / "checkpoint.safetensors").exists()
        return run(
            self, batch._replace(instances=batch.instances * (np.nan if started else 1)), *rest
        )

    monkeypatch.setattr(Steps, "run", poisoned)
    with pytest.raises(mil.InputError, match=r"phase 'head', epoch 2.*1/checkpoint\.safetensors"):
        mil.train(nested.records, tmp_path / "run", nested.options)


def test_a_damaged_shard_is_named(nested, tmp_path):
    records = shutil.copytree(nested.records, tmp_path / "records")
    shard = records / "train-00000.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-500])
    with pytest.raises(mil.InputError, match=r"train-00000\.tfrecord is missing or damaged"):
        mil.train(records, tmp_path / "run", mil.TrainOptions(**PAPER))


@pytest.mark.slow
def test_a_full_disk_destroys_nothing_and_leaves_nothing_half_made(nested, tmp_path, monkeypatch):
    shutil.copytree(nested.records, tmp_path / "records")
    shutil.copytree(nested.export, tmp_path / "export")
    shutil.copy(nested.predictions, tmp_path / "p.csv")

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = contents()
    monkeypatch.setattr(os, "fsync", full)
    for command in (
        lambda: mil.records(nested.source, tmp_path / "records"),
        lambda: mil.export(nested.run, tmp_path / "export"),
        lambda: mil.predict(nested.source, tmp_path / "p.csv", run=nested.run),
    ):
        with pytest.raises(OSError, match=r"No space left.*Check the free space"):
            command()
    assert contents() == before


@pytest.mark.slow
def test_the_cache_follows_content_weights_and_preprocessing_only(nested, tmp_path, monkeypatch):
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path / "cache"))
    compute_features = PhotoEncoder.compute_features
    calls = []

    def counted(*arguments):
        calls.append(None)
        return compute_features(*arguments)

    monkeypatch.setattr(PhotoEncoder, "compute_features", counted)
    rows = samples.rows_with_full_paths(nested.source)
    renamed = [row | {"bag_id": f"x{row['bag_id']}"} for row in rows]
    mil.records(samples.write_rows(tmp_path / "renamed.csv", renamed), tmp_path / "renamed")

    def computes(name, records=nested.records, **changes):
        """Whether training ran the backbone, and did not find all its features in the cache."""
        calls.clear()
        mil.train(
            records,
            tmp_path / name,
            mil.TrainOptions(**nested.options.given() | {"epochs": 1} | changes),
        )
        return bool(calls)

    assert computes("cold")
    assert not computes("other settings", tmp_path / "renamed", pooling="max", batch_size=5)
    assert computes("other size", image_size=20)
    assert computes("other random weights", seed=1)


@pytest.mark.slow
def test_the_cache_keeps_to_its_cap_and_training_does_not_mind(miml, tmp_path, monkeypatch):
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NESTED_MIL_CACHE_GB", "0.0005")
    mil.train(miml.records, tmp_path / "run", miml.options)
    np.testing.assert_array_equal(weights(tmp_path / "run"), weights(miml.run))
    stored = sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file())
    assert stored < 0.001 * 2**30


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        {**PAPER, "fill": "optimization", "slots": (3,)},
        {**samples.FROZEN, "time_budget": 1.5, "folds": 2, "epochs": 10},
    ],
    ids=["paper", "auto with folds"],
)
def test_killed_again_and_again_it_ends_with_the_unbroken_model(nested, tmp_path, flags):
    def checkpoints(run):
        return [path.stat().st_mtime_ns for path in sorted(run.glob("trials/**/checkpoint.*"))]

    whole, broken = tmp_path / "whole", tmp_path / "broken"
    began = time.monotonic()
    mil.train(nested.records, whole, mil.TrainOptions(**flags))
    duration = time.monotonic() - began
    if (whole / "plan.json").exists():
        flags = {**flags, "plan": str(whole / "plan.json")}
    # The first kill comes right on a checkpoint, and the second between two.
    for share in (0.0, 0.15):
        before = checkpoints(broken)
        process = samples.start("train", records=nested.records, run=broken, **flags)
        while checkpoints(broken) == before and process.poll() is None:
            time.sleep(0.02)
        time.sleep(share * duration)
        process.kill()
        process.communicate()
        assert not (broken / "training.json").exists()
    mil.train(nested.records, broken, mil.TrainOptions(**flags))
    for run in (whole, broken):
        mil.predict(nested.source, run / "p.csv", run=run)
    np.testing.assert_allclose(
        probabilities(broken / "p.csv"), probabilities(whole / "p.csv"), atol=1e-4
    )
