import json
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.backbones.blocks import cut_into_blocks, fold_batch_norm
from nested_mil_tf.backbones.building import load_or_build
from nested_mil_tf.backbones.catalogue import SMALL_CNN, load_backbone, spec_for
from tests.nested_mil_tf.builders import noise_pixels, normal, randomise, small_cnn
from tf_records.errors import InputError

IMAGENET_MEAN, IMAGENET_DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def residual_net(add):
    """A stem and two residual blocks. Two of the five batch norms can't be folded."""

    def conv(flowing, **options):
        return layers.Conv2D(4, 3, padding="same", **options)(flowing)

    def norm(flowing, **options):
        return layers.BatchNormalization(**options)(flowing)

    start = keras.Input((8, 8, 3))
    stem = layers.ReLU()(norm(conv(layers.ZeroPadding2D()(start), use_bias=False)))
    stem = layers.MaxPooling2D()(stem)
    branch = norm(conv(norm(conv(stem, activation="relu"))), scale=False, center=False)
    first = layers.ReLU()(add([stem, branch]))
    read_twice = conv(first)
    model = keras.Model(start, add([norm(conv(first)), add([norm(read_twice), read_twice])]))
    randomise(model.weights)
    for layer in norms_of(model):
        layer.moving_variance.assign(layer.moving_variance**2 + 0.01)
    return model


def norms_of(model):
    return [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]


def embeddings(backbone, pixels, precision="float32"):
    return backbone.run(backbone.copy_blocks(precision), tf.constant(pixels), 0, None).numpy()


@pytest.mark.parametrize(
    "add", [layers.add, lambda pair: pair[0] + pair[1]], ids=["layer", "operator"]
)
def test_folding_and_cutting_preserve_the_output(add):
    model, flowing = residual_net(add), normal(2, 8, 8, 3)
    expected = model(flowing, training=False)
    folded = fold_batch_norm(model)
    assert (len(norms_of(model)), len(norms_of(folded))) == (5, 2)
    blocks = cut_into_blocks(folded)
    assert [block.outputs[0].shape[1:] for block in blocks] == [(5, 5, 4)] * 3
    assert sum(block.count_params() for block in blocks) == folded.count_params()
    for block in blocks:
        flowing = block(flowing, training=False)
    np.testing.assert_allclose(flowing, expected, atol=1e-5 * np.abs(expected).max())


def test_a_saved_backbone_gives_the_same_embeddings(tmp_path):
    small_cnn().save(str(tmp_path / "backbone"))
    loaded, pixels = Backbone.load(str(tmp_path / "backbone")), noise_pixels(2)
    np.testing.assert_array_equal(embeddings(loaded, pixels), embeddings(small_cnn(), pixels))
    assert loaded.fingerprint == small_cnn().fingerprint


def test_the_small_cnn_follows_its_seed():
    same, other = (load_backbone(SMALL_CNN, small_cnn().image_size, seed) for seed in (0, 1))
    assert small_cnn().fingerprint == same.fingerprint != other.fingerprint


def test_bfloat16_computes_roughly_the_same_on_float32_variables():
    exact, rough = (embeddings(small_cnn(), noise_pixels(2), p) for p in ("float32", "bfloat16"))
    assert 0 < np.linalg.norm(rough - exact) < 0.02 * np.linalg.norm(exact)
    assert {v.dtype for b in small_cnn().copy_blocks("bfloat16") for v in b.weights} == {"float32"}


def test_vgg16_from_a_file_equals_keras_and_has_a_block_a_layer(tmp_path):
    keras.utils.set_random_seed(0)
    model = keras.applications.VGG16(include_top=False, weights=None, input_shape=(64, 64, 3))
    path = str(tmp_path / "vgg16.weights.h5")
    model.save_weights(path)
    backbone, pixels = load_backbone(path, 64), noise_pixels(1, 64)
    expected = model(keras.applications.vgg16.preprocess_input(pixels.copy())).numpy()
    assert [len(weights) for weights in backbone.weights.blocks] == [2] * 13
    np.testing.assert_allclose(embeddings(backbone, pixels), expected.reshape(1, -1), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "loader"),
    [
        ("vgg16_keras", "keras.applications.VGG16"),
        ("vgg16", "huggingface_hub.snapshot_download"),
        ("resnet18", "huggingface_hub.snapshot_download"),
    ],
)
def test_a_failed_download_says_so(monkeypatch, tmp_path, name, loader):
    def offline(*arguments, **options):
        raise ConnectionError("no route to host")

    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path))
    monkeypatch.setattr(loader, offline)
    with pytest.raises(InputError, match=f"--backbone={name}.*no route to host.*{SMALL_CNN}"):
        load_backbone(name, 64)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match=r"--backbone=resnet19 is not known.*resnet18"):
        load_backbone("resnet19", 64)


