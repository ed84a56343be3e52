"""What the encoders that run a backbone over photos share."""

import json
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.inputs.base import Encoder, Instances, Tensors
from nested_mil_tf.inputs.feature_cache import cached_features
from nested_mil_tf.inputs.feature_store import FeatureStore
from tf_records.layouts import Layout
from tf_records.pipelines import Framing, pixel_batches
from tf_records.records import Records

# Raise it when the same photo, weights and plan would give other features.
_FEATURES_VERSION = 1


@dataclass(frozen=True, kw_only=True, eq=False)
class PhotoEncoder(Encoder):
    same_units = True

    backbone: Backbone
    scaled_size: int

    @property
    def framing(self) -> Framing:
        return Framing(self.backbone.image_size, self.scaled_size)

    @cached_property
    def key(self) -> str:
        plan = zlib.crc32(json.dumps(self.plan()).encode()) if self.frozen else "pixels"
        parts = (self.backbone.fingerprint, self.scaled_size, self.design.precision, plan)
        return "-".join(map(str, [*parts, _FEATURES_VERSION]))

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one photo's features; -1 stands for the number of regions."""

    @property
    def dtype(self) -> np.dtype:
        """Of stored features."""
        return np.dtype("float32")

    @cached_property
    def blocks(self) -> Sequence[keras.Model]:
        return self.copy_blocks() if self.frozen else []

    def copy_blocks(self) -> list[keras.Model]:
        return self.backbone.copy_blocks(self.design.precision)

    @abstractmethod
    def features(
        self, blocks: Sequence[keras.Model], pixels: tf.Tensor, extras: Tensors
    ) -> tf.Tensor:
        """Takes [photos, size, size, 3] in [0, 255]."""

    def __call__(self, instances: tf.Tensor, extras: Tensors) -> tf.Tensor:
        if not self.frozen:
            return tf.cast(instances, tf.float32)
        return self.features(self.blocks, instances, extras)

    @property
    def batch_size(self) -> int:
        """A transformer's activations leave the processor's cache at far fewer photos."""
        pixels = 2**18 if self.backbone.embedding == "tokens" else 2**20
        return int(np.clip(pixels // self.framing.size**2, 1, 64))

    def compiled(self) -> Callable[[tf.Tensor, np.ndarray | None], tf.Tensor]:
        """For batches of one size. XLA pays for transformers, and slows convolutions on a CPU."""
        blocks = self.blocks

        def encode(pixels: tf.Tensor, proposals: tf.Tensor | None) -> tf.Tensor:
            return self.features(
                blocks, pixels, {} if proposals is None else {"regions": proposals}
            )

        return tf.function(encode, autograph=False, jit_compile=self.backbone.embedding == "tokens")

    def proposals(self, records: Records) -> np.ndarray | None:
        """By row, if it takes any."""
        return None

    def raw(self, records: Records, rows: np.ndarray) -> Instances:
        def load(layouts: Sequence[Layout]) -> Iterator[tf.Tensor]:
            wanted = ((layout.rows, layout.crops) for layout in layouts)
            return (
                tf.cast(own, tf.float32) for own in pixel_batches(records, self.framing, wanted)
            )

        return load

    def encoded(self, records: Records, rows: np.ndarray) -> Instances:
        if not self.frozen:
            return self.raw(records, rows)
        proposals = self.proposals(records)
        return FeatureStore(rows, partial(cached_features, records, self, proposals))
