"""Builds a `Backbone` from its spec, and keeps a copy on disk so that a later command is quick."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nested_mil_tf.backbones.backbone import Backbone, Embedding, block_weights
from nested_mil_tf.backbones.backbone_weights import HeldWeights, StoredWeights
from nested_mil_tf.backbones.spec import BackboneSpec
from nested_mil_tf.storage import cache_folder
from tf_records.errors import InputError

if TYPE_CHECKING:
    import keras

# Raise it when a copy in the cache must not be used, as when the same weights build differently.
_CACHE_VERSION = 3
# keras-hub writes these settings into its layers' configurations, and then refuses to read them.
_UNREADABLE_SETTINGS = {"ViTPatchingAndEmbedding": ("num_patches", "num_positions")}


def build_backbone(
    spec: BackboneSpec, image_size: int, seed: int, with_dense: bool = False
) -> Backbone:
    """Reads a backbone's weights, and those of its fully connected layers if `with_dense`."""
    spec.check_size(image_size)
    blocks = spec.weights.blocks(spec.name, image_size, seed)
    dense_weights = spec.dense_weights(spec.name) if with_dense and spec.dense_weights else {}
    return Backbone(
        name=spec.name,
        image_size=image_size,
        pixel_scale=list(spec.pixels.scale),
        pixel_offset=list(spec.pixels.offset),
        embedding=choose_embedding(blocks[-1], spec.flattened),
        pretrained=spec.pretrained,
        block_shapes=[list(block.outputs[0].shape[1:]) for block in blocks],
        block_configs=[serialise_block(spec.name, block) for block in blocks],
        weights=HeldWeights([block_weights(block).state() for block in blocks], dense_weights),
    )


def load_or_build(spec: BackboneSpec, image_size: int, build: Callable[[], Backbone]) -> Backbone:
    """Returns the cache's copy of a backbone, or else calls `build` and keeps its result there.

    A copy that is missing, damaged or can't be written only costs the time to build again.
    """
    key = hashlib.sha256(repr((spec.weights, spec.pixels, _CACHE_VERSION)).encode()).hexdigest()
    stem = os.path.join(cache_folder(), "backbones", f"{spec.name}-{image_size}-{key[:8]}")

    def build_and_keep() -> Backbone:
        backbone = build()
        with suppress(InputError, OSError):
            backbone.save(stem)
        return backbone

    def rebuild_weights() -> HeldWeights:
        rebuilt = build_and_keep()
        # Another processor may round the folded weights otherwise.
        if rebuilt.fingerprint != kept.fingerprint:
            raise InputError(f"{stem} was damaged, and has been replaced. Run the command again.")
        return HeldWeights(rebuilt.weights.blocks, rebuilt.weights.dense)

    with suppress(InputError, OSError):
        kept = Backbone.load(stem)
        if isinstance(kept.weights, StoredWeights):
            return replace(kept, weights=replace(kept.weights, replacement=rebuild_weights))
    return build_and_keep()


def serialise_block(backbone_name: str, block: keras.Model) -> dict[str, Any]:
    """Returns the JSON from which Keras can build the block again, without its weights."""
    import keras

    try:
        config = json.loads(json.dumps(keras.saving.serialize_keras_object(block)))
    except (AttributeError, TypeError) as error:
        raise InputError(
            f"--backbone={backbone_name} can't be stored in a run, because keras-hub fails to "
            f"describe its layers ({error}). Use another, such as resnet18 or dinov2_small."
        ) from error
    drop_unreadable_settings(config["class_name"], config["config"])
    return config


def drop_unreadable_settings(class_name: str, config: dict[str, Any]) -> None:
    """Removes what Keras could not read back from a layer's config, and from those inside it."""
    for setting in _UNREADABLE_SETTINGS.get(class_name, ()):
        config.pop(setting, None)
    if class_name in ("Functional", "Sequential"):
        for layer in config["layers"]:
            drop_unreadable_settings(layer["class_name"], layer["config"])


def choose_embedding(last_block: keras.Model, flattened: bool) -> Embedding:
    """Returns how the last block's output, which is a vector, tokens or a map, becomes a vector."""
    rank = len(last_block.outputs[0].shape)
    if rank == 3:
        return "tokens"
    return "flatten" if flattened or rank == 2 else "mean"