def hub_output(preset, pixels):
    import keras_hub

    model = keras_hub.models.Backbone.from_preset(preset, image_shape=pixels.shape[1:])
    scaled = np.float32((pixels / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION)
    return model({"images": scaled} if isinstance(model.input, dict) else scaled).numpy()


@pytest.mark.slow
def test_resnet18_equals_keras_hub():
    backbone, pixels = load_backbone("resnet18", 64), noise_pixels(2, 64)
    expected = hub_output("hf://timm/resnet18.a1_in1k", pixels).mean(axis=(1, 2))
    np.testing.assert_allclose(embeddings(backbone, pixels), expected, atol=1e-3)
    assert [shape[0] for shape in backbone.block_shapes] == [16, 16, 16, 8, 8, 4, 4, 2, 2]


@pytest.mark.slow
def test_a_dinov2_preset_equals_keras_hub():
    pixels, preset = noise_pixels(2, 56), "hf://facebook/dinov2-small"
    tokens = hub_output(preset, pixels)
    expected = np.concatenate([tokens[:, 0], tokens[:, 1:].mean(axis=1)], axis=1)
    np.testing.assert_allclose(embeddings(load_backbone(preset, 56), pixels), expected, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "side", "expected"),
    json.loads((Path(__file__).parent / "references" / "transformers.json").read_text()),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_transformer_equals_its_publishers(name, side, expected):
    pixels = np.random.default_rng(0).integers(256, size=(1, side, side, 3)).astype(np.float32)
    found = embeddings(load_backbone(name, side), pixels)
    np.testing.assert_allclose(found[0, ::32], expected, atol=1e-3)


@pytest.mark.slow
def test_the_text_tower_equals_its_publishers():
    expected = json.loads((Path(__file__).parent / "references" / "texts.json").read_text())
    found = spec_for("siglip2_base").embed_texts(list(expected))
    np.testing.assert_allclose(found[:, ::32], list(expected.values()), atol=1e-3)


@pytest.mark.parametrize("use", ["run", "save"])
def test_a_built_backbone_is_kept_and_a_damaged_copy_is_made_again(use, tmp_path, monkeypatch):
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path))
    spec, made, pixels = spec_for("small_cnn"), [], noise_pixels(2)

    def loaded():
        return load_or_build(spec, 16, lambda: made.append(None) or small_cnn(16))

    assert loaded().fingerprint == loaded().fingerprint and len(made) == 1
    (weights,) = tmp_path.glob("backbones/*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    backbone = loaded()
    if use == "save":
        backbone.save(str(tmp_path / "run"))
        backbone = Backbone.load(str(tmp_path / "run"))
    np.testing.assert_array_equal(embeddings(backbone, pixels), embeddings(small_cnn(16), pixels))
    assert loaded().weights.blocks and len(made) == 2


@pytest.mark.parametrize("suffix", ["json", "safetensors"])
def test_a_damaged_backbone_is_neither_run_nor_copied(suffix, tmp_path):
    small_cnn().save(str(tmp_path / "first"))
    path = tmp_path / f"first.{suffix}"
    content = path.read_bytes()
    path.write_bytes(content.replace(b"-1.0", b"-2.0") if suffix == "json" else content[:-1] + b"!")
    backbone = Backbone.load(str(tmp_path / "first"))
    with pytest.raises(InputError, match=r"first\.safetensors is missing or damaged"):
        backbone.copy_blocks("float32")
    with pytest.raises(InputError, match="damaged"):
        backbone.save(str(tmp_path / "second"))
    assert not list(tmp_path.glob("*second*"))


@pytest.mark.parametrize("claimed", ["0123456789abcdef", "../elsewhere"])
def test_weights_are_not_run_under_another_fingerprint(claimed, tmp_path):
    backbone = replace(small_cnn())
    vars(backbone)["fingerprint"] = claimed
    backbone.save(str(tmp_path / "backbone"))
    with pytest.raises(InputError, match="fingerprint"):
        Backbone.load(str(tmp_path / "backbone")).copy_blocks("float32")


def test_a_copy_of_a_backbone_does_not_share_the_originals_damage(tmp_path):
    small_cnn().save(str(tmp_path / "first"))
    Backbone.load(str(tmp_path / "first")).save(str(tmp_path / "second"))
    (tmp_path / "first.safetensors").write_bytes(b"oops")
    assert Backbone.load(str(tmp_path / "second")).weights.blocks


@pytest.mark.parametrize("name", ["PatchTokens", "AttentionBlock", "LastNorm", "AttentionPool"])
def test_a_stored_transformers_layers_are_found_by_name_whatever_their_module(name):
    assert keras.saving.get_registered_object(f"nested_mil>{name}").__name__ == name


@pytest.mark.parametrize(
    ("embedding", "shape"), [("mean", (3, 3, 4)), ("flatten", (3, 3, 4)), ("tokens", (10, 4))]
)
def test_each_positions_part_of_the_embedding_gives_its_share_of_a_score(embedding, shape):
    backbone = Backbone("", 32, (), (), embedding, False, [shape], [{}], weights=None)
    random = np.random.default_rng(0)
    last_map = random.normal(size=shape).astype(np.float32)
    gradient = random.normal(size=backbone.width).astype(np.float32)
    shares = backbone.shares(last_map[None], gradient[None])[0]
    np.testing.assert_allclose(
        backbone.embedding_by_position(last_map) @ gradient, shares, atol=1e-5
    )
