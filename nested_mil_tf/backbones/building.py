"""From a spec to a backbone."""

import json

import keras

from nested_mil_tf.backbones.backbone import Backbone, Embedding
from nested_mil_tf.backbones.spec import BackboneSpec


def build_backbone(spec: BackboneSpec, image_size: int, seed: int) -> Backbone:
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
        block_configs=[
            json.loads(json.dumps(keras.saving.serialize_keras_object(block))) for block in blocks
        ],
        block_weights=[block.get_weights() for block in blocks],
    )


def _embedding(spec: BackboneSpec, last_block: keras.Model) -> Embedding:
    if len(last_block.outputs[0].shape) == 3:
        return "tokens"
    return "flatten" if spec.flattened else "mean"
