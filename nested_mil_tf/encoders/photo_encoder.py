"""What the encoders that run a backbone over photos share."""

import json
import zlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.encoders.base import Encoder, Instances, Part, Tensors
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.encoders.feature_cache import cached_features
from nested_mil_tf.encoders.quantised import in_int8, int8_features, lite_file
from tf_records.pipeline.dataset import Framing, RepeatedPhotos, pixel_batches
from tf_records.records import Records

# Raise it when the same photo, weights and plan would give other features.
_FEATURES_VERSION = 1

Compiled = Callable[[tf.Tensor, np.ndarray | None], np.ndarray]
"""Takes a batch of photos, and any proposals, to features."""


@dataclass(frozen=True, kw_only=True, eq=False)
class PhotoEncoder(Encoder):
    same_units = True

    backbone: Backbone
    scaled_size: int

    @property
    def framing(self) -> Framing:
        return Framing(self.backbone.image_size, self.scaled_size)

    @property
    def largest_side(self) -> int:
        return self.backbone.image_size

    def from_request(self, scaled: tf.Tensor, encoded: tf.Tensor) -> tf.Tensor:
        """What `raw` would give, from the usable photos at `scaled_size` and as they came."""
        return self.framing.crop(scaled)

    @cached_property
    def key(self) -> str:
        plan = zlib.crc32(json.dumps(self.plan()).encode()) if self.frozen else "pixels"
        precision = "int8" if in_int8(self.config) else self.config.precision
        parts = (self.backbone.fingerprint, self.scaled_size, precision, plan)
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
        return self.backbone.copy_blocks(self.config.precision)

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
        pixels = 2**19 if self.backbone.embedding == "tokens" else 2**20
        return int(np.clip(pixels // self.framing.size**2, 1, 64))

    @cached_property
    def compiled(self) -> Callable[[str | None], Compiled]:
        """For a device, once."""
        return cache(self._compiled)

    def _compiled(self, device: str | None) -> Compiled:
        """For batches of one size. On a CPU, XLA pays only for transformers in float32."""
        if in_int8(self.config):
            exact = replace(self, config=replace(self.config, precision="float32"))
            return int8_features(
                self.key, lambda: lite_file(exact.parts()["whole"], self.config, True)
            )
        uses_xla = self.backbone.embedding == "tokens" and self.config.precision == "float32"
        with tf.device(device):
            blocks = self.copy_blocks() if device else self.blocks

        @tf.function(autograph=False, jit_compile=uses_xla)
        def encode(pixels: tf.Tensor, proposals: tf.Tensor | None) -> tf.Tensor:
            extras = {} if proposals is None else {"regions": proposals}
            return self.features(blocks, pixels, extras)

        def on_device(pixels: tf.Tensor, proposals: np.ndarray | None) -> np.ndarray:
            with tf.device(device):
                return encode(pixels, proposals).numpy().astype(self.dtype)

        return on_device

    def parts(self) -> dict[str, Part]:
        if not self.frozen:
            return {}
        # Blocks that were first made inside a graph would never be given their weights.
        whole = partial(self.features, self.blocks, extras={})
        return {"whole": Part(whole, [1, *[self.backbone.image_size] * 2, 3])}

    def proposals(self, records: Records) -> np.ndarray | None:
        """By row, if it takes any."""
        return None

    def raw(self, records: Records, rows: np.ndarray) -> Instances:
        return partial(pixel_batches, records, self.framing)

    def encoded(self, records: Records, rows: np.ndarray, workers: EncodingWorkers) -> Instances:
        if not self.frozen:
            return RepeatedPhotos(records, self.framing, rows)
        proposals = self.proposals(records)
        return workers.store(
            rows, partial(cached_features, records, self, proposals, workers.devices)
        )
