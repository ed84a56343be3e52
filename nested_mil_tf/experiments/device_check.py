"""`check_devices`: the same short training and the same solve, on the devices and on the CPU."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.catalogue import SMALL_CNN
from nested_mil_tf.layers.devices import existing_devices
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.solver import NeutralSolver
from nested_mil_tf.train_loop.placement import Placement, Replicas
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.pipeline.batch_plans import row_plan
from tf_records.pipeline.plan_stage import HOST
from tf_records.records import Records
from tf_records.rendering.demo_objects import CASES_FILE, write_demo_manifest
from tf_records.sources import SourceOptions, read_source
from tf_records.writing.writer import write_records

# Recent GPUs multiply float32 with 10 bits of fraction, and training magnifies that.
TOLERANCE = 0.02
_BAGS, _SIDE, _SOLVER_STEPS = 24, 32, 10


def device_differences(asked: Sequence[str] | None) -> tuple[list[str], dict[str, float]]:
    """The devices, and each check's difference as a share of the CPU's result."""
    devices = existing_devices(asked)
    with tempfile.TemporaryDirectory() as folder:
        records = _demo_records(folder)
        bags = records.labelled("train", "validation", "test")
        config = NestedConfig(
            seed=0,
            backbone=SMALL_CNN,
            image_size=_SIDE,
            fine_tune=True,
            towers="separate",
            slots=[2] * len(records.description.sub_bags),
            epochs=1,
            batch_size=8,
            learning_rate=1e-3,
        )

        def trained(name: str, placement: Placement) -> tuple[np.ndarray, NestedNetwork]:
            runner = TrialRunner(Workspace(records, bags, placement), os.path.join(folder, name))
            result = runner.run(name, config, (bags, bags))
            network, _ = runner.opened(result)
            assert isinstance(network, NestedNetwork)
            return result.scores, network

        with tf.device(HOST):
            on_cpu, reference = trained("cpu", Placement([HOST]))
        by_towers, placed = trained("towers", Placement(devices))
        by_replicas, _ = trained("replicas", Replicas(asked))
        whole = Workspace(records, bags).encoder(replace(config, fine_tune=False))
        (photos,) = whole.raw(records, np.arange(8))([row_plan(np.arange(8))])
        residuals = [_residuals(own, photos.instances.numpy()) for own in (placed, reference)]
    return devices, {
        "Training with --placement=towers": _difference(by_towers, on_cpu),
        "Training with --placement=replicas": _difference(by_replicas, on_cpu),
        "The neutral instances' solver": _difference(*residuals),
    }


def _demo_records(folder: str) -> Records:
    manifest = write_demo_manifest(os.path.join(folder, "data"), _BAGS)
    options = SourceOptions(cases=os.path.join(folder, "data", CASES_FILE))
    source = read_source(manifest, options, need_labels=True)
    return write_records(source, os.path.join(folder, "records"), 2 * _SIDE, 0)


def _residuals(network: NestedNetwork, photos: np.ndarray) -> np.ndarray:
    """Of each tower's solves for the means of pairs of photos, step by step."""
    curves, (starts, others) = [], np.split(photos, 2)
    for tower in network.towers:
        solver = NeutralSolver(tower.advance, _SIDE, network.width, tower.device)
        means = (solver.embed(starts).numpy() + solver.embed(others).numpy()) / 2
        curves.append(
            solver.solve(starts, means, np.zeros(len(starts), np.float32), _SOLVER_STEPS).residuals
        )
    return np.array(curves)


def _difference(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
