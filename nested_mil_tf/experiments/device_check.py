"""`check_devices`: the same short training and the same solve, on the devices and on the CPU."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.catalogue import SMALL_CNN
from nested_mil_tf.layers.devices import existing_devices
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.solver import NeutralSolver
from nested_mil_tf.train_loop.placement import Placement
from nested_mil_tf.train_loop.replicas import Replicas
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.bag import SPLITS
from tf_records.pipeline.batch_plans import row_plan
from tf_records.pipeline.loaded import HOST
from tf_records.records import Records
from tf_records.rendering.demo_objects import CASES_FILE, write_demo_manifest
from tf_records.sources import SourceOptions, read_source
from tf_records.writing.writer import write_records

TOLERANCE = 0.02
"""The largest difference that passes. Recent GPUs multiply float32 with 10 bits of fraction, and
training magnifies that."""

_BAG_COUNT = 24
_IMAGE_SIZE = 32
_PHOTOS_TO_SOLVE_FOR = 8
_SOLVER_STEPS = 10


class DeviceReport(NamedTuple):
    """How far the devices' results are from the CPU's."""

    devices: list[str]
    differences: dict[str, float]
    """By a check's name, the relative error: |devices' result - CPU's result| / |CPU's result|."""


class _Trained(NamedTuple):
    """A network after one epoch, and its scores [bags, classes] for the cases that it saw."""

    network: NestedNetwork
    scores: np.ndarray


def device_differences(asked: Sequence[str] | None) -> DeviceReport:
    """Trains and solves on made-up cases, on the `asked` devices or else on all, and on the CPU."""
    devices = existing_devices(asked)
    with tempfile.TemporaryDirectory() as folder:
        records = _write_demo_records(folder)
        with tf.device(HOST):
            on_cpu = _train(records, Placement([HOST]), os.path.join(folder, "cpu"))
        by_towers = _train(records, Placement(devices), os.path.join(folder, "towers"))
        by_replicas = _train(records, Replicas(asked), os.path.join(folder, "replicas"))
        photos = _first_photos(records)
        placed_residuals = _solver_residuals(by_towers.network, photos)
        cpu_residuals = _solver_residuals(on_cpu.network, photos)
    differences = {
        "Training with --placement=towers": _relative_error(by_towers.scores, on_cpu.scores),
        "Training with --placement=replicas": _relative_error(by_replicas.scores, on_cpu.scores),
        "The neutral instances' solver": _relative_error(placed_residuals, cpu_residuals),
    }
    return DeviceReport(devices, differences)


def _write_demo_records(folder: str) -> Records:
    """Renders a few of the demo's objects into the folder, and returns their records."""
    manifest = write_demo_manifest(os.path.join(folder, "data"), _BAG_COUNT)
    options = SourceOptions(cases=os.path.join(folder, "data", CASES_FILE))
    source = read_source(manifest, options)
    return write_records(source, os.path.join(folder, "records"), 2 * _IMAGE_SIZE, max_rejected=0)


def _tiny_config(records: Records) -> NestedConfig:
    """Returns a config that trains a small tower for each view, for one epoch."""
    return NestedConfig(
        seed=0,
        backbone=SMALL_CNN,
        image_size=_IMAGE_SIZE,
        fine_tune=True,
        towers="separate",
        slots=[2] * len(records.schema.sub_bags),
        epochs=1,
        batch_size=8,
        learning_rate=1e-3,
    )


def _train(records: Records, placement: Placement, folder: str) -> _Trained:
    """Trains the tiny config on every case with this placement, in a folder of its own."""
    bags = records.labelled(*SPLITS)
    runner = TrialRunner(Workspace(records, bags, placement), folder)
    result = runner.run("check", _tiny_config(records), (bags, bags))
    network, _ = runner.opened(result)
    assert isinstance(network, NestedNetwork)
    return _Trained(network, result.out_of_fold.scores)


def _first_photos(records: Records) -> np.ndarray:
    """Returns [photos, size, size, 3]: the records' first photos, as the towers take them."""
    workspace = Workspace(records, records.labelled(*SPLITS))
    # A frozen encoder leaves no margin for crops, so each photo is seen whole.
    encoder = workspace.encoder(replace(_tiny_config(records), fine_tune=False))
    rows = np.arange(_PHOTOS_TO_SOLVE_FOR)
    (batch,) = encoder.raw(records, rows)([row_plan(rows)])
    return batch.instances.numpy()


def _solver_residuals(network: NestedNetwork, photos: np.ndarray) -> np.ndarray:
    """Returns [towers, steps + 1, pairs]: the residuals of some solves for neutral instances.

    Each photo of the first half is paired with one of the second. The solver starts from the
    first, and moves its pixels until they embed as the mean of the pair's embeddings.
    """
    starts, partners = np.split(photos, 2)
    curves = []
    for tower in network.towers:
        solver = NeutralSolver(tower.run_blocks, _IMAGE_SIZE, network.width, tower.device)
        means = (solver.embed(starts).numpy() + solver.embed(partners).numpy()) / 2
        # With no residual low enough to stop at, every solve takes every step.
        good_enough = np.zeros(len(starts), np.float32)
        curves.append(solver.solve(starts, means, good_enough, _SOLVER_STEPS).residuals)
    return np.array(curves)


def _relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
