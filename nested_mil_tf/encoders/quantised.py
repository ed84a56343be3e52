"""Which backbones compute in int8, which on a CPU is faster than float32."""

from dataclasses import replace

from nested_mil_tf.backbones.catalogue import BACKBONES
from nested_mil_tf.config import BackbonePrecision, ModelConfig
from tf_records.errors import InputError

# The backbones on whose int8 features a head was measured to answer as well as on float32 ones.
_INT8_BACKBONES = {spec.name for spec in BACKBONES if spec.trains_in_int8}


def in_int8(config: ModelConfig) -> bool:
    """Whether a member with this config has its features computed in int8.

    That takes a frozen backbone that suits int8 and sees whole photos, and a config that allows it.
    """
    has_regions = config.sees_regions  # True for regions or squares, with or without boxes.
    is_frozen_and_whole = not (config.fine_tune or has_regions)
    return config.may_quantise and is_frozen_and_whole and config.backbone in _INT8_BACKBONES


def training_precision(*configs: ModelConfig) -> BackbonePrecision:
    """Returns the precision in which a run's members trained. It is int8 only if all did."""
    return "int8" if all(map(in_int8, configs)) else configs[0].precision


def in_precision(config: ModelConfig, precision: BackbonePrecision) -> ModelConfig:
    """Returns the config with its backbone in this precision, or in float32 if int8 won't suit."""
    if precision == "int8":
        return replace(config, precision="float32", may_quantise=True)
    return replace(config, precision=precision, may_quantise=False)


def float32_config(config: ModelConfig) -> ModelConfig:
    """Returns the config with float32 features, which is how a model is served by default."""
    return in_precision(config, "float32")


def check_suits_int8(config: ModelConfig) -> None:
    """Raises an InputError unless this config's backbone can compute in int8."""
    if in_int8(in_precision(config, "int8")):
        return
    if config.fine_tune:
        problem = "this model fine-tunes its backbone"
    elif config.sees_regions:
        problem = "this model looks at regions"
    else:
        problem = f"this model has {config.backbone or 'no backbone'}"
    raise InputError(
        f"--precision=int8 is for whole photos and a frozen backbone, one of "
        f"{', '.join(sorted(_INT8_BACKBONES))}, and {problem}. Remove it."
    )
