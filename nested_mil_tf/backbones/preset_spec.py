"""A preset's spec, read from its own configuration: keras-hub's, transformers' or timm's."""

from dataclasses import replace
from typing import Any

from nested_mil_tf.backbones.pixels import IMAGENET, Pixels
from nested_mil_tf.backbones.preset import Preset
from nested_mil_tf.backbones.preset_files import preset_json
from nested_mil_tf.backbones.spec import BackboneSpec, unavailable
from tf_records.errors import InputError

Config = dict[str, Any]

_DINOV2 = {"DINOV2Backbone", "dinov2", "dinov2_with_registers"}
_FIXED_POSITIONS = {"ViTBackbone", "vit"}
# Too high for most, so that a plan with a backbone of unknown cost is not late.
_UNKNOWN_GIGAFLOPS, _EFFICIENCY = 35.0, 0.55


def preset_spec(preset: str) -> BackboneSpec:
    try:
        return _read_spec(preset)
    except InputError:
        raise
    except Exception as error:  # Each hub client has its own errors, as has a damaged file.
        raise unavailable(preset, error) from error


def _read_spec(preset: str) -> BackboneSpec:
    config = preset_json(preset, "config.json")
    if config is None:
        raise FileNotFoundError("it has no config.json")
    family = config.get("class_name") or config.get("model_type") or config.get("architecture", "")
    settings = config.get("config", config)
    spec = BackboneSpec(
        name=preset,
        weights=Preset(preset),
        pixels=_pixels(preset, family, settings),
        gigaflops=_UNKNOWN_GIGAFLOPS,
    )
    return _as_transformer(spec, family, settings) if "patch_size" in settings else spec


def _as_transformer(spec: BackboneSpec, family: str, settings: Config) -> BackboneSpec:
    patch = _side(settings["patch_size"])
    only_size = None
    if family in _DINOV2:
        photo_size, region_size = 12 * patch, 24 * patch
    elif family in _FIXED_POSITIONS:
        only_size = _side(settings.get("image_shape") or settings["image_size"])
        photo_size = region_size = only_size
    else:
        photo_size = region_size = 224 // patch * patch
    return replace(
        spec,
        has_coarse_map=False,
        gigaflops=_transformer_gigaflops(settings, patch),
        photo_size=photo_size,
        paper_size=photo_size,
        region_size=region_size,
        patch=patch,
        only_size=only_size,
    )


def _side(size: int | list[int]) -> int:
    return size if isinstance(size, int) else size[0]


def _transformer_gigaflops(settings: Config, patch: int) -> float:
    """Of a plain transformer whose hidden layers are four times its width."""
    depth = settings.get("num_layers") or settings.get("num_hidden_layers")
    width = settings.get("hidden_dim") or settings.get("hidden_size")
    if not (depth and width):
        return _UNKNOWN_GIGAFLOPS
    tokens = (224 / patch) ** 2 + 1
    return depth * (24 * tokens * width**2 + 4 * tokens**2 * width) / 1e9


def _pixels(preset: str, family: str, settings: Config) -> Pixels:
    declared = _declared_pixels(preset, settings)
    # DINOv2 and the first ResNets are published with ImageNet's mean and deviation. ViT, DINOv3
    # and pre-activation ResNets are published with several, so their family settles nothing.
    if family in _DINOV2 and (declared is None or declared.is_close_to(IMAGENET)):
        return IMAGENET
    if declared:
        return declared
    if family == "ResNetBackbone" and not settings.get("use_pre_activation"):
        return IMAGENET
    raise InputError(
        f"--backbone={preset} ({family or 'of no known kind'}) does not say how its pixels are "
        "scaled, and a guess would spoil its features. If it is an image backbone, give a folder "
        "with its files and a preprocessor_config.json that holds the values it was trained with, "
        'on a scale of 0 to 1, such as {"image_mean": [0.485, 0.456, 0.406], '
        '"image_std": [0.229, 0.224, 0.225]}.'
    )


def _declared_pixels(preset: str, settings: Config) -> Pixels | None:
    if "mean" in (timm := settings.get("pretrained_cfg", {})):
        return Pixels.standardised(timm["mean"], timm["std"], rescale=1 / 255)
    if converter := preset_json(preset, "image_converter.json"):
        scale, offset = (converter["config"].get(key) for key in ("scale", "offset"))
        return Pixels.scaled(scale or 1, offset or 0)
    if processor := preset_json(preset, "preprocessor_config.json"):
        rescale = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", 1) else 1
        if not processor.get("do_normalize", True):
            return Pixels.scaled(rescale, 0)
        if processor.get("image_mean") is not None and processor.get("image_std") is not None:
            return Pixels.standardised(processor["image_mean"], processor["image_std"], rescale)
    return None
