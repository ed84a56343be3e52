"""What `--recipe=paper` and VGG16 mean."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import nested_mil_tf as mil
from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.backbones.catalogue import load_backbone
from nested_mil_tf.backbones.dense_layers import dense_layers
from nested_mil_tf.encoders.regions import RegionEncoder
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.methods.nested.layers import make_classifier
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.train_loop.checkpoint import Checkpoint
from nested_mil_tf.training.target_setup import learning_problem, starting_config
from tests.commands import samples
from tests.nested_mil_tf.builders import noise_pixels, normal, small_cnn, tiny_config
from tests.tf_records.builders import alternating_bags, photo_bag, records_of, vector_bag

DENSE = {
    "kernel0": normal(7, 7, 2, 5),
    "bias0": normal(5),
    "kernel1": normal(5, 4),
    "bias1": normal(4),
}


def by_hand(maps, weights):
    """PyTorch's adaptive average pooling to 7 x 7, and then both layers."""
    side = maps.shape[1]
    spans = [slice(i * side // 7, -(-(i + 1) * side // 7)) for i in range(7)]
    pooled = np.array([[maps[:, y, x].mean(axis=(1, 2)) for x in spans] for y in spans])
    hidden = np.maximum(
        np.einsum("yxnc,yxcu->nu", pooled, weights["kernel0"]) + weights["bias0"], 0
    )
    return np.maximum(hidden @ weights["kernel1"] + weights["bias1"], 0)


@pytest.mark.parametrize("side", [1, 2, 3, 7, 9])
def test_dense_layers_take_a_map_of_any_size(side):
    maps = normal(3, side, side, 2, seed=1)
    first, second = dense_layers(DENSE, side, "float32")
    np.testing.assert_allclose(second(first(maps.reshape(3, -1))), by_hand(maps, DENSE), atol=1e-4)


def test_a_backbone_is_stored_with_its_dense_layers(tmp_path):
    backbone = replace(small_cnn(), weights=replace(small_cnn().weights, dense=DENSE))
    backbone.save(str(tmp_path / "b"))
    assert (
        Backbone.load(str(tmp_path / "b")).fingerprint
        == backbone.fingerprint
        != small_cnn().fingerprint
    )


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return records_of(tmp_path_factory.mktemp("r"), alternating_bags(photo_bag, [{"front": 2}] * 8))


def paper_config(records, **flags):
    options = mil.TrainOptions(recipe="paper", **flags)
    return starting_config(learning_problem(records, options), "float32")


def test_the_papers_recipe_solves_for_neutral_instances_wherever_it_can(photos, tmp_path):
    config = paper_config(photos, model="nested")
    assert (config.fill, config.backbone, config.dense_layers) == ("optimization", "vgg16", True)
    for flags in ({"pooling": "attention"}, {"placement": "replicas"}, {"fill": "masked"}):
        assert paper_config(photos, model="nested", **flags).fill == "masked"
    vectors = records_of(tmp_path, alternating_bags(vector_bag, [{"front": 2}] * 8))
    assert paper_config(vectors, model="nested").fill == "masked"


@pytest.mark.slow
def test_mimls_paper_recipe_ends_on_the_validation_bags_too(tmp_path):
    mil.records(samples.marked_photos(tmp_path / "data", 24), tmp_path / "records")
    flags = {
        "backbone": "small_cnn",
        "image_size": 32,
        "epochs": 1,
        "filters": 8,
        "privileged": "none",
    }
    mil.train(tmp_path / "records", tmp_path / "run", mil.TrainOptions(recipe="paper", **flags))
    served = load_model(RunFolder(str(tmp_path / "run"))).targets[0].members[0].variables
    refit = Checkpoint(str(tmp_path / "run/trials/refit1/checkpoint.safetensors"))
    np.testing.assert_equal(dict(served), refit.stored("network"))
    assert not refit.phases["loss stream"].kept


@pytest.mark.slow
def test_vgg16_equals_keras_hubs_conversion_and_its_regions_are_fast_r_cnns():
    import keras_hub

    backbone, pixels = load_backbone("vgg16", 224, with_dense=True), noise_pixels(1, 224)
    theirs = keras_hub.models.ImageClassifier.from_preset(
        "hf://timm/vgg16.tv_in1k", preprocessor=None
    )
    scaled = np.float32(pixels * backbone.pixel_scale + backbone.pixel_offset)
    maps = theirs.backbone(scaled).numpy()
    flat = backbone.run(backbone.copy_blocks("float32"), pixels, 0, None)
    np.testing.assert_allclose(flat, maps.reshape(1, -1), atol=1e-3)

    expected, settings = (
        by_hand(maps, backbone.weights.dense),
        {"backbone": "vgg16", "dense_layers": True},
    )
    values = flat
    for layer in make_classifier(tiny_config(**settings), backbone, backbone.width, 2, 0).layers[
        :-1
    ]:
        values = layer(values)
    np.testing.assert_allclose(values, expected, atol=1e-3)
    config = tiny_config("miml", roi_bins=7, regions="proposals", **settings)
    whole_photo = {"regions": tf.constant([[[0.0, 0, 1, 1]]])}
    regions = RegionEncoder.planned(config, backbone)(tf.constant(pixels), whole_photo)
    assert regions.shape == (1, 1, 4096)
    np.testing.assert_allclose(regions[0], expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["nested", "miml"])
def test_vgg16_goes_from_training_to_an_export(tmp_path, model):
    source = samples.marked_photos(tmp_path / "data", 12)
    mil.records(source, tmp_path / "records")
    flags = {"model": model, "image_size": 32, "epochs": 1, "privileged": "none"}
    flags |= {"roi_bins": 1, "filters": 8} if model == "miml" else {}
    mil.train(tmp_path / "records", tmp_path / "run", mil.TrainOptions(recipe="paper", **flags))
    (member,) = load_model(RunFolder(str(tmp_path / "run"))).targets[0].members
    assert any("dense1" in name for name in member.variables) == (model == "miml")
    mil.predict(source, tmp_path / "a.csv", run=tmp_path / "run")
    mil.predict(
        source, tmp_path / "b.csv", saved_model=mil.export(tmp_path / "run", tmp_path / "model")
    )
    np.testing.assert_allclose(
        *(samples.probabilities(tmp_path / n) for n in ("a.csv", "b.csv")), atol=1e-4
    )
