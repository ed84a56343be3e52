"""`check_devices`: the same short work on the devices and on the CPU, and how far they differ."""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.catalogue import SMALL_CNN, load_backbone, spec_for
from nested_mil_tf.config import Precision
from nested_mil_tf.encoders.whole_photos import WholePhotoEncoder
from nested_mil_tf.exports.saved_model import LoadedSavedModel, export_saved_model
from nested_mil_tf.inference.cases import read_stored_case
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.outputs import estimates_in
from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.layers.devices import existing_devices
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.solver import NeutralSolver
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.train_loop.placement import Placement
from nested_mil_tf.train_loop.replicas import Replicas
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.training.train import train_run
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.bag import SPLITS
from tf_records.errors import InputError
from tf_records.pipeline.batch_plans import CENTRE, row_plan
from tf_records.pipeline.loaded import HOST
from tf_records.records import Records
from tf_records.rendering.demo_objects import CASES_FILE, write_demo_manifest
from tf_records.sources import SourceOptions, read_source
from tf_records.writing.writer import write_records

# The largest difference that passes. Devices add in other orders, and training magnifies that.
_TOLERANCE = 0.02
# bfloat16 has 7 bits of fraction. On a CPU, that moves ResNet-18's features by 2%.
_BACKBONE_TOLERANCES: dict[Precision, float] = {"float32": _TOLERANCE, "bfloat16": 0.05}

_PRETRAINED_BACKBONE = "resnet18"
_BAG_COUNT = 24
_IMAGE_SIZE = 32
_PHOTOS_TO_SOLVE_FOR = 8
_SOLVER_STEPS = 10
_PHOTOS_TO_EMBED = 16
_CASES_TO_ANSWER = 8

_log = logging.getLogger(__name__)


class Difference(NamedTuple):
    """The outcome of one check."""

    error: float
    """|devices' result - CPU's result| / |CPU's result|."""
    tolerance: float

    @property
    def passes(self) -> bool:
        return self.error <= self.tolerance


class DeviceReport(NamedTuple):
    """How far the devices' results are from the CPU's."""

    devices: list[str]
    differences: dict[str, Difference]
    """By each check's name."""


class _Trained(NamedTuple):
    """A network after one epoch, and its scores [bags, classes] for the cases that it saw."""

    network: NestedNetwork
    scores: np.ndarray


def device_differences(asked: Sequence[str] | None) -> DeviceReport:
    """Works on made-up cases, on the `asked` devices or else on all, and on the CPU."""
    devices = existing_devices(asked)
    with tempfile.TemporaryDirectory() as folder:
        records = _write_demo_records(folder)
        differences = _paper_differences(records, asked, folder)
        backbone = _available_backbone()
        differences |= _backbone_differences(records, devices, backbone)
        differences |= _answer_differences(records, devices, backbone, folder)
    return DeviceReport(devices, differences)


def _paper_differences(
    records: Records, asked: Sequence[str] | None, folder: str
) -> dict[str, Difference]:
    """Compares training by gradient steps, in both placements, and the solver."""
    with tf.device(HOST):
        on_cpu = _train(records, Placement([HOST]), os.path.join(folder, "cpu"))
    towers = Placement(existing_devices(asked))
    by_towers = _train(records, towers, os.path.join(folder, "towers"))
    by_replicas = _train(records, Replicas(asked), os.path.join(folder, "replicas"))
    photos = _first_photos(records)
    placed_residuals = _solver_residuals(by_towers.network, photos)
    cpu_residuals = _solver_residuals(on_cpu.network, photos)
    return {
        "Training with --placement=towers": _difference(by_towers.scores, on_cpu.scores),
        "Training with --placement=replicas": _difference(by_replicas.scores, on_cpu.scores),
        "The neutral instances' solver": _difference(placed_residuals, cpu_residuals),
    }


def _available_backbone() -> str:
    """Returns the pretrained backbone's name, or one that needs no download if it can't be had."""
    try:
        load_backbone(_PRETRAINED_BACKBONE, spec_for(_PRETRAINED_BACKBONE).photo_size)
    except InputError as error:
        _log.warning("No pretrained backbone is checked. %s", error)
        return SMALL_CNN
    return _PRETRAINED_BACKBONE


def _backbone_differences(records: Records, devices: list[str], name: str) -> dict[str, Difference]:
    """Compares the worst device's features, in each precision, with the CPU's in float32."""
    backbone = load_backbone(name, spec_for(name).photo_size)
    rows = np.arange(_PHOTOS_TO_EMBED)

    def features(device: str, precision: Precision) -> np.ndarray:
        config = replace(_tiny_config(records), backbone=name, fine_tune=False, precision=precision)
        encoder = WholePhotoEncoder.planned(config, backbone)
        batches = encoder.compute_features(records, rows, CENTRE, [device], show_progress=False)
        return np.concatenate([batch.features for batch in batches])

    expected = features(HOST, "float32")
    differences = {}
    for precision, tolerance in _BACKBONE_TOLERANCES.items():
        found = np.array([features(device, precision) for device in devices])
        worst = found[np.linalg.norm(found - expected, axis=(1, 2)).argmax()]
        differences[f"The backbone {name} in {precision}"] = _difference(worst, expected, tolerance)
    return differences


def _answer_differences(
    records: Records, devices: list[str], backbone: str, folder: str
) -> dict[str, Difference]:
    """Trains by `quick`, and compares the run's and its export's answers with those on the CPU."""
    run = RunFolder(os.path.join(folder, "run"))
    with _without_messages():
        train_run(records, run, TrainOptions(recipe="quick", backbone=backbone, fine_tune=False))
    model = load_model(run)
    export = export_saved_model(model, os.path.join(folder, "export"))
    cases = [read_stored_case(records, bag, model.card) for bag in range(_CASES_TO_ANSWER)]

    def estimates(served: Served) -> np.ndarray:
        (target,) = model.card.targets
        answers = served.answer(cases, Detail.ANSWER)
        return np.array([estimates_in(answer, target) for answer in answers])

    with tf.device(HOST):
        expected = estimates(LoadedSavedModel(export))
    with tf.device(devices[0]):
        exported = estimates(LoadedSavedModel(export))
    return {
        "Predicting with a run": _difference(estimates(run_predictor(model)), expected),
        "Predicting with an export": _difference(exported, expected),
    }


@contextmanager
def _without_messages() -> Iterator[None]:
    """Hides what training says of the made-up cases, such as that they are too few."""
    logger = logging.getLogger("nested_mil_tf")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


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


def _difference(
    found: np.ndarray, expected: np.ndarray, tolerance: float = _TOLERANCE
) -> Difference:
    return Difference(float(np.linalg.norm(found - expected) / np.linalg.norm(expected)), tolerance)
