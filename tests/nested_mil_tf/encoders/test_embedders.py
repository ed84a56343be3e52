"""Keras, LiteRT and the cache give the features that a SavedModel's graph does."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import nested_mil_tf as mil
from nested_mil_tf.encoders import feature_store, litert_cache
from nested_mil_tf.encoders.embedders import LiteRtRuntime, Part, PhotoBatch
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.encoders.feature_cache import cached_features
from nested_mil_tf.encoders.feature_store import FeatureStore, RowFeatures
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.encoders.keras_runtime import KerasRuntime
from nested_mil_tf.encoders.litert_files import convert_part, write_litert_files
from nested_mil_tf.layers.threads import run_concurrently
from nested_mil_tf.storage import cache_folder
from tests.commands.samples import claims
from tests.nested_mil_tf.builders import small_cnn, tiny_config
from tf_records.pipeline.batch_plans import CENTRE, CROP_COUNT, MIRRORED, row_plan
from tf_records.pipeline.dataset import Framing, pixel_batches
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
def test_runs_light_exports_and_training_get_the_graphs_features(name, records, bags, tmp_path):
    photos = input_for(records.schema)
    encoder = photos.plan_encoder(CONFIGS[name], small_cnn())
    embedders = {"run": encoder.embedder()}
    if name in ("whole photos", "fine-tuned"):
        write_litert_files(encoder, str(tmp_path / "encoder"), quantised=False)
        embedders["litert"] = photos.litert_embedder(encoder.spec, str(tmp_path / "encoder"))
    expected = features_in_graph(photos, encoder, bags)
    tolerance = 2e-3 if expected.dtype == np.float16 else 1e-5
    for features in photos.embed(bags, embedders).values():
        np.testing.assert_allclose(features, expected, rtol=tolerance, atol=1e-5)
    for features in photos.embed([], embedders).values():
        assert features.shape == (0, *expected.shape[1:])
    if encoder.frozen:
        rows = np.arange(records.row_count)
        features = encoder.feature_store(records, rows, EncodingWorkers()).features(rows)
        np.testing.assert_allclose(features, expected, rtol=tolerance, atol=1e-5)


@pytest.mark.parametrize("crop", [0, 8, 13, CENTRE + MIRRORED, CROP_COUNT - 2])
def test_a_crop_is_the_pipelines_to_the_last_bit(crop, records, bags):
    photos = input_for(records.schema).instances(bags)
    plan = row_plan(np.arange(records.row_count), crop)
    (batch,) = pixel_batches(records, Framing(16, 27), [plan])
    cropped = PhotoBatch(photos.contents, photos.proposals, crop).cropped(16, 27)
    np.testing.assert_array_equal(cropped, batch.instances)


@pytest.mark.parametrize("bytes_in_memory", [0, 2**26])
def test_a_photo_is_computed_once_however_often_it_comes(bytes_in_memory, tmp_path, monkeypatch):
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path))
    monkeypatch.setattr(feature_store, "_MOST_BYTES_IN_MEMORY", bytes_in_memory)
    photo_of_row = np.array([4, 2, 4, 0, 3, 2, 4, 1, 0])
    records = SimpleNamespace(photo_hashes=[f"photo {photo}" for photo in photo_of_row])
    computed = []

    def compute_features(records, rows, crop, devices):
        for batch_rows in np.array_split(rows, 2):
            computed.extend(photo_of_row[batch_rows])
            yield RowFeatures(batch_rows, np.float32(photo_of_row[batch_rows, None] * [1, -1]))

    encoder = SimpleNamespace(
        key="k", shape=(2,), dtype=np.float32, compute_features=compute_features
    )
    encoder.proposals = lambda records: None
    for rows in (np.array([6, 5, 0]), np.arange(9), np.arange(9)[::-1]):
        store = FeatureStore(rows, partial(cached_features, records, encoder, [None]))
        np.testing.assert_array_equal(store.features(rows), photo_of_row[rows, None] * [1, -1])
    assert sorted(computed) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("padding", "sizes"),
    [
        ("none", [11, 5, 2, 2, 2, 2, 2, 1]),
        ("power_of_two", [16, 8, 4, 2, 2, 2, 2, 2, 1]),
        ("full_batch", [24, 12, 6, 3, 3, 3, 3]),
    ],
)
def test_batches_get_smaller_until_the_device_has_room(padding, sizes, monkeypatch):
    seen = []

    def doubled(pixels, extras):
        seen.append(len(pixels))
        if len(pixels) > room:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
        return tf.constant(2 * pixels)

    monkeypatch.setattr(tf, "function", lambda function, **_: function)
    runtime = KerasRuntime({"whole": Part(doubled, [])}, 24, padding)
    pixels, proposals, room = np.arange(11, dtype=np.float32), np.zeros((11, 0, 4), np.float32), 3
    np.testing.assert_array_equal(runtime.run("whole", pixels, proposals), 2 * pixels)
    assert seen == sizes
    room = 0
    with pytest.raises(tf.errors.ResourceExhaustedError):
        runtime.run("whole", pixels, proposals)


def test_a_gpu_gets_large_batches_of_few_sizes_from_keras(records, bags, monkeypatch):
    photos = input_for(records.schema)
    encoder = photos.plan_encoder(CONFIGS["whole photos"], small_cnn())
    expected = photos.embed(bags * 11, {"": encoder.embedder()})[""]
    sizes = []

    def features(self, blocks, pixels, extras):
        tf.py_function(lambda size: sizes.append(int(size)), [tf.shape(pixels)[0]], [])
        return real_features(self, blocks, pixels, extras)

    real_features = type(encoder).features
    monkeypatch.setattr(type(encoder), "features", features)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    found = photos.embed(bags * 11, {"": encoder.embedder()})[""]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert (len(found), sizes) == (143, [128, 16])


def test_training_in_keras_leaves_the_file_that_predicting_needs(records, tmp_path, monkeypatch):
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path / "cache"))
    options = mil.TrainOptions(recipe="quick", precision="bfloat16", **FROZEN)
    mil.train(records.folder, tmp_path / "run", options)
    assert len(list(tmp_path.glob("cache/backbones/*-float32-*.tflite"))) == 1


class TestLiteRtCache:
    @pytest.fixture(autouse=True)
    def empty_cache(self, records, bags, tmp_path, monkeypatch):
        """Counts conversions, which all give the file that the session's cache has."""
        photos = input_for(records.schema)
        encoder = photos.plan_encoder(CONFIGS["whole photos"], small_cnn())
        # An encoder keeps its file open, so each call takes a new one, as a new command would.
        self.embed = lambda: replace(encoder).embedder().embed(photos.instances(bags))
        self.expected, self.conversions = self.embed(), []
        (file,) = Path(cache_folder()).glob(f"backbones/{encoder.key}-*.tflite")
        self.content = file.read_bytes()
        monkeypatch.setattr(litert_cache, "convert_part", self.convert)
        monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path / "cache"))

    def convert(self, *_, **__):
        self.conversions.append(None)
        if not self.content:
            raise ValueError("'tf.Unique' op is neither a custom op nor a flex op")
        return self.content

    def wrong_content(self):
        """Returns a file that runs, with some of its weights zero."""
        return self.content[:5000] + bytes(50_000) + self.content[55_000:]

    def test_a_damaged_file_is_made_again(self, tmp_path):
        self.embed()
        (file,) = tmp_path.rglob("*.tflite")
        file.write_bytes(self.wrong_content())
        for _ in range(2):
            np.testing.assert_array_equal(self.embed(), self.expected)
        assert len(self.conversions) == 2

    def test_threads_that_need_one_file_convert_it_once(self):
        for features in run_concurrently([self.embed] * 3):
            np.testing.assert_array_equal(features, self.expected)
        assert len(self.conversions) == 1

    def test_keras_runs_if_the_cache_cannot_be_written(self, tmp_path):
        (tmp_path / "cache").touch()
        np.testing.assert_allclose(self.embed(), self.expected, atol=1e-5)
        assert not self.conversions

    @pytest.mark.parametrize("is_converted_wrongly", [False, True])
    def test_keras_runs_what_litert_cannot_and_that_is_tried_once(self, is_converted_wrongly):
        self.content = self.wrong_content() if is_converted_wrongly else None
        for _ in range(2):
            np.testing.assert_allclose(self.embed(), self.expected, atol=1e-5)
        assert len(self.conversions) == 1

    def test_the_size_limit_counts_the_file(self, tmp_path, monkeypatch):
        monkeypatch.setenv("NESTED_MIL_CACHE_GB", str((len(self.content) - 1) / 2**30))
        np.testing.assert_array_equal(self.embed(), self.expected)
        assert not list(tmp_path.rglob("*.tflite"))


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
from nested_mil_tf.train_loop.machine import best_precision, describe_device
from tf_records.records import Records
records, folder = Records(sys.argv[1]), sys.argv[2]
photos = input_for(records.schema)
config = ModelConfig(seed=0, slots=[3], epochs=1, batch_size=4, learning_rate=1, **{FROZEN})
encoder = photos.stored_encoder({encoder.plan()}, config, Backbone.load(folder + "/backbone"))
embedders = dict(
    cache=encoder.cached_embedder(records, np.arange(records.row_count), EncodingWorkers()),
    litert=photos.litert_embedder(encoder.spec, folder + "/encoder"),
    run=encoder.embedder(),
)
rows = np.arange(records.row_count)
assert encoder.feature_store(records, rows, EncodingWorkers()).features(rows, crop=0).any()
assert describe_device() and best_precision()
bags = pickle.load(open(folder + "/bags", "rb"))
np.savez(folder + "/features.npz", **photos.embed(bags, embedders))
sys.exit("tensorflow" in sys.modules)
"""
    command = [sys.executable, "-c", script, records.folder, tmp_path]
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    subprocess.check_call(command, cwd=Path(__file__).parents[3], env=no_gpu)
    with np.load(tmp_path / "features.npz") as features:
        np.testing.assert_array_equal(features["cache"], expected)
        for name in ("litert", "run"):
            np.testing.assert_allclose(features[name], expected, atol=1e-5)


@pytest.mark.parametrize("photo_count", [1, 2, 5])
def test_copies_of_a_file_give_each_photo_its_own_features(photo_count, tmp_path, monkeypatch):
    monkeypatch.setattr("nested_mil_tf.encoders.embedders.core_count", lambda: 3)
    part = Part(lambda pixels, _: tf.reduce_mean(pixels, axis=[1, 2]), (4, 4, 3))
    path = tmp_path / "mean.tflite"
    path.write_bytes(convert_part(part))
    pixels = np.random.default_rng(0).random((photo_count, 4, 4, 3), np.float32)
    features = LiteRtRuntime({"mean": str(path)}, copies=3).run("mean", pixels, None)
    np.testing.assert_allclose(features, pixels.mean(axis=(1, 2)), rtol=1e-5)
