"""Backbones by name. The built-in ones' specs are read without importing TensorFlow."""

import os
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from nested_mil_tf.backbones import pixels
from nested_mil_tf.backbones.keras_vgg16 import KerasVgg16
from nested_mil_tf.backbones.preset import Preset
from nested_mil_tf.backbones.preset_spec import preset_spec
from nested_mil_tf.backbones.small_cnn import SmallCnn
from nested_mil_tf.backbones.spec import BackboneSpec
from nested_mil_tf.backbones.timm_vgg16 import TimmVgg16
from nested_mil_tf.backbones.transformers import Dinov2, Siglip
from tf_records.errors import InputError

if TYPE_CHECKING:
    from nested_mil_tf.backbones.backbone import Backbone

SMALL_CNN = "small_cnn"
KNOWS_NAMES = "siglip2_base"
_SIGLIP = Siglip("hf://google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2")
KERAS_VGG16 = "vgg16_keras"
"""No new run can choose it, but stored runs name it."""

_VGG16_WEIGHTS = TimmVgg16("hf://timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f")
_VGG16 = BackboneSpec(
    name="vgg16",
    weights=_VGG16_WEIGHTS,
    dense_weights=_VGG16_WEIGHTS.dense_weights,
    pixels=pixels.TIMM_IMAGENET,
    gigaflops=30.7,
    flattened=True,
    smallest_size=32,
)

_DINOV2_SMALL = BackboneSpec(
    name="dinov2_small",
    weights=Dinov2("hf://facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    pixels=pixels.IMAGENET,
    gigaflops=12.2,
    strength=2,
    trains_in_int8=True,
    has_coarse_map=False,
    patch=14,
    photo_size=168,
    paper_size=168,
    region_size=336,
    searched_photo_sizes=(168, 224),
    searched_region_sizes=(336,),
)

BACKBONES = (
    BackboneSpec(
        name="resnet18",
        weights=Preset("hf://timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
        pixels=pixels.TIMM_IMAGENET,
        gigaflops=3.6,
        strength=1,
        trains_in_int8=True,
        searched_photo_sizes=(160,),
        searched_region_sizes=(384,),
    ),
    _DINOV2_SMALL,
    BackboneSpec(
        name=KNOWS_NAMES,
        weights=_SIGLIP,
        embed_texts=_SIGLIP.embed_texts,
        pixels=pixels.MINUS_ONE_TO_ONE,
        gigaflops=35.4,
        strength=4,
        # The patches and the first block: they raise the cosine to float32 from 0.963 to 0.995.
        float_layers=5,
        trains_in_int8=True,
        has_coarse_map=False,
        patch=16,
        photo_size=224,
        region_size=336,
        searched_photo_sizes=(224,),
    ),
    replace(
        _DINOV2_SMALL,
        name="dinov2_base",
        weights=Dinov2("hf://facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
        gigaflops=46.3,
        strength=3,
        trains_in_int8=False,
        searched_photo_sizes=(168,),
        searched_region_sizes=(),
    ),
    BackboneSpec(
        name="resnet50",
        weights=Preset("hf://timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
        pixels=pixels.TIMM_IMAGENET,
        gigaflops=8.2,
    ),
    _VGG16,
    BackboneSpec(
        name=SMALL_CNN,
        weights=SmallCnn(),
        pixels=pixels.MINUS_ONE_TO_ONE,
        pretrained=False,
        gigaflops=0.7,
        photo_size=64,
        paper_size=64,
        region_size=128,
    ),
)


@cache
def spec_for(name: str) -> BackboneSpec:
    """`name` is a built-in backbone, a keras-hub preset or folder, or a VGG16 weights file."""
    built_in = {spec.name: spec for spec in BACKBONES}
    if name in built_in:
        return built_in[name]
    if name.endswith(".h5") or name == KERAS_VGG16:
        weights = KerasVgg16("imagenet" if name == KERAS_VGG16 else name)
        return replace(
            _VGG16, name=name, weights=weights, dense_weights=None, pixels=pixels.VGG_CENTRED
        )
    if "://" in name or os.path.isdir(name) or _is_named_by_keras_hub(name):
        return preset_spec(name)
    raise InputError(
        f"--backbone={name} is not known. Use one of {', '.join(built_in)}, a keras-hub preset "
        "such as hf://timm/resnet18.a1_in1k, a preset's folder, or a VGG16 weights file (.h5)."
    )


def load_backbone(
    name: str, image_size: int, seed: int = 0, with_dense: bool = False
) -> "Backbone":
    from nested_mil_tf.backbones.building import build_backbone
    from nested_mil_tf.backbones.converted import converted_once

    spec = spec_for(name)
    convert = partial(build_backbone, spec, image_size, seed, with_dense)
    # The user's own files may change, and dense layers are no quicker to read from a copy.
    is_kept = spec in BACKBONES and spec.pretrained and not with_dense
    return converted_once(spec, image_size, convert) if is_kept else convert()


def _is_named_by_keras_hub(name: str) -> bool:
    import keras_hub

    return name in keras_hub.models.Backbone.presets
