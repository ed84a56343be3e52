"""Computes an encoder's features of new cases, in Python.

A run, the feature cache and a light export differ only in the `Embedder` that they use:

    by Keras         PhotoEmbedder(spec, KerasRuntime(parts))
    by LiteRT        PhotoEmbedder(spec, LiteRtRuntime(paths))
    from the cache   CachedEmbedder(spec, store, rows_by_hash)

Only the first imports TensorFlow.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from PIL import Image

from nested_mil_tf.encoders.feature_store import FeatureStore
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.litert.graph import Graph
from tf_records.photos.resizing import resize_to_square
from tf_records.writing.shards import photo_hash

WHOLE_PHOTO_PART = "whole"


class PhotoBatch:
    """Holds prepared photos. Each is decoded, and scaled to a size, when first needed and once."""

    def __init__(self, contents: Sequence[bytes], proposals: np.ndarray) -> None:
        """Takes the JPEG or PNG files, and their padded region proposals [photos, regions, 4]."""
        self.contents = contents
        self.proposals = proposals
        self._scaled_by_side: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.contents)

    def __getitem__(self, photos: slice) -> PhotoBatch:
        return PhotoBatch(self.contents[photos], self.proposals[photos])

    @cached_property
    def decoded(self) -> list[np.ndarray]:
        """Returns each photo as uint8 [height, width, 3]."""
        images = (Image.open(io.BytesIO(content)) for content in self.contents)
        return [np.asarray(image.convert("RGB")) for image in images]

    def scaled(self, side: int) -> np.ndarray:
        """Returns uint8 [photos, side, side, 3]. There must be a photo."""
        if side not in self._scaled_by_side:
            squares = [resize_to_square(pixels, side) for pixels in self.decoded]
            self._scaled_by_side[side] = np.stack(squares)
        return self._scaled_by_side[side]


InstanceBatch: TypeAlias = PhotoBatch | np.ndarray
"""Prepared photos, or vectors [instances, width]."""


@dataclass(frozen=True)
class EmbedderSpec:
    """Says what an embedder must know of an encoder. A light export stores these fields."""

    shape: Sequence[int]
    """The shape of one instance's features, with -1 for the number of region proposals."""
    parts: Sequence[str] = ()
    """The names of the encoder's `Part`s. There are none if the backbone is not frozen."""
    image_size: int | None = None
    """The side of the square that the backbone takes."""
    scaled_size: int | None = None
    """The side that a photo is scaled to, before that square is cut from its centre."""
    side: int | None = None
    """For a `SquareEncoder`, the most squares across or down a photo. Otherwise None."""


class Embedder(Protocol):
    """Turns instances into one encoder's features."""

    def embed(self, instances: Any) -> np.ndarray:
        """Returns [instances, *spec.shape] for its kind of `InstanceBatch`, even if empty."""


class Runtime(Protocol):
    """Runs an encoder's `Part`s, in Keras or in LiteRT."""

    def run(self, part: str, pixels: np.ndarray, proposals: np.ndarray) -> np.ndarray:
        """Returns the features that the part of this name gives.

        `pixels` is float32 [photos, height, width, 3] from 0 to 255, and `proposals` is [photos,
        regions, 4].
        """


class VectorEmbedder:
    """Passes vectors on, since they are features already."""

    def embed(self, instances: np.ndarray) -> np.ndarray:
        return instances


class PhotoEmbedder:
    """Scales photos, crops their centres, and runs a backbone on them.

    Without a `runtime` it gives the cropped pixels, for a network that has the backbone itself.
    """

    def __init__(self, spec: EmbedderSpec, runtime: Runtime | None) -> None:
        self._spec = spec
        self._runtime = runtime

    def embed(self, instances: PhotoBatch) -> np.ndarray:
        """Returns [photos, *spec.shape]: the features of the centre crops, or those crops."""
        if not len(instances):
            return _no_features(self._spec, instances)
        size = self._spec.image_size
        scaled_size = self._spec.scaled_size
        assert size and scaled_size
        margin = (scaled_size - size) // 2
        centre = slice(margin, margin + size)
        pixels = instances.scaled(scaled_size)[:, centre, centre].astype(np.float32)
        if self._runtime is None:
            return pixels
        return self._runtime.run(WHOLE_PHOTO_PART, pixels, instances.proposals)


class CachedEmbedder:
    """Looks up the features of the records' photos by their content, and decodes none."""

    def __init__(
        self, spec: EmbedderSpec, store: FeatureStore, rows_by_hash: Mapping[str, int]
    ) -> None:
        self._spec = spec
        self._store = store
        self._rows_by_hash = rows_by_hash

    def embed(self, instances: PhotoBatch) -> np.ndarray:
        """Returns [photos, *spec.shape]. Each photo must be that of one of the store's rows."""
        if not len(instances):
            return _no_features(self._spec, instances)
        rows = [self._rows_by_hash[photo_hash(content)] for content in instances.contents]
        return self._store.features(np.array(rows))


def _no_features(spec: EmbedderSpec, no_photos: PhotoBatch) -> np.ndarray:
    """Returns zeros [0, *spec.shape] for an empty batch, on which a backbone's ops might fail."""
    region_count = no_photos.proposals.shape[1]
    shape = [region_count if size == -1 else size for size in spec.shape]
    return np.zeros((0, *shape), np.float32)


class Part(NamedTuple):
    """Is a function from pixels to features that has only numeric ops, so that LiteRT can run it.

    Most encoders have one, for the whole photo. A `SquareEncoder` has a second, for a strip.
    """

    function: Callable[[tf.Tensor, Mapping[str, tf.Tensor]], tf.Tensor]
    """Takes pixels [photos, *photo_shape], and any extras, to features."""
    photo_shape: Sequence[int | None]
    """Height, width and 3. None stands for any size."""


class KerasRuntime:
    """Runs parts in TensorFlow. Each is traced once, for any number of photos."""

    def __init__(self, parts: Mapping[str, Part]) -> None:
        self._functions = {}
        extras_spec = {"regions": tf.TensorSpec([None, None, 4])}
        for name, part in parts.items():
            signature = [tf.TensorSpec([None, *part.photo_shape]), extras_spec]
            self._functions[name] = tf.function(
                part.function, input_signature=signature, autograph=False
            )

    def run(self, part: str, pixels: np.ndarray, proposals: np.ndarray) -> np.ndarray:
        return self._functions[part](pixels, {"regions": proposals}).numpy()


class LiteRtRuntime:
    """Runs parts from LiteRT files, a photo at a time. A file is opened when first needed."""

    def __init__(self, paths_by_part: Mapping[str, str]) -> None:
        self._paths_by_part = paths_by_part
        self._graphs: dict[str, Graph] = {}

    def run(self, part: str, pixels: np.ndarray, proposals: np.ndarray | None) -> np.ndarray:
        """Runs the part on each photo in turn.

        It ignores the `proposals`: an encoder that takes them is never converted to LiteRT.
        """
        if part not in self._graphs:
            self._graphs[part] = Graph(self._paths_by_part[part], ["features"], is_backbone=True)
        graph = self._graphs[part]
        return np.concatenate([graph({"pixels": photo[None]})["features"] for photo in pixels])
