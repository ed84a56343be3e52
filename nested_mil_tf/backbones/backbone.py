"""A backbone as data: its blocks' definitions and weights, from which working copies are made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nested_mil_tf.backbones.backbone_weights import HeldWeights, StoredWeights
from nested_mil_tf.backbones.small_maps import speed_up_small_maps
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.storage.migrations.backbones import upgrade_backbone
from nested_mil_tf.storage.weights import Weights, variables_by_name
from tf_records import storage
from tf_records.errors import InputError

if TYPE_CHECKING:
    import keras

Embedding = Literal["mean", "flatten", "tokens"]
"""How the last block's output becomes one vector: the mean of its map, the whole map, or a
transformer's first token followed by the mean of the others."""

_MOST_CAUSE_CHARACTERS = 200


@dataclass(frozen=True, eq=False)
class Backbone:
    """Holds a backbone for one size of photo. Runs store its fields under these names.

    It holds no Keras object: `copy_blocks` builds the blocks, and `run` runs them.
    """

    name: str
    image_size: int
    pixel_scale: Sequence[float]
    pixel_offset: Sequence[float]
    """The first block takes `pixel * pixel_scale + pixel_offset`, by colour."""
    embedding: Embedding
    pretrained: bool
    block_shapes: Sequence[Sequence[int]]
    """The shape of each block's output for one photo."""
    block_configs: Sequence[dict[str, Any]]
    """Each block as Keras serialises it."""
    weights: HeldWeights | StoredWeights

    @property
    def depth(self) -> int:
        """Returns the number of blocks."""
        return len(self.block_shapes)

    @property
    def width(self) -> int:
        """Returns the length of an embedding."""
        shape = self.block_shapes[-1]
        if self.embedding == "flatten":
            return math.prod(shape)
        if self.embedding == "tokens":
            return 2 * shape[-1]
        return shape[-1]

    @cached_property
    def fingerprint(self) -> str:
        """Returns a hash of the weights and the preprocessing, and of nothing else."""
        return self.weights.fingerprint(vars(self))

    @property
    def description(self) -> dict[str, Any]:
        """Returns every field but the weights, as plain values."""
        return {name: getattr(self, name) for name in _DESCRIBED_FIELDS}

    def copy_blocks(self, precision: str, any_size: bool = False) -> list[keras.Model]:
        """Builds the blocks with new variables, which are float32 at any precision.

        Only a convolutional backbone can take photos of `any_size`. If it holds no weights, the
        caller must load them into the blocks.
        """
        blocks = [
            _build_block(self.name, _adapt_config(config, precision, any_size))
            for config in self.block_configs
        ]
        if self.weights.blocks:
            for block, weights in zip(blocks, self.weights.blocks, strict=True):
                block_weights(block).restore(weights)
        if not (any_size or tf.config.list_physical_devices("GPU")):
            for block in blocks:
                speed_up_small_maps(block)
        return blocks

    def run(
        self,
        blocks: Sequence[keras.Model],
        inputs: tf.Tensor,
        start: int,
        stop: int | None,
        pooled: bool = True,
    ) -> tf.Tensor:
        """Runs `blocks[start:stop]` on the output of the block before them, or else on pixels.

        If the last block is among them and `pooled`, the result is embeddings [photos, width].
        """
        activations = inputs
        for position in range(self.depth)[start:stop]:
            activations = self.run_block(blocks, position, activations)
            if pooled and position == self.depth - 1:
                activations = self.pool(activations)
        return activations

    def run_block(
        self, blocks: Sequence[keras.Model], position: int, inputs: tf.Tensor
    ) -> tf.Tensor:
        """Runs one block. The first takes pixels from 0 to 255."""
        if position == 0:
            inputs = tf.cast(inputs, tf.float32) * self.pixel_scale + self.pixel_offset
        # Never in training mode: batch statistics would tie a bag's answer to its neighbours.
        return blocks[position](inputs, training=False)

    def pool(self, output: tf.Tensor) -> tf.Tensor:
        """Turns the last block's output into float32 embeddings [photos, width]."""
        output = tf.cast(output, tf.float32)
        if self.embedding == "flatten":
            return tf.reshape(output, [-1, self.width])
        if self.embedding == "tokens":
            return tf.concat([output[:, 0], tf.reduce_mean(output[:, 1:], axis=1)], axis=-1)
        return tf.reduce_mean(output, axis=[1, 2])

    def shares(self, output: tf.Tensor, directions: tf.Tensor) -> tf.Tensor:
        """Returns what each position of the last block's `output` adds to a score, for HiResCAM.

        `directions` [photos, width] is the score's gradient with respect to the embedding. A
        position's share is the dot product of its features with their part of that gradient. The
        pooling's division by the number of positions is left out, since all have it alike. The
        result is [photos, side, side], so a transformer's first token is left out too.
        """
        shape = self.block_shapes[-1]
        channels = shape[-1]
        output = tf.cast(output, tf.float32)
        if self.embedding == "tokens":
            side = math.isqrt(shape[0] - 1)
            output = tf.reshape(output[:, 1:], [-1, side, side, channels])
            directions = directions[:, channels:]
        direction_shape = shape if self.embedding == "flatten" else [1, 1, channels]
        return tf.reduce_sum(output * tf.reshape(directions, [-1, *direction_shape]), axis=-1)

    def embedding_by_position(self, output: np.ndarray) -> np.ndarray:
        """Returns [side, side, width]: what each position of one photo's last map adds to `pool`.

        `shares` is the dot product of this and a gradient, and leaves the same things out.
        """
        channels = output.shape[-1]
        if self.embedding == "tokens":
            side = math.isqrt(len(output) - 1)
            patches = output[1:].reshape(side, side, channels)
            return np.concatenate([np.zeros_like(patches), patches], axis=-1)
        if self.embedding == "flatten":
            by_position = output.reshape(-1, channels)
            each_alone = np.eye(len(by_position), dtype=output.dtype)[..., None] * by_position
            return each_alone.reshape(*output.shape[:2], self.width)
        return output

    def save(self, stem: str) -> None:
        """Writes the weights to `stem`.safetensors, and the rest to `stem`.json."""
        description = self.description | {"fingerprint": self.fingerprint}
        storage.write_json(f"{stem}.json", self.weights.write(f"{stem}.safetensors", description))

    @classmethod
    def load(cls, stem: str) -> Backbone:
        """Opens what `save` wrote. The weights are read, and checked, when they are first needed.

        Raises an InputError if a file is missing or damaged.
        """
        stored = storage.read_json(f"{stem}.json")
        path = f"{stem}.safetensors"
        if not storage.exists(path):
            raise storage.damaged(path, "there is no such file")
        weights: HeldWeights | StoredWeights
        try:
            if "fingerprint" in stored:
                weights = StoredWeights(path, stored)
            else:  # Before format 4 it was not stored, so it must be computed from the weights.
                weight_names = partial(_weight_names, stored["name"])
                stored, arrays = upgrade_backbone(stored, storage.read_arrays(path), weight_names)
                weights = HeldWeights.from_arrays(arrays, stored, path)
            return cls(**{name: stored[name] for name in _DESCRIBED_FIELDS}, weights=weights)
        except KeyError as name:
            raise storage.damaged(f"{stem}.json", f"{name} is not found") from None


