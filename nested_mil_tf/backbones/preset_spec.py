"""Reads a preset's spec from its configuration, which is keras-hub's, transformers' or timm's."""

from dataclasses import replace
from typing import Any

from nested_mil_tf.backbones.preset import Preset
from nested_mil_tf.backbones.preset_files import preset_json
from nested_mil_tf.backbones.spec import IMAGENET, BackboneSpec, Pixels, unavailable_error
from tf_records.errors import InputError

Settings = dict[str, Any]

_DINOV2_FAMILIES = {"DINOV2Backbone", "dinov2", "dinov2_with_registers"}
_FAMILIES_WITH_FIXED_POSITIONS = {"ViTBackbone", "vit"}
_DINOV2_PATCHES_ACROSS_A_PHOTO = 12
_DINOV2_PATCHES_ACROSS_FOR_REGIONS = 24
_USUAL_SIZE = 224
# More than most backbones cost, so that `auto` keeps its deadline with one of unknown cost.
_UNKNOWN_GIGAFLOPS = 35.0


def preset_spec(preset: str) -> BackboneSpec:
    """Returns the spec of a keras-hub preset, given by name, address or folder."""
    try:
        return _read_spec(preset)
    except InputError:
        raise
    except Exception as error:  # Hub clients and damaged files share no type of error.
        raise unavailable_error(preset, error) from error


def _read_spec(preset: str) -> BackboneSpec:
    """Makes the spec from config.json, which each of the three libraries lays out its way."""
    config = preset_json(preset, "config.json")
    if config is None:
        raise FileNotFoundError("it has no config.json")
    family = config.get("class_name") or config.get("model_type") or config.get("architecture", "")
    settings = config.get("config", config)
    spec = BackboneSpec(
        name=preset,
        weights=Preset(preset),
        pixels=_pixel_scaling(preset, family, settings),
        gigaflops=_UNKNOWN_GIGAFLOPS,
    )
    return _as_transformer(spec, family, settings) if "patch_size" in settings else spec


def _as_transformer(spec: BackboneSpec, family: str, settings: Settings) -> BackboneSpec:
    """Returns the spec with a transformer's cost, and with sizes that suit its patches."""
    patch = _side(settings["patch_size"])
    only_size = None
    if family in _DINOV2_FAMILIES:
        photo_size = _DINOV2_PATCHES_ACROSS_A_PHOTO * patch
        region_size = _DINOV2_PATCHES_ACROSS_FOR_REGIONS * patch
    elif family in _FAMILIES_WITH_FIXED_POSITIONS:
        only_size = _side(settings.get("image_shape") or settings["image_size"])
        photo_size = region_size = only_size
    else:
        photo_size = region_size = _USUAL_SIZE // patch * patch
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
    """Returns the side of a square, which a configuration gives as a number or as a shape."""
    return size if isinstance(size, int) else size[0]


def _transformer_gigaflops(settings: Settings, patch: int) -> float:
    """Estimates one photo's cost, for a transformer with hidden layers of four times its width."""
    depth = settings.get("num_layers") or settings.get("num_hidden_layers")
    width = settings.get("hidden_dim") or settings.get("hidden_size")
    if not (depth and width):
        return _UNKNOWN_GIGAFLOPS
    tokens = (_USUAL_SIZE / patch) ** 2 + 1
    # A layer has 12 * width ** 2 weights, and a multiplication and an addition count as two.
    dense_operations = 24 * tokens * width**2
    attention_operations = 4 * tokens**2 * width
    return depth * (dense_operations + attention_operations) / 1e9


def _pixel_scaling(preset: str, family: str, settings: Settings) -> Pixels:
    """Returns the scaling that the preset declares, or else the one that all its family uses.

    If there is neither, it raises an InputError and does not guess.
    """
    declared = _declared_scaling(preset, settings)
    # DINOv2 and the first ResNets are published with ImageNet's mean and deviation. ViT, DINOv3
    # and pre-activation ResNets are published with several, so their family settles nothing.
    if family in _DINOV2_FAMILIES and (declared is None or declared.is_close_to(IMAGENET)):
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


def _declared_scaling(preset: str, settings: Settings) -> Pixels | None:
    """Returns the scaling from where timm, keras-hub or transformers would have put it, or None."""
    timm_settings = settings.get("pretrained_cfg", {})
    if "mean" in timm_settings:
        return Pixels.standardised(timm_settings["mean"], timm_settings["std"], rescale=1 / 255)

    if converter := preset_json(preset, "image_converter.json"):
        config = converter["config"]
        return Pixels.scaled(config.get("scale") or 1, config.get("offset") or 0)

    processor = preset_json(preset, "preprocessor_config.json")
    if not processor:
        return None
    rescale = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    if not processor.get("do_normalize", True):
        return Pixels.scaled(rescale, 0)
    if processor.get("image_mean") is None or processor.get("image_std") is None:
        return None
    return Pixels.standardised(processor["image_mean"], processor["image_std"], rescale)
