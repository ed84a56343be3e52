"""Computes an encoder's features in Python, for training and for new cases alike.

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
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from PIL import Image

from nested_mil_tf.encoders.feature_store import FeatureStore
from nested_mil_tf.layers.threads import core_count, map_on_cores, run_concurrently
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.litert.graph import Graph
from tf_records.photos.resizing import resize_to_square
from tf_records.pipeline.batch_plans import CENTRE, MIRRORED, crop_corner
from tf_records.writing.shards import photo_hash

WHOLE_PHOTO_PART = "whole"
OUTPUTS_WITH_LAST_MAP = ("features", "last_map")
"""The outputs of a file in the cache. The last map is the last block's, before pooling."""


class PhotoBatch:
    """Holds prepared photos. Each is decoded, and scaled to a size, when first needed and once.

    That work is shared among the cores.
    """

    def __init__(
        self, contents: Sequence[bytes], proposals: np.ndarray, crop: int = CENTRE
    ) -> None:
        """Takes the JPEG or PNG files, and their padded region proposals [photos, regions, 4].

        `crop` says which square a backbone sees of each. Only training asks for another.
        """
        self.contents = contents
        self.proposals = proposals
        self._crop = crop
        self._scaled_by_side: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.contents)

    def __getitem__(self, photos: slice) -> PhotoBatch:
        return PhotoBatch(self.contents[photos], self.proposals[photos], self._crop)

    @cached_property
    def decoded(self) -> list[np.ndarray]:
        """Returns each photo as uint8 [height, width, 3]."""
        return map_on_cores(_decode, self.contents)

    def scaled(self, side: int) -> np.ndarray:
        """Returns uint8 [photos, side, side, 3]. There must be a photo."""
        if side not in self._scaled_by_side:
            squares = map_on_cores(partial(resize_to_square, side=side), self.decoded)
            self._scaled_by_side[side] = np.stack(squares)
        return self._scaled_by_side[side]

    def cropped(self, size: int, scaled_size: int) -> np.ndarray:
        """Returns float32 [photos, size, size, 3]: the crop of each photo at `scaled_size`."""
        top, left = crop_corner(self._crop, scaled_size - size)
        pixels = self.scaled(scaled_size)[:, top : top + size, left : left + size]
        if self._crop >= MIRRORED:
            pixels = pixels[:, :, ::-1]
        return pixels.astype(np.float32)


def _decode(content: bytes) -> np.ndarray:
    image = Image.open(io.BytesIO(content))
    # `convert` would copy even a photo that is RGB already.
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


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
    """Scales photos, crops them, and runs a backbone on them.

    Without a `runtime` it gives the cropped pixels, for a network that has the backbone itself.
    """

    def __init__(self, spec: EmbedderSpec, runtime: Runtime | None) -> None:
        self._spec = spec
        self._runtime = runtime

    def embed(self, instances: PhotoBatch) -> np.ndarray:
        """Returns [photos, *spec.shape]: the features of the crops, or those crops."""
        if not len(instances):
            return _no_features(self._spec, instances)
        size = self._spec.image_size
        scaled_size = self._spec.scaled_size
        assert size and scaled_size
        pixels = instances.cropped(size, scaled_size)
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
    with_last_map: Callable[[tf.Tensor], dict[str, tf.Tensor]] | None = None
    """For whole photos, takes pixels to both of `OUTPUTS_WITH_LAST_MAP`, by name."""


class LiteRtRuntime:
    """Runs parts from LiteRT files, a photo at a time."""

    def __init__(
        self,
        paths_by_part: Mapping[str, str],
        outputs: Sequence[str] = ("features",),
        copies: int = 1,
    ) -> None:
        """Opens the files at once, since the cache may drop one of its own afterwards.

        Several `copies` of a file share out the cores and the photos. Each holds the weights again.
        """
        threads = core_count() // copies
        self._graphs = {
            part: [Graph(path, outputs, threads) for _ in range(copies)]
            for part, path in paths_by_part.items()
        }

    def run(self, part: str, pixels: np.ndarray, proposals: np.ndarray | None) -> np.ndarray:
        """Runs the part on each photo in turn.

        It ignores the `proposals`: an encoder that takes them is never converted to LiteRT.
        """
        return self.output("features", part, pixels)

    def output(self, name: str, part: str, pixels: np.ndarray) -> np.ndarray:
        """Returns the part's output of this name for each photo."""

        def run_share(graph: Graph, photos: np.ndarray) -> list[np.ndarray]:
            return [graph({"pixels": photo[None]})[name] for photo in photos]

        graphs = self._graphs[part][: len(pixels)]
        shares = zip(graphs, np.array_split(pixels, len(graphs)), strict=True)
        outputs = run_concurrently([partial(run_share, *share) for share in shares])
        return np.concatenate(list(chain(*outputs)))
