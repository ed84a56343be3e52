"""Keras, LiteRT and the cache give the features that a SavedModel's graph does."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import nested_mil_tf as mil
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.encoders.litert_files import write_litert_files
from tests.commands.samples import claims
from tests.nested_mil_tf.builders import small_cnn, tiny_config
from tf_records.records import Records

FROZEN = {"backbone": "small_cnn", "image_size": 16, "fine_tune": False}
CONFIGS = {
    "whole photos": tiny_config(**FROZEN),
    "fine-tuned": tiny_config(**FROZEN | {"fine_tune": True}),
    "windows": tiny_config("miml", **FROZEN, regions="windows"),
    "proposals": tiny_config("miml", **FROZEN, regions="proposals"),
    "squares": tiny_config(**FROZEN, region_side=64),
}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("claims")
    mil.records(claims(folder, bags=6), folder / "records")
    return Records(str(folder / "records"))


@pytest.fixture(scope="module")
def bags(records):
    return list(records.read_all(np.arange(len(records.entries))))


def features_in_graph(photos, encoder, bags):
    arrays = photos.arrays(bags)
    request = {"photos": tf.constant(arrays["photos"][None])}
    (instances,), _ = photos.read(request, tf.where(photos.given(request)), [encoder])
    return encoder(instances, {"regions": tf.constant(arrays["proposals"])}).numpy()


@pytest.mark.parametrize("name", CONFIGS)
def test_keras_and_litert_give_the_graphs_features(name, records, bags, tmp_path):
    photos = input_for(records.schema)
    encoder = photos.plan_encoder(CONFIGS[name], small_cnn())
    embedders = {"keras": encoder.embedder()}
    if name in ("whole photos", "fine-tuned"):
        write_litert_files(encoder, str(tmp_path / "encoder"), quantised=False)
        embedders["litert"] = photos.litert_embedder(encoder.spec, str(tmp_path / "encoder"))
    expected = features_in_graph(photos, encoder, bags)
    tolerance = 2e-3 if expected.dtype == np.float16 else 1e-5
    for features in photos.embed(bags, embedders).values():
        np.testing.assert_allclose(features, expected, rtol=tolerance, atol=1e-5)
    for features in photos.embed([], embedders).values():
        assert features.shape == (0, *expected.shape[1:])


def test_a_photo_is_decoded_once_for_all_embedders(records, bags, monkeypatch):
    photos = input_for(records.schema)
    encoders = {name: photos.plan_encoder(CONFIGS[name], small_cnn()) for name in CONFIGS}
    embedders = {name: encoder.pixel_embedder() for name, encoder in encoders.items()}
    opened, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(file) or open_image(file))
    pixels = photos.embed(bags * 4, embedders)["windows"]
    assert len(opened) == len(pixels) == 4 * records.row_count > photos.instances_per_request


def test_the_cache_and_litert_embed_without_importing_tensorflow(records, bags, tmp_path):
    photos = input_for(records.schema)
    encoder = photos.plan_encoder(CONFIGS["whole photos"], small_cnn())
    rows = np.arange(records.row_count)
    expected = encoder.feature_store(records, rows, EncodingWorkers()).features(rows)
    small_cnn().save(str(tmp_path / "backbone"))
    write_litert_files(encoder, str(tmp_path / "encoder"), quantised=False)
    (tmp_path / "bags").write_bytes(pickle.dumps(bags))
    script = f"""
import pickle, sys
import numpy as np
from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.encoders.inputs import input_for
from tf_records.records import Records
records, folder = Records(sys.argv[1]), sys.argv[2]
photos = input_for(records.schema)
config = ModelConfig(seed=0, slots=[3], epochs=1, batch_size=4, learning_rate=1, **{FROZEN})
encoder = photos.stored_encoder({encoder.plan()}, config, Backbone.load(folder + "/backbone"))
embedders = dict(
    cache=encoder.cached_embedder(records, np.arange(records.row_count), EncodingWorkers()),
    litert=photos.litert_embedder(encoder.spec, folder + "/encoder"),
)
bags = pickle.load(open(folder + "/bags", "rb"))
np.savez(folder + "/features.npz", **photos.embed(bags, embedders))
sys.exit("tensorflow" in sys.modules)
"""
    command = [sys.executable, "-c", script, records.folder, tmp_path]
    subprocess.check_call(command, cwd=Path(__file__).parents[3])
    with np.load(tmp_path / "features.npz") as features:
        np.testing.assert_array_equal(features["cache"], expected)
        np.testing.assert_allclose(features["litert"], expected, atol=1e-5)
