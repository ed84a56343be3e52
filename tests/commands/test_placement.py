"""Training on several devices and workers gives the weights that one device gives."""

import json
import multiprocessing
import socket
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf.api.commands import check_devices
from nested_mil_tf.encoders.embedders import PhotoEmbedder
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.layers.threads import run_concurrently
from nested_mil_tf.methods.nested.layers import Tower
from nested_mil_tf.train_loop.placement import Placement
from tests.commands import placement_probe, samples
from tests.commands.samples import weights
from tf_records.pipeline.batch_plans import row_plan
from tf_records.pipeline.loaded import HOST

PAPER = {"recipe": "paper", "backbone": "small_cnn", "image_size": 16, "epochs": 2}
# Every replica would draw the same dropout mask for other bags, and bfloat16 rounds by batch.
EXACT = {"dropout": 0.0, "precision": "float32"}


@pytest.mark.parametrize(
    ("count", "towers", "head"),
    [(4, "012", "3"), (6, "012", "5"), (3, "012", "2"), (2, "010", "1"), (1, "000", "0")],
)
def test_fewer_devices_than_towers_are_shared(count, towers, head):
    devices = Devices([str(number) for number in range(count)])
    assert ("".join(devices.tower(view, 3) for view in range(3)), devices.head) == (towers, head)


@pytest.fixture(scope="module")
def three_views(nested, tmp_path_factory):
    folder = tmp_path_factory.mktemp("three_views")
    rows = samples.rows_with_full_paths(nested.source)
    rows += [
        row | {"sub_bag": "top"}
        for row in rows
        if row["sub_bag"] == "front" and row["bag_id"] != "002"
    ]
    mil.records(samples.write_rows(folder / "manifest.csv", rows), folder / "records")
    return folder / "records"


@pytest.fixture(scope="module")
def on_four_devices():
    """Yields a function that calls any other in a process that has four logical devices.

    The tests share the process, so they also show that one program can train on replicas twice.
    """
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, initializer=placement_probe.split_the_cpu) as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result()


@pytest.mark.slow
@pytest.mark.parametrize("placement", ["towers", "replicas"])
def test_all_devices_compute_a_frozen_backbones_features_at_once(
    on_four_devices, three_views, tmp_path, placement
):
    options = samples.FROZEN | EXACT | {"recipe": "quick", "epochs": 2}
    places = on_four_devices(
        placement_probe.train, three_views, tmp_path / "four", options | {"placement": placement}
    )
    assert places["features"] == ["1", "2", "3", "4"]
    mil.train(three_views, tmp_path / "one", mil.TrainOptions(**options))
    np.testing.assert_allclose(weights(tmp_path / "four"), weights(tmp_path / "one"), atol=2e-4)


@pytest.mark.slow
def test_the_check_passes_on_sound_devices(on_four_devices):
    assert on_four_devices(check_devices, placement_probe.DEVICES)


@pytest.mark.slow
def test_the_check_fails_on_a_device_that_computes_wrongly(monkeypatch, caplog):
    run_blocks, embed = Tower.run_blocks, PhotoEmbedder.embed

    def embed_wrongly(self, photos):
        is_reference = getattr(self._runtime, "_device", None) == "/cpu:0"
        return embed(self, photos) if is_reference else np.roll(embed(self, photos), 1, axis=0)

    def wrongly(self, *arguments):
        return run_blocks(self, *arguments) + (0.05 if self.device == HOST else 0)

    # The reference runs on the same device, under another spelling.
    monkeypatch.setattr("nested_mil_tf.experiments.device_check.HOST", "/cpu:0")
    monkeypatch.setattr(Tower, "run_blocks", wrongly)
    monkeypatch.setattr(PhotoEmbedder, "embed", embed_wrongly)
    monkeypatch.setattr("nested_mil_tf.experiments.device_check._PRETRAINED_BACKBONE", "small_cnn")
    with caplog.at_level("INFO"):
        assert not check_devices(["CPU:0"])
    for check in ("solver", "float32", "bfloat16", "a run"):
        assert f"{check} DIFFERS" in caplog.text


def test_placed_towers_see_few_batch_sizes():
    counts = np.arange(100, dtype=np.int32)
    padded = Placement(["CPU:0"]).devices.padded_count(counts).numpy()
    assert (padded >= counts).all() and len(set(padded)) == 7
    assert Placement().devices.padded_count(counts).numpy().tolist() == [1, *counts[1:]]


