"""Converts the parts of a frozen backbone to LiteRT files."""

from nested_mil_tf.backbones.catalogue import BACKBONES
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.encoders.embedders import Part
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.litert.converting import converted, with_float_layers
from tf_records import storage

_FLOAT_LAYERS_BY_BACKBONE = {spec.name: spec.float_layers for spec in BACKBONES}


def part_path(stem: str, part: str) -> str:
    """Returns the LiteRT file of one of an encoder's parts. All its files begin with `stem`."""
    return f"{stem}_{part}.tflite"


def write_litert_files(encoder: Encoder, stem: str, *, quantised: bool) -> None:
    """Writes a file for each of the encoder's parts. If `quantised`, their weights are int8."""
    for name, part in encoder.parts().items():
        storage.write_bytes(part_path(stem, name), convert_part(part, encoder.config, quantised))


def convert_part(
    part: Part, config: ModelConfig, quantised: bool, with_last_map: bool = False
) -> bytes:
    """Returns a LiteRT file that takes one photo's `pixels` to its `features`.

    If `quantised`, the weights are int8, except in the backbone's first `float_layers`, which would
    lose too much accuracy. `with_last_map` adds that output.
    """

    def features(inputs: Tensors) -> dict[str, "tf.Tensor"]:
        if with_last_map:
            assert part.with_last_map
            return part.with_last_map(inputs["pixels"])
        return {"features": part.function(inputs["pixels"], {})}

    specs = {"pixels": tf.TensorSpec([1, *part.photo_shape], name="pixels")}
    content = converted(features, specs, quantised).content
    float_layer_count = _FLOAT_LAYERS_BY_BACKBONE.get(config.backbone or "", 0)
    if quantised and float_layer_count:
        return with_float_layers(content, converted(features, specs).content, float_layer_count)
    return content
