"""A backbone as data: block definitions and weights, from which working copies are made."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones import transformer_layers  # noqa: F401 (stored blocks name them)
from nested_mil_tf.backbones.small_maps import speed_up_small_maps
from nested_mil_tf.storage import version_1
from nested_mil_tf.storage.weights import Arrays, Weights, by_name
from tf_records import storage
from tf_records.errors import InputError

Embedding = Literal["mean", "flatten", "tokens"]


@dataclass(frozen=True, eq=False)
class Backbone:
    name: str
    image_size: int
    pixel_scale: Sequence[float]
    pixel_offset: Sequence[float]
    embedding: Embedding
    pretrained: bool
    block_shapes: Sequence[Sequence[int]]
    """Each block's output for one photo."""
    block_configs: Sequence[dict[str, Any]]
    block_weights: Sequence[Arrays]
    dense_weights: Arrays = field(default_factory=dict)
    """Of its fully connected layers, if the design uses them."""

    @property
    def depth(self) -> int:
        return len(self.block_configs)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the weights and the preprocessing, and with nothing else."""
        preprocessing = [self.image_size, self.pixel_scale, self.pixel_offset, self.embedding]
        digest = hashlib.sha256(json.dumps(preprocessing).encode())
        for weights in (*self.block_weights, self.dense_weights):
            for weight in weights.values():
                digest.update(np.ascontiguousarray(weight).data)
        return digest.hexdigest()[:16]

    def copy_blocks(self, precision: str, any_size: bool = False) -> list[keras.Model]:
        """New blocks with their own variables, which are float32 at any precision.

        Only a convolutional backbone can take photos of `any_size`.
        """
        policy = "float32" if precision == "float32" else f"mixed_{precision}"
        blocks = []
        for config, weights in zip(self.block_configs, self.block_weights, strict=True):
            try:
                # Safe mode builds Keras's own classes only, and refuses stored code.
                block = keras.saving.deserialize_keras_object(
                    _with_policy(config, policy, any_size), safe_mode=True
                )
            except (TypeError, ValueError, AttributeError) as error:
                cause = str(error).strip().partition("\n")[0][:200]
                raise InputError(
                    f"The backbone {self.name} could not be built from its description ({cause}). "
                    "Restore the run folder from a copy, or train again."
                ) from error
            block_weights(block).restore(weights)
            if not (any_size or tf.config.list_physical_devices("GPU")):
                speed_up_small_maps(block)
            blocks.append(block)
        return blocks

    def run(
        self,
        blocks: Sequence[keras.Model],
        flowing: tf.Tensor,
        start: int,
        stop: int | None,
        pooled: bool = True,
    ) -> tf.Tensor:
        """Runs `blocks[start:stop]`. Pixels enter block 0; the last gives embeddings or maps."""
        for position in range(self.depth)[start:stop]:
            flowing = self.run_block(blocks, position, flowing)
            if pooled and position == self.depth - 1:
                flowing = self._embed(flowing)
        return flowing

    def run_block(
        self, blocks: Sequence[keras.Model], position: int, given: tf.Tensor
    ) -> tf.Tensor:
        if position == 0:
            given = tf.cast(given, tf.float32) * self.pixel_scale + self.pixel_offset
        # Never in training mode: batch statistics would tie a bag's answer to its neighbours.
        return blocks[position](given, training=False)

    @property
    def width(self) -> int:
        """Of an embedding."""
        shape = self.block_shapes[-1]
        if self.embedding == "flatten":
            return int(np.prod(shape))
        return shape[-1] * (2 if self.embedding == "tokens" else 1)

    def _embed(self, output: tf.Tensor) -> tf.Tensor:
        output = tf.cast(output, tf.float32)
        if self.embedding == "flatten":
            return tf.reshape(output, [-1, self.width])
        if self.embedding == "tokens":
            return tf.concat([output[:, 0], tf.reduce_mean(output[:, 1:], axis=1)], axis=-1)
        return tf.reduce_mean(output, axis=[1, 2])

    def shares(self, output: tf.Tensor, directions: tf.Tensor) -> tf.Tensor:
        """[photos, side, side]: what each point of the last map adds to its photo's embedding
        along `directions` [photos, width], but for a common factor. A class token is at none."""
        shape, output = self.block_shapes[-1], tf.cast(output, tf.float32)
        if self.embedding == "tokens":
            side = math.isqrt(shape[0] - 1)
            output = tf.reshape(output[:, 1:], [-1, side, side, shape[-1]])
            directions = directions[:, shape[-1] :]
        each = shape if self.embedding == "flatten" else [1, 1, shape[-1]]
        return tf.reduce_sum(output * tf.reshape(directions, [-1, *each]), axis=-1)

    def save(self, stem: str) -> None:
        """Writes `stem`.safetensors and `stem`.json."""
        arrays = {
            f"{block}/{name}": weight
            for block, weights in enumerate(self.block_weights)
            for name, weight in weights.items()
        }
        arrays |= {f"dense/{name}": weight for name, weight in self.dense_weights.items()}
        storage.write_arrays(f"{stem}.safetensors", arrays)
        described = {key: getattr(self, key) for key in self.__dataclass_fields__}
        described["block_weights"] = [list(weights) for weights in self.block_weights]
        described["dense_weights"] = list(self.dense_weights)
        storage.write_json(f"{stem}.json", described)

    @classmethod
    def load(cls, stem: str) -> "Backbone":
        described = storage.read_json(f"{stem}.json")
        arrays = storage.read_arrays(f"{stem}.safetensors")
        try:
            described["block_weights"] = [
                {name: arrays[f"{block}/{name}"] for name in version_1.weight_names(listed)}
                for block, listed in enumerate(described["block_weights"])
            ]
            described["dense_weights"] = {
                name: arrays[f"dense/{name}"] for name in described.get("dense_weights", ())
            }
        except KeyError as name:
            raise storage.damaged(f"{stem}.safetensors", f"it lacks {name}") from None
        return cls(**described)


def block_weights(block: keras.Model) -> Weights:
    return Weights(by_name({"block": block.weights}))


def _with_policy(config: Any, policy: str, any_size: bool) -> Any:
    """A serialised Keras object whose layers, and whose input, all compute under `policy`."""
    if isinstance(config, list | tuple):
        return [_with_policy(part, policy, any_size) for part in config]
    if not isinstance(config, dict):
        return config
    changed = {key: _with_policy(value, policy, any_size) for key, value in config.items()}
    if config.get("class_name") == "DTypePolicy":
        changed["config"] = {"name": policy}
    elif config.get("class_name") == "InputLayer":
        changed["config"]["dtype"] = policy.removeprefix("mixed_")
        if any_size:
            changed["config"]["batch_shape"][1:3] = [None, None]
    return changed