_DESCRIBED_FIELDS = [field.name for field in fields(Backbone) if field.name != "weights"]


def block_weights(block: keras.Model) -> Weights:
    """Returns a block's variables under the names that they are stored by."""
    return Weights(variables_by_name({"block": block.weights}))


def dtype_policy(precision: str) -> str:
    """Returns the name of the Keras policy that computes in `precision` on float32 variables."""
    return "float32" if precision == "float32" else f"mixed_{precision}"


def _weight_names(backbone_name: str, config: dict[str, Any]) -> list[str]:
    """Returns the names of a block's weights in order, to convert an earlier release's file."""
    block = _build_block(backbone_name, deepcopy(config))
    return list(block_weights(block).variables)


def _build_block(backbone_name: str, config: dict[str, Any]) -> keras.Model:
    """Builds a block from its serialised form, without its weights. Keras empties `config`."""
    import keras

    from nested_mil_tf.backbones import transformer_layers  # noqa: F401 (stored blocks name them)

    try:
        # Safe mode builds only the classes that Keras knows, and refuses stored code.
        return keras.saving.deserialize_keras_object(config, safe_mode=True)
    except (TypeError, ValueError, AttributeError) as error:
        cause = str(error).strip().partition("\n")[0][:_MOST_CAUSE_CHARACTERS]
        raise InputError(
            f"The backbone {backbone_name} could not be built from its description ({cause}). "
            "Restore the run folder from a copy, or train again."
        ) from error


def _adapt_config(config: Any, precision: str, any_size: bool) -> Any:
    """Returns a copy of a serialised Keras object whose layers and input are all in `precision`.

    If `any_size`, its input's height and width are left open.
    """
    if isinstance(config, list | tuple):
        return [_adapt_config(item, precision, any_size) for item in config]
    if not isinstance(config, dict):
        return config
    adapted = {key: _adapt_config(value, precision, any_size) for key, value in config.items()}
    if config.get("class_name") == "DTypePolicy":
        adapted["config"] = {"name": dtype_policy(precision)}
    elif config.get("class_name") == "InputLayer":
        adapted["config"]["dtype"] = precision
        if any_size:
            adapted["config"]["batch_shape"][1:3] = [None, None]
    return adapted