def test_workers_compute_a_share_of_the_features_each_and_all_get_them_all():
    rows, asked, given = np.arange(3, 14), [], [None, None]
    meeting = threading.Barrier(2)

    def work(worker):
        def compute(share, crop):
            asked.extend(share)
            yield share, np.float32(share[:, None] * [1, -1])

        def summed(values):
            given[worker] = values
            meeting.wait(timeout=60)
            return sum(given)

        return (
            EncodingWorkers((None,), worker, 2, summed).store(rows, compute).fetch(row_plan(rows))
        )

    for features in run_concurrently([partial(work, 0), partial(work, 1)]):
        np.testing.assert_array_equal(features, rows[:, None] * [1, -1])
    assert sorted(asked) == list(rows)


@pytest.mark.slow
def test_towers_live_run_and_learn_on_their_own_devices_with_one_devices_weights(
    on_four_devices, three_views, tmp_path
):
    options = PAPER | EXACT | {"fill": "optimization", "whole_rounds": False, "slots": [2]}
    places = on_four_devices(
        placement_probe.train, three_views, tmp_path / "four", options | {"placement": "towers"}
    )
    towers = ["1", "2", "3"]
    assert places["phase 1: variables"] == [(2, "4"), *((4, tower) for tower in towers)]
    for phase in ("pretraining", "phase 1"):
        for op in ("Conv2D", "Conv2DBackpropFilter", "Conv2DBackpropInput"):
            assert places[f"{phase}: {op}"] == towers, (phase, op)
    assert places["phase 1: DivNoNan"] == places["solver"] == towers
    assert places["phase 1: head"] == ["4"]
    assert places["waits_for_another_tower"] == [False]
    assert places["all_pixels_read_on"] == ["0"]
    assert places["update_beside_variable"] == [True]
    mil.train(three_views, tmp_path / "one", mil.TrainOptions(**options))
    np.testing.assert_allclose(weights(tmp_path / "four"), weights(tmp_path / "one"), atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nested", "miml"])
def test_replicas_give_one_devices_weights_even_when_some_have_no_bags(
    on_four_devices, three_views, miml, tmp_path, kind
):
    if kind == "nested":
        records = three_views
        options = {"recipe": "quick", "backbone": "small_cnn", "image_size": 16}
    else:
        records = miml.records
        options = miml.options.given() | {"privileged_method": "slack", "slack_lambda": 0.1}
    options |= EXACT | {"epochs": 2, "batch_size": 7}
    on_four_devices(
        placement_probe.train, records, tmp_path / "four", options | {"placement": "replicas"}
    )
    mil.train(records, tmp_path / "one", mil.TrainOptions(**options))
    np.testing.assert_allclose(weights(tmp_path / "four"), weights(tmp_path / "one"), atol=2e-4)


def start_two_workers(**flags):
    with socket.create_server(("localhost", 0)) as a, socket.create_server(("localhost", 0)) as b:
        cluster = {"worker": [f"localhost:{server.getsockname()[1]}" for server in (a, b)]}
    workers = []
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        workers.append(samples.start("train", {"TF_CONFIG": config}, placement="replicas", **flags))
    return workers


@pytest.mark.slow
def test_two_workers_give_one_workers_weights_after_one_is_killed(three_views, tmp_path):
    options = samples.FROZEN | {"recipe": "quick", "epochs": 30, "batch_size": 7}
    flags = {"records": three_views, "run": tmp_path / "two", **options}
    chief, other = start_two_workers(**flags)
    try:
        while not (tmp_path / "two" / "trials" / "1-fold1" / "checkpoint.safetensors").exists():
            assert chief.poll() is None, chief.communicate()
            time.sleep(0.02)
        other.kill()
        _, errors = chief.communicate(timeout=200)
    finally:
        chief.kill()
        other.kill()
    assert "Another worker stopped" in errors
    assert not (tmp_path / "two" / "training.json").exists()

    for worker in start_two_workers(**flags):
        samples.finish(worker)
    mil.train(three_views, tmp_path / "one", mil.TrainOptions(**options))
    np.testing.assert_allclose(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=2e-4)
