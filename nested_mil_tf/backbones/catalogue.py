"""Finds backbones by name. The built-in ones' specs are read without importing TensorFlow."""

import os
from dataclasses import replace
from functools import cache, partial

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.backbones.building import build_backbone, load_or_build
from nested_mil_tf.backbones.preset import Preset
from nested_mil_tf.backbones.preset_spec import preset_spec
from nested_mil_tf.backbones.small_cnn import SmallCnn
from nested_mil_tf.backbones.spec import (
    IMAGENET,
    MINUS_ONE_TO_ONE,
    TIMM_IMAGENET,
    VGG_CENTRED,
    BackboneSpec,
)
from nested_mil_tf.backbones.transformers import Dinov2, Siglip
from nested_mil_tf.backbones.vgg16 import KerasVgg16, TimmVgg16
from tf_records.errors import InputError

SMALL_CNN = "small_cnn"
TEXT_BACKBONE = "siglip2_base"
"""The backbone that also embeds texts, and so can recognise a class by its name."""
KERAS_VGG16 = "vgg16_keras"
"""VGG16 from Keras's download. No new run can choose it, but stored runs name it."""

SIGLIP = Siglip("hf://google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2")
_VGG16_WEIGHTS = TimmVgg16("hf://timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f")
_VGG16 = BackboneSpec(
    name="vgg16",
    weights=_VGG16_WEIGHTS,
    dense_weights=_VGG16_WEIGHTS.dense_weights,
    pixels=TIMM_IMAGENET,
    gigaflops=30.7,
    flattened=True,
    smallest_size=32,
)

_DINOV2_SMALL = BackboneSpec(
    name="dinov2_small",
    weights=Dinov2("hf://facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    pixels=IMAGENET,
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
        pixels=TIMM_IMAGENET,
        gigaflops=3.6,
        strength=1,
        trains_in_int8=True,
        searched_photo_sizes=(160,),
        searched_region_sizes=(384,),
    ),
    _DINOV2_SMALL,
    BackboneSpec(
        name=TEXT_BACKBONE,
        weights=SIGLIP,
        embed_texts=SIGLIP.embed_texts,
        pixels=MINUS_ONE_TO_ONE,
        gigaflops=35.4,
        strength=4,
        trains_in_int8=True,
        has_coarse_map=False,
        patch=16,
        photo_size=224,
        region_size=336,
        searched_photo_sizes=(224,),
        searched_region_sizes=(224,),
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
        pixels=TIMM_IMAGENET,
        gigaflops=8.2,
    ),
    _VGG16,
    BackboneSpec(
        name=SMALL_CNN,
        weights=SmallCnn(),
        pixels=MINUS_ONE_TO_ONE,
        pretrained=False,
        gigaflops=0.7,
        photo_size=64,
        paper_size=64,
        region_size=128,
    ),
)


@cache
def spec_for(name: str) -> BackboneSpec:
    """Returns the spec of a built-in backbone, a keras-hub preset or folder, or a VGG16 file."""
    built_in = {spec.name: spec for spec in BACKBONES}
    if name in built_in:
        return built_in[name]
    if name.endswith(".h5") or name == KERAS_VGG16:
        weights = KerasVgg16("imagenet" if name == KERAS_VGG16 else name)
        return replace(_VGG16, name=name, weights=weights, dense_weights=None, pixels=VGG_CENTRED)
    if "://" in name or os.path.isdir(name) or _is_keras_hub_preset(name):
        return preset_spec(name)
    raise InputError(
        f"--backbone={name} is not known. Use one of {', '.join(built_in)}, a keras-hub preset "
        "such as hf://timm/resnet18.a1_in1k, a preset's folder, or a VGG16 weights file (.h5)."
    )


def load_backbone(name: str, image_size: int, seed: int = 0, with_dense: bool = False) -> Backbone:
    """Returns a backbone for photos of this side, and downloads its weights if need be.

    The `seed` matters only if it is not pretrained. `with_dense` adds its fully connected layers.
    """
    spec = spec_for(name)
    build = partial(build_backbone, spec, image_size, seed, with_dense)
    # A user's files may change, and dense layers are no quicker to read from a copy.
    if spec in BACKBONES and spec.pretrained and not with_dense:
        return load_or_build(spec, image_size, build)
    return build()


def _is_keras_hub_preset(name: str) -> bool:
    """Whether keras-hub has a preset of this name. Asking imports TensorFlow."""
    import keras_hub

    return name in keras_hub.models.Backbone.presets
