"""A frozen backbone in LiteRT: for a light export, and in int8 for training's features."""

import os
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.catalogue import BACKBONES
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Part, Tensors
from nested_mil_tf.litert.converting import converted
from nested_mil_tf.litert.float_layers import with_float_layers
from nested_mil_tf.litert.graph import Graph
from nested_mil_tf.storage.cache_folder import cache_folder
from tf_records import storage

_FLOAT_LAYERS = {spec.name: spec.float_layers for spec in BACKBONES}
_MEASURED = {spec.name for spec in BACKBONES if spec.trains_in_int8}


def in_int8(config: ModelConfig) -> bool:
    sees_whole_photos = not (config.fine_tune or config.can_use_boxes)
    return config.may_quantise and sees_whole_photos and config.backbone in _MEASURED


def unquantised(config: ModelConfig) -> ModelConfig:
    """Returns the design as a model serves it by default."""
    return replace(config, precision="float32", may_quantise=False)


def lite_file(part: Part, config: ModelConfig, quantised: bool) -> bytes:
    def features(inputs: Tensors) -> dict[str, tf.Tensor]:
        return {"features": part.function(inputs["pixels"])}

    specs = {"pixels": tf.TensorSpec(part.shape, name="pixels")}
    content, _ = converted(features, specs, quantised)
    if count := quantised and _FLOAT_LAYERS.get(config.backbone or ""):
        return with_float_layers(content, converted(features, specs)[0], count)
    return content


def int8_features(key: str, convert: Callable[[], bytes]) -> Callable[..., np.ndarray]:
    """Converting takes as long as some hundreds of photos, so the file is kept by `key`."""
    path = os.path.join(cache_folder(), "backbones", f"{key}.tflite")
    if not os.path.exists(path):
        storage.write_bytes(path, convert())
    graph = Graph(path, ["features"], is_backbone=True)

    def features(photos: tf.Tensor, proposals: None) -> np.ndarray:
        return np.concatenate([graph({"pixels": own[None]})["features"] for own in photos.numpy()])

    return features
