import json
from pathlib import Path

import keras
import keras_hub
import numpy as np
import pytest

from nested_mil_tf.backbones.catalogue import BACKBONES, load_backbone, spec_for
from nested_mil_tf.storage.migrations import version_1
from tests.nested_mil_tf.backbones.test_backbone import (
    IMAGENET_DEVIATION,
    IMAGENET_MEAN,
    embeddings,
)
from tests.nested_mil_tf.builders import noise_pixels, randomise
from tf_records.errors import InputError

MEAN, DEVIATION = [0.43, 0.411, 0.296], [0.213, 0.156, 0.143]
PROCESSOR = {"image_mean": MEAN, "image_std": DEVIATION}
DINOV2 = {"model_type": "dinov2", "patch_size": 14, "num_hidden_layers": 12, "hidden_size": 384}
DINOV3 = {"model_type": "dinov3_vit", "patch_size": 16}
VIT = {"model_type": "vit", "patch_size": 16, "image_size": 384}


def keras_config(class_name, **settings):
    return {"class_name": class_name, "config": settings}


def folder_of(folder, **files):
    folder.mkdir(exist_ok=True)
    for stem, content in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(content))
    return str(folder)


def sizes_of(spec):
    return spec.photo_size, spec.paper_size, spec.region_size


@pytest.mark.parametrize("spec", BACKBONES, ids=lambda spec: spec.name)
def test_a_built_in_backbone_fits_its_own_sizes(spec):
    assert spec_for(spec.name) is spec
    sizes = (*sizes_of(spec), *spec.searched_photo_sizes, *spec.searched_region_sizes)
    assert all(spec.fits(size) for size in sizes)


@pytest.mark.parametrize(
    ("name", "size", "remedy"),
    [("dinov2_small", 160, "a multiple of 14"), ("vgg16", 31, "32 or more"), ("a.h5", 8, "32 or")],
)
def test_a_size_that_does_not_fit_is_refused(name, size, remedy):
    assert not spec_for(name).fits(size)
    with pytest.raises(InputError, match=f"--image_size={size}.*{name}.*Use {remedy}"):
        load_backbone(name, size)


def test_a_spec_comes_from_the_configuration_and_not_the_name(tmp_path):
    dinov2 = spec_for(folder_of(tmp_path / "resnet", config=DINOV2))
    resnet = spec_for(folder_of(tmp_path / "dinov2_vit", config=keras_config("ResNetBackbone")))
    vit = spec_for(folder_of(tmp_path / "dinov2", config=VIT, preprocessor_config=PROCESSOR))
    assert [
        (sizes_of(spec), spec.has_coarse_map, [n for n in (160, 224, 384) if spec.fits(n)])
        for spec in (dinov2, resnet, vit)
    ] == [
        ((168, 168, 336), False, [224]),
        ((160, 224, 384), True, [160, 224, 384]),
        ((384, 384, 384), False, [384]),
    ]
    assert dinov2.gigaflops == pytest.approx(spec_for("dinov2_small").gigaflops, rel=0.02)


