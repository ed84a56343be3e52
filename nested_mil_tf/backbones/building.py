"""From a spec to a backbone."""

import json
from typing import Any

import keras

from nested_mil_tf.backbones.backbone import Backbone, Embedding, block_weights
from nested_mil_tf.backbones.spec import BackboneSpec
from tf_records.errors import InputError

# keras-hub writes these into its layers' descriptions, and then refuses to read them.
_UNREADABLE_SETTINGS = {"ViTPatchingAndEmbedding": ("num_patches", "num_positions")}


def build_backbone(
    spec: BackboneSpec, image_size: int, seed: int, with_dense: bool = False
) -> Backbone:
    spec.check_size(image_size)
    blocks = spec.weights.blocks(spec.name, image_size, seed)
    return Backbone(
        name=spec.name,
        image_size=image_size,
        pixel_scale=list(spec.pixels.scale),
        pixel_offset=list(spec.pixels.offset),
        embedding=_embedding(spec, blocks[-1]),
        pretrained=spec.pretrained,
        block_shapes=[list(block.outputs[0].shape[1:]) for block in blocks],
        block_configs=[_description(spec.name, block) for block in blocks],
        block_weights=[block_weights(block).state() for block in blocks],
        dense_weights=spec.dense_weights(spec.name) if with_dense and spec.dense_weights else {},
    )


def _description(name: str, block: keras.Model) -> dict[str, Any]:
    try:
        described = json.loads(json.dumps(keras.saving.serialize_keras_object(block)))
    except (AttributeError, TypeError) as error:
        raise InputError(
            f"--backbone={name} can't be stored in a run, because keras-hub fails to describe its "
            f"layers ({error}). Use another, such as resnet18 or dinov2_small."
        ) from error
    for layer in described["config"]["layers"]:
        for setting in _UNREADABLE_SETTINGS.get(layer["class_name"], ()):
            layer["config"].pop(setting, None)
    return described


def _embedding(spec: BackboneSpec, last_block: keras.Model) -> Embedding:
    if len(last_block.outputs[0].shape) == 3:
        return "tokens"
    return "flatten" if spec.flattened else "mean"
