"""What the encoders that run a backbone over photos share.

tf_records' pipeline imports TensorFlow, so it is imported only where photos are read through it.
"""

from __future__ import annotations

import json
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.encoders.base import Encoder, InstanceLoader, Tensors
from nested_mil_tf.encoders.embedders import (
    WHOLE_PHOTO_PART,
    CachedEmbedder,
    Embedder,
    EmbedderSpec,
    LiteRtRuntime,
    Part,
    PhotoBatch,
    PhotoEmbedder,
)
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.encoders.feature_cache import cached_features
from nested_mil_tf.encoders.feature_store import FeatureStore, RowFeatures
from nested_mil_tf.encoders.keras_runtime import KerasRuntime, Padding
from nested_mil_tf.encoders.litert_cache import cached_runtime
from nested_mil_tf.encoders.quantised import in_int8
from nested_mil_tf.layers.gpus import visible_gpus
from nested_mil_tf.layers.threads import core_count, map_ahead, run_concurrently
from nested_mil_tf.lazy_imports import tf
from tf_records.progress import progress
from tf_records.records import Records

if TYPE_CHECKING:
    import keras

    from tf_records.pipeline.dataset import Framing

# Raise it when the same photo, weights and plan would give other features.
_FEATURES_VERSION = 1
# Change it when only the features in int8 would be others.
_INT8_FEATURES = "int8_2"
_MOST_PHOTOS_A_BATCH = 64
_PIXELS_A_BATCH = 2**20
# A transformer's activations leave the processor's cache at far fewer photos.
_PIXELS_A_TRANSFORMER_BATCH = 2**19
# A GPU needs large batches to keep busy. Those of photos above 256 px are smaller.
MOST_PHOTOS_A_GPU_BATCH = 128
_PIXELS_A_GPU_BATCH = 2**23


