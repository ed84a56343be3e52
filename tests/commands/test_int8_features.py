"""Training on a backbone's int8 features, where that saves time."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import nested_mil_tf as mil
from nested_mil_tf.features import quantised
from nested_mil_tf.features.backbones.catalogue import load_backbone
from nested_mil_tf.features.whole_photos import WholePhotoEncoder
from nested_mil_tf.methods.nested.design import NestedDesign
from nested_mil_tf.model.model_files import load_model
from nested_mil_tf.model.predictor import Predictor
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.search import defaults
from nested_mil_tf.training.workspace import Workspace
from tests.commands import samples
from tf_records.layouts import row_layout
from tf_records.records import Records


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.setattr(quantised, "_MEASURED", {"small_cnn"})
    monkeypatch.setattr(defaults, "has_quick_int8", lambda: True)
    monkeypatch.setattr(defaults, "_PHOTOS_FOR_INT8", {"float32": 40, "bfloat16": 40})
    pixels = np.random.default_rng(0).integers(0, 120, (40, 16, 16, 3), np.uint8)
    for number, own in enumerate(pixels):
        own[..., number % 2] += 110
        Image.fromarray(own).save(tmp_path / f"{number}.png")
    rows = [(n, str(tmp_path / f"{n}.png"), ("red", "green")[n % 2]) for n in range(40)]
    return pd.DataFrame(rows, columns=["bag_id", "path", "label"])


def test_a_model_learns_from_int8_features_and_answers_in_float32(frame, tmp_path):
    settings = {name: own for name, own in samples.FROZEN.items() if name != "precision"}
    model = mil.fit(frame, tmp_path / "run", mil.SourceOptions(), mil.TrainOptions(**settings))
    assert model.predict(frame)["label"].tolist() == frame["label"].tolist()

    run = RunFolder(str(tmp_path / "run"))
    workspace = Workspace(run.records(), np.arange(40))
    (served,) = Predictor(load_model(run)).encoders.values()
    trained = workspace.encoder(load_model(run).members[0].blueprint.design)
    rough, exact = (
        next(workspace.instances(own)([row_layout(np.arange(40))])).instances
        for own in (trained, served)
    )
    assert "int8" in trained.key
    assert "float32" in served.key
    assert 0 < np.linalg.norm(rough - exact) < 0.05 * np.linalg.norm(exact)


def test_int8_features_come_from_the_backbones_own_weights(monkeypatch):
    monkeypatch.setattr(quantised, "_MEASURED", {"small_cnn"})
    fresh = load_backbone("small_cnn", 16)
    weights = [
        {name: -array if array.ndim > 1 else array for name, array in own.items()}
        for own in fresh.block_weights
    ]
    design = NestedDesign(
        slots=[1], epochs=1, seed=0, batch_size=1, learning_rate=1, backbone="small_cnn"
    )
    pixels = tf.random.stateless_uniform([2, 16, 16, 3], [0, 0], maxval=255)
    rough, exact = (
        WholePhotoEncoder.planned(
            replace(design, may_quantise=own), replace(fresh, block_weights=weights)
        ).compiled(None)(pixels, None)
        for own in (True, False)
    )
    assert 0 < np.linalg.norm(rough - exact) < 0.05 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("cases", "flags", "expected"),
    [
        (40, {}, True),
        (39, {}, False),
        (40, {"precision": "float32"}, False),
        (40, {"fine_tune": True}, False),
        (40, {"backbone": "resnet50", "image_size": 64}, False),
    ],
)
def test_int8_is_for_many_photos_and_a_frozen_measured_backbone(
    frame, tmp_path, cases, flags, expected
):
    mil.records(frame[:cases], tmp_path / "records")
    options = mil.TrainOptions(**{"backbone": "small_cnn", "fine_tune": False} | flags)
    assignment = defaults.assignment_for(Records(str(tmp_path / "records")), options)
    assert quantised.in_int8(defaults.starting_design(assignment, "float32")) == expected