@pytest.mark.parametrize(
    ("files", "mean", "deviation"),
    [
        ({"config": DINOV3, "preprocessor_config": PROCESSOR}, MEAN, DEVIATION),
        ({"config": DINOV2, "preprocessor_config": PROCESSOR}, MEAN, DEVIATION),
        ({"config": VIT, "preprocessor_config": PROCESSOR | {"do_normalize": False}}, 0, 1),
        (
            {"config": VIT, "preprocessor_config": PROCESSOR | {"do_rescale": False}},
            np.divide(MEAN, 255),
            np.divide(DEVIATION, 255),
        ),
        (
            {"config": {"architecture": "x", "pretrained_cfg": {"mean": MEAN, "std": DEVIATION}}},
            MEAN,
            DEVIATION,
        ),
        ({"config": DINOV2}, IMAGENET_MEAN, IMAGENET_DEVIATION),
        ({"config": keras_config("ResNetBackbone")}, IMAGENET_MEAN, IMAGENET_DEVIATION),
    ],
)
def test_pixels_are_scaled_as_the_preset_says(tmp_path, files, mean, deviation):
    found, pixels = spec_for(folder_of(tmp_path, **files)).pixels, noise_pixels(1)
    expected = (pixels / 255 - mean) / deviation
    np.testing.assert_allclose(pixels * found.scale + found.offset, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("given", [{}, {"scale": 0.5}, {"scale": [1, 2, 3], "offset": [-1, 0, 1]}])
def test_pixels_are_scaled_as_a_saved_converter_scales_them(tmp_path, given):
    converter, pixels = keras_hub.layers.ImageConverter(**given), noise_pixels(1)
    converter.save_to_preset(str(tmp_path))
    found = spec_for(folder_of(tmp_path, config=keras_config("ResNetBackbone"))).pixels
    np.testing.assert_allclose(pixels * found.scale + found.offset, converter(pixels), atol=1e-3)


@pytest.mark.parametrize(
    "config",
    [
        DINOV3,
        VIT,
        keras_config("XceptionBackbone"),
        keras_config("ResNetBackbone", use_pre_activation=True),
    ],
)
def test_a_pixel_range_is_never_guessed(tmp_path, config):
    with pytest.raises(InputError, match=r"how its pixels.*preprocessor_config\.json"):
        spec_for(folder_of(tmp_path, config=config))


def test_a_folder_that_is_no_preset_says_so(tmp_path):
    with pytest.raises(InputError, match=r"--backbone=.*no config\.json"):
        spec_for(str(tmp_path))


TINY = {"patch_size": 4, "num_layers": 1, "hidden_dim": 8, "num_heads": 2, "image_shape": (8, 8, 3)}
DINO = TINY | {"intermediate_dim": 8, "num_register_tokens": 4}


@pytest.mark.parametrize(
    ("family", "settings", "leading"),
    [
        ("DINOV2Backbone", DINO | {"position_embedding_shape": (8, 8)}, 5),
        ("DINOV3Backbone", DINO, 5),
        ("ViTBackbone", TINY | {"mlp_dim": 8}, 1),
        ("ViTBackbone", TINY | {"mlp_dim": 8, "use_class_token": False}, 0),
    ],
)
def test_a_transformer_gives_a_class_token_and_only_its_patches(
    tmp_path, family, settings, leading
):
    model, pixels = getattr(keras_hub.models, family)(**settings), noise_pixels(2, 8)
    randomise(model.trainable_weights)
    model.save_to_preset(str(tmp_path))
    backbone = load_backbone(folder_of(tmp_path, preprocessor_config=PROCESSOR), 8)
    scaled = np.float32((pixels / 255 - MEAN) / DEVIATION)
    tokens = model(keras.tree.pack_sequence_as(model.input, [scaled])).numpy()
    patches = tokens[:, leading:].mean(axis=1)
    expected = np.concatenate([tokens[:, 0] if leading else patches, patches], axis=1)
    assert backbone.block_shapes[-1][0] == 1 + 2 * 2
    np.testing.assert_allclose(embeddings(backbone, pixels), expected, atol=1e-4)


SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [2, 2], "window_size": 2, "patch_size": 2}


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("SwinTransformerBackbone", SWIN | {"image_shape": (8, 8, 3)}, "one token for each patch"),
        ("DeiTBackbone", TINY | {"intermediate_dim": 8}, "can't be stored"),
    ],
)
def test_a_transformer_that_cannot_be_used_is_refused(tmp_path, family, settings, cause):
    getattr(keras_hub.models, family)(**settings).save_to_preset(str(tmp_path))
    with pytest.raises(InputError, match=f"--backbone=.*{cause}"):
        load_backbone(folder_of(tmp_path, preprocessor_config=PROCESSOR), 8)


def test_a_stored_preset_keeps_its_fingerprint():
    # Not so for DINOv2, whose resized position embeddings differ in their last bits by processor.
    preset = Path(__file__).parents[2] / "stored" / "v1" / "presets" / "resnet"
    assert load_backbone(str(preset), 56).fingerprint == "29346ff131aafe2a"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "released"),
    [
        ("resnet18", 64, "7bb61dca11a1b46a"),
        ("resnet50", 64, "1bab595b5e485c46"),
    ],
)
def test_a_built_in_backbone_keeps_its_fingerprint_and_its_publishers_facts(name, size, released):
    assert load_backbone(name, size).fingerprint == released
    listed = spec_for(name)
    published = spec_for(listed.weights.source)
    assert (listed.pixels, sizes_of(listed)) == (published.pixels, sizes_of(published))


@pytest.mark.slow
def test_a_stopped_version_1_run_goes_on_with_its_own_dinov2():
    name = version_1.backbone_name("dinov2_small")
    assert load_backbone(name, 56).fingerprint == "e52c2d1b97d0b7ae"