@dataclass(frozen=True, kw_only=True, eq=False)
class PhotoEncoder(Encoder):
    """Scales and crops photos, and runs a backbone on them. A subclass says which features."""

    same_units = True
    embedder_type: ClassVar[type[PhotoEmbedder]] = PhotoEmbedder

    backbone: Backbone
    scaled_size: int
    """The side that a photo is scaled to. The backbone's square is then cropped from it."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Returns the shape of one photo's features, with -1 for the number of proposals."""

    @property
    def dtype(self) -> np.dtype:
        """Returns the type in which features are stored."""
        return np.dtype("float32")

    @abstractmethod
    def features(
        self, blocks: Sequence[keras.Model], pixels: tf.Tensor, extras: Tensors
    ) -> tf.Tensor:
        """Runs `blocks` on [photos, size, size, 3] from 0 to 255, and returns [photos, *shape]."""

    @cached_property
    def key(self) -> str:
        """Returns a text that names all that its features depend on. The cache uses it too.

        An encoder that is not frozen gives pixels, so its plan does not count.
        """
        plan = zlib.crc32(json.dumps(self.plan()).encode()) if self.frozen else "pixels"
        precision = _INT8_FEATURES if in_int8(self.config) else self.config.precision
        fingerprint = self.backbone.fingerprint
        return f"{fingerprint}-{self.scaled_size}-{precision}-{plan}-{_FEATURES_VERSION}"

    @property
    def framing(self) -> Framing:
        """Returns how a photo is scaled and cropped inside a graph."""
        from tf_records.pipeline.dataset import Framing

        return Framing(self.backbone.image_size, self.scaled_size)

    @property
    def largest_side(self) -> int:
        """Returns the most pixels across that its backbone sees of a photo."""
        return self.backbone.image_size

    @cached_property
    def blocks(self) -> Sequence[keras.Model]:
        """Returns the blocks, which are built on first use. A fine-tuned network has its own."""
        return self.copy_blocks() if self.frozen else []

    def copy_blocks(self) -> list[keras.Model]:
        """Builds the blocks that `features` takes, with new variables."""
        return self.backbone.copy_blocks(self.config.precision)

    def __call__(self, instances: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Runs the backbone on cropped pixels. If the network fine-tunes it, passes them on."""
        if not self.frozen:
            return tf.cast(instances, tf.float32)
        return self.features(self.blocks, instances, extras)

    def from_request(self, scaled: tf.Tensor, encoded: tf.Tensor) -> tf.Tensor:
        """Turns a SavedModel request's photos into what `__call__` takes: their centre crops.

        `scaled` is their pixels at `scaled_size`. `encoded` is their files, for a subclass that
        decodes them itself.
        """
        return self.framing.crop(scaled)

    # Training reads photos from the records, by row.

    def proposals(self, records: Records) -> np.ndarray | None:
        """Returns every row's region proposals [rows, regions, 4], if it takes any."""
        return None

    def raw(self, records: Records, rows: np.ndarray) -> InstanceLoader:
        """Returns a loader of scaled and cropped pixels. It can load any row, so ignores `rows`."""
        from tf_records.pipeline.dataset import pixel_batches

        return partial(pixel_batches, records, self.framing)

    def feature_store(
        self, records: Records, rows: np.ndarray, workers: EncodingWorkers
    ) -> FeatureStore:
        """Returns a store that reads the feature cache, and computes what the cache lacks."""
        return workers.store(rows, partial(cached_features, records, self, workers.devices))

    def encoded(
        self, records: Records, rows: np.ndarray, workers: EncodingWorkers
    ) -> InstanceLoader:
        """Returns a loader of features, or of pixels if the network fine-tunes the backbone."""
        if self.frozen:
            return self.feature_store(records, rows, workers)
        from tf_records.pipeline.dataset import RepeatedPhotos

        return RepeatedPhotos(records, self.framing, rows)

    @property
    def batch_size(self) -> int:
        """Returns how many photos are encoded at once, unless the device runs out of memory."""
        photo_pixels = self.backbone.image_size**2
        if visible_gpus() and not in_int8(self.config):
            return int(np.clip(_PIXELS_A_GPU_BATCH // photo_pixels, 1, MOST_PHOTOS_A_GPU_BATCH))
        is_transformer = self.backbone.embedding == "tokens"
        pixels = _PIXELS_A_TRANSFORMER_BATCH if is_transformer else _PIXELS_A_BATCH
        size = int(np.clip(pixels // photo_pixels, 1, _MOST_PHOTOS_A_BATCH))
        if not self._suits_litert:
            return size
        # LiteRT may give each core photos of its own.
        return core_count() * max(size // core_count(), 2)

    def compute_features(
        self,
        records: Records,
        rows: np.ndarray,
        crop: int,
        devices: Sequence[str | None],
        show_progress: bool = True,
    ) -> Iterator[RowFeatures]:
        """Yields the features of one crop of these rows, batch by batch. It uses no feature cache.

        Each of the `devices` encodes a batch at the same time, while the next batches are decoded.
        There must be a row.
        """
        if in_int8(self.config):
            devices = [None]  # It is computed on the CPU, whichever are named.
        embedders = [self._training_embedder(device) for device in devices]
        size = self.batch_size
        row_batches = np.split(rows, range(size, len(rows), size))
        title = f"Features ({self.backbone.name}, {self.largest_side} px)"
        shown = (
            progress(row_batches, title, len(row_batches), "batches")
            if show_progress
            else row_batches
        )
        contents = records.read_photos(rows)
        proposals = self.proposals(records)
        if proposals is None:
            proposals = np.zeros((records.row_count, 0, 4), np.float32)

        def read_batch(batch_rows: np.ndarray) -> PhotoBatch:
            batch_contents = list(islice(contents, len(batch_rows)))
            photos = PhotoBatch(batch_contents, proposals[batch_rows], crop)
            photos.scaled(self.scaled_size)  # The batch keeps them.
            return photos

        batches = zip(shown, map_ahead(read_batch, row_batches, len(devices)), strict=True)

        while concurrent_batches := list(islice(batches, len(devices))):
            # The last round may have fewer batches than devices.
            jobs = [
                partial(embedder.embed, photos)
                for embedder, (_, photos) in zip(embedders, concurrent_batches, strict=False)
            ]
            for (batch_rows, _), features in zip(
                concurrent_batches, run_concurrently(jobs), strict=True
            ):
                yield RowFeatures(batch_rows, features.astype(self.dtype, copy=False))

    @cached_property
    def _training_embedder(self) -> Callable[[str | None], Embedder]:
        """Returns `_embedder_on` with a cache, so that a device builds only one graph."""
        return cache(partial(self._embedder_on, padding="full_batch"))

    def _embedder_on(self, device: str | None, padding: Padding) -> Embedder:
        """Makes an embedder that runs the backbone by LiteRT if it can, and otherwise by Keras."""
        if device is None and self._suits_litert and self._litert_runtime:
            return self.embedder_type(self.spec, self._litert_runtime)
        with tf.device(device):
            # A named device gets its own copy of the weights.
            parts = (replace(self) if device else self).parts()
        # XLA pays only for transformers in float32, and compiles anew for every size of batch.
        is_float32_transformer = (
            self.backbone.embedding == "tokens" and self.config.precision == "float32"
        )
        uses_xla = is_float32_transformer and padding == "full_batch"
        keras_runtime = KerasRuntime(parts, self.batch_size, padding, device, uses_xla)
        return self.embedder_type(self.spec, keras_runtime)

    @cached_property
    def _litert_runtime(self) -> LiteRtRuntime | None:
        """Returns the runtime of its file in the cache, or None if it can't have one."""
        return cached_runtime(self)

    @property
    def _suits_litert(self) -> bool:
        """Whether LiteRT should run it: on frozen whole photos, in int8 or in float32 on a CPU."""
        if in_int8(self.config):
            return True
        is_frozen_and_whole = self.frozen and not self.has_regions
        return is_frozen_and_whole and self.config.precision == "float32" and not visible_gpus()

    # Prediction embeds prepared photos.

    @property
    def spec(self) -> EmbedderSpec:
        """Returns the spec of its features, or that of pixels if the backbone is fine-tuned."""
        if not self.frozen:
            return self._pixel_spec
        size = self.backbone.image_size
        return EmbedderSpec(self.shape, [WHOLE_PHOTO_PART], size, self.scaled_size)

    @property
    def _pixel_spec(self) -> EmbedderSpec:
        """Returns the spec of an embedder that gives cropped pixels, and runs no backbone."""
        size = self.backbone.image_size
        return EmbedderSpec((size, size, 3), image_size=size, scaled_size=self.scaled_size)

    def parts(self) -> dict[str, Part]:
        """Returns `features` as the only part, or nothing if the backbone is fine-tuned."""
        if not self.frozen:
            return {}
        # The blocks are built here: if first made inside a graph, they would never get weights.
        features = partial(self.features, self.blocks)
        return {WHOLE_PHOTO_PART: Part(features, self._pixel_spec.shape)}

    def embedder(self) -> Embedder:
        """Returns an embedder for batches of any size. Fine-tuning gets pixels."""
        if not self.frozen:
            return self.pixel_embedder()
        return self._embedder_on(None, padding="power_of_two" if visible_gpus() else "none")

    def convert_ahead(self) -> None:
        if self._suits_litert:
            cached_runtime(self)

    def cached_embedder(
        self, records: Records, rows: np.ndarray, workers: EncodingWorkers
    ) -> Embedder:
        """Returns an embedder that looks up whole photos' features by each photo's hash.

        Any other encoder gets the usual embedder: pixels are not cached, and two rows with the same
        photo may have different regions.
        """
        if not self.frozen or self.has_regions:
            return self.embedder()
        rows_by_hash = {records.photo_hashes[row]: row for row in rows.tolist()}
        return CachedEmbedder(self.spec, self.feature_store(records, rows, workers), rows_by_hash)

    def pixel_embedder(self) -> Embedder:
        return PhotoEmbedder(self._pixel_spec, runtime=None)
