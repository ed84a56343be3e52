"""Training on int8 features, which LiteRT computes faster than TensorFlow does float32 ones."""

from dataclasses import replace

from nested_mil_tf.backbones.catalogue import BACKBONES
from nested_mil_tf.config import ModelConfig

# The backbones on whose int8 features a head was measured to answer as well as on float32 ones.
_INT8_BACKBONES = {spec.name for spec in BACKBONES if spec.trains_in_int8}


def in_int8(config: ModelConfig) -> bool:
    """Whether a member with this config has its features computed in int8.

    That takes a frozen backbone that suits int8 and sees whole photos, and a config that allows it.
    """
    has_regions = config.sees_regions  # True for regions or squares, with or without boxes.
    is_frozen_and_whole = not (config.fine_tune or has_regions)
    return config.may_quantise and is_frozen_and_whole and config.backbone in _INT8_BACKBONES


def float32_config(config: ModelConfig) -> ModelConfig:
    """Returns the config with float32 features, which is how a model is served by default."""
    return replace(config, precision="float32", may_quantise=False)
