"""Encodes a photo as a grid of small squares, to find small things in it, such as a scratch.

The photo keeps its aspect ratio, so grids differ in shape. Its features are one row of float16:

    the grid's rows and columns | the whole photo's embedding | each square's features | zeros

The zeros pad every row to the length for the largest grid, `side` by `side`. A large photo goes
through the backbone in strips, so that only one strip's maps are in memory at a time.
`SquareEncoder.features` does this in a graph, and `SquareEmbedder` in Python.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import InstanceLoader, Tensors
from nested_mil_tf.encoders.embedders import (
    WHOLE_PHOTO_PART,
    EmbedderSpec,
    Part,
    PhotoBatch,
    PhotoEmbedder,
)
from nested_mil_tf.encoders.whole_photos import WholePhotoEncoder
from nested_mil_tf.lazy_imports import tf
from tf_records.photos.resizing import resize_with_antialiasing
from tf_records.records import Records

if TYPE_CHECKING:
    import keras

SQUARE = 32
"""The side of a square, in pixels."""
STRIP_ROWS = 24
"""The rows of squares in a strip."""
MARGIN_ROWS = 2
"""The rows above and below that are run with a strip, so that its edges see what is around."""
_STRIP_PART = "strip"
_GRID_VALUES = 2  # A row of features begins with the grid's rows and columns.
_MAP_STRIDES = (8, 16)


class SquareEmbedder(PhotoEmbedder):
    """Gives in Python what `SquareEncoder.features` gives in a graph."""

    def embed(self, instances: PhotoBatch) -> np.ndarray:
        """Returns float16 [photos, *spec.shape]: the rows that the top of this file describes."""
        embeddings = super().embed(instances)
        features = np.zeros((len(instances), *self._spec.shape), np.float16)
        largest = np.finfo(np.float16).max
        for index, pixels in enumerate(instances.decoded):
            rows, columns = self._grid(pixels)
            scaled = resize_with_antialiasing(pixels, rows * SQUARE, columns * SQUARE)
            squares = self._scan(scaled, instances.proposals[index, None])
            values = np.concatenate([[rows, columns], embeddings[index], squares])
            features[index, : len(values)] = values.clip(-largest, largest)
        return features

    def _grid(self, pixels: np.ndarray) -> list[int]:
        """Returns a photo's rows and columns of squares. It may shrink, but is not enlarged."""
        size_in_squares = np.array(pixels.shape[:2], np.float32) / SQUARE
        scale = min(np.float32(self._spec.side) / size_in_squares.max(), 1)
        return np.maximum((size_in_squares * scale).round(), 1).astype(int).tolist()

    def _scan(self, photo: np.ndarray, proposals: np.ndarray) -> np.ndarray:
        """Runs a photo [height, width, 3] in strips, and returns its squares' features, flat.

        The `proposals` are only there because `Runtime.run` takes them.
        """
        assert self._runtime
        strips = []
        for top in range(0, len(photo) // SQUARE, STRIP_ROWS):
            rows_above = min(top, MARGIN_ROWS)
            first = top - rows_above
            end = top + STRIP_ROWS + MARGIN_ROWS
            pixels = photo[None, first * SQUARE : end * SQUARE]
            squares = self._runtime.run(_STRIP_PART, pixels, proposals)
            strips.append(squares[rows_above : rows_above + STRIP_ROWS].ravel())
        return np.concatenate(strips)


@dataclass(frozen=True, kw_only=True, eq=False)
class SquareEncoder(WholePhotoEncoder):
    """Gives a photo's whole embedding, and features for each of its squares.

    It takes photos as files, since their shapes differ, and decodes one at a time. Its
    `feature_width` is that of the whole photo's embedding, and `square_width` that of a square.
    """

    # Stored plans call the squares "cells", so this can't change. They are not a table's cells.
    kind = "cells"
    has_regions = True
    embedder_type = SquareEmbedder

    side: int
    """The most squares that a photo has each way."""
    taps: Sequence[tuple[int, int]]
    """Each block whose map describes a square, and that map's stride in pixels."""
    stored_size: int
    """The records' `stored_size`, to which a request's photos are reduced first."""

    @classmethod
    def planned_for(cls, config: ModelConfig, backbone: Backbone, stored_size: int) -> Self:
        """Plans the encoder of a new member, which reads the last map at strides 8 and 16.

        The inherited `planned` does not serve, since this encoder also needs the `stored_size`.
        """
        last_block_by_stride = {}
        for block, shape in enumerate(backbone.block_shapes):
            stride = 2 ** round(math.log2(backbone.image_size / shape[0]))
            last_block_by_stride[stride] = block
        strides = [stride for stride in _MAP_STRIDES if stride in last_block_by_stride]
        return cls(
            config=config,
            backbone=backbone,
            scaled_size=backbone.image_size,
            middle_block=WholePhotoEncoder.planned(config, backbone).middle_block,
            side=math.ceil(config.square_side / SQUARE),
            taps=[(last_block_by_stride[stride], stride) for stride in strides],
            stored_size=stored_size,
        )

    @property
    def square_width(self) -> int:
        """Returns the number of features of one square."""
        return sum(self.backbone.block_shapes[block][-1] for block, _ in self.taps)

    @property
    def shape(self) -> tuple[int, ...]:
        """Returns the length of a photo's row: the grid's size, the embedding, and all squares."""
        return (_GRID_VALUES + self.feature_width + self.side**2 * self.square_width,)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("float16")

    @property
    def batch_size(self) -> int:
        """Returns 1, since each photo has a size of its own."""
        return 1

    @property
    def largest_side(self) -> int:
        return self.side * SQUARE

    def whole(self, features: tf.Tensor) -> tf.Tensor:
        """Returns the whole photos' embeddings, [photos, feature_width], from rows of features."""
        return tf.cast(features[:, _GRID_VALUES : _GRID_VALUES + self.feature_width], tf.float32)

    def squares(self, features: tf.Tensor) -> tf.Tensor:
        """Returns [photos, squares, square_width] from rows of features."""
        squares = tf.cast(features[:, _GRID_VALUES + self.feature_width :], tf.float32)
        return tf.reshape(squares, [-1, self.side**2, self.square_width])

    def corners(self, features: tf.Tensor) -> tf.Tensor:
        """Returns each square's corners [photos, squares, 4], with zeros for padding."""
        grid = tf.cast(features[:, None, :_GRID_VALUES], tf.float32)
        rows = grid[..., 0]
        columns = grid[..., 1]
        indices = tf.range(self.side**2, dtype=tf.float32)
        row_and_column = tf.stack([indices // columns, indices % columns], axis=-1)
        corners = tf.concat([row_and_column / grid, (row_and_column + 1) / grid], axis=-1)
        is_in_photo = row_and_column[..., :1] < rows[..., None]
        return tf.where(is_in_photo, corners, 0.0)

    def copy_blocks(self) -> list[keras.Model]:
        """Builds blocks that take any height and width, since strips differ in size."""
        return self.backbone.copy_blocks(self.config.precision, any_size=True)

    def raw(self, records: Records, rows: np.ndarray) -> InstanceLoader:
        """Returns a loader of the photos' files, undecoded."""
        from tf_records.pipeline.dataset import pixel_batches

        return partial(pixel_batches, records, None)

    def from_request(self, scaled: tf.Tensor, encoded: tf.Tensor) -> tf.Tensor:
        """Returns the files, which `features` decodes. The `scaled` pixels are too small."""
        return encoded

    @property
    def spec(self) -> EmbedderSpec:
        return replace(super().spec, parts=[WHOLE_PHOTO_PART, _STRIP_PART], side=self.side)

    def parts(self) -> dict[str, Part]:
        """Returns one part for the whole photo's embedding, and one for the squares of a strip."""
        whole_features = partial(super().features, self.blocks)
        strip_features = partial(self._strip_features, self.blocks)
        return {
            WHOLE_PHOTO_PART: Part(whole_features, [self.scaled_size, self.scaled_size, 3]),
            _STRIP_PART: Part(strip_features, [None, None, 3]),
        }

    def features(
        self, blocks: Sequence[keras.Model], pixels: tf.Tensor, extras: Tensors
    ) -> tf.Tensor:
        """Returns [photos, *shape]. For this encoder, `pixels` are files: strings [photos]."""
        from tf_records.photos.decoding import decode_as_stored, resize_photo

        whole_features = super().features

        def encode_one(file: tf.Tensor) -> tf.Tensor:
            photo, _ = decode_as_stored(file, self.stored_size)
            embedding = whole_features(blocks, resize_photo(photo, self.scaled_size)[None], {})[0]
            size_in_squares = tf.cast(tf.shape(photo)[:2], tf.float32) / SQUARE
            scale = tf.minimum(self.side / tf.reduce_max(size_in_squares), 1)
            grid = tf.maximum(tf.round(size_in_squares * scale), 1)
            scaled = tf.image.resize(photo, tf.cast(grid, tf.int32) * SQUARE, antialias=True)
            values = tf.concat([grid, embedding, self._scan(blocks, scaled)], axis=0)
            padded = tf.pad(values, [[0, self.shape[0] - tf.size(values)]])
            return tf.ensure_shape(tf.saturate_cast(padded, tf.float16), self.shape)

        row_spec = tf.TensorSpec(self.shape, tf.float16)
        return tf.map_fn(encode_one, pixels, fn_output_signature=row_spec, parallel_iterations=1)

    def _scan(self, blocks: Sequence[keras.Model], photo: tf.Tensor) -> tf.Tensor:
        """Runs a photo [height, width, 3] in strips, and returns its squares' features, flat."""
        row_count = tf.shape(photo)[0] // SQUARE

        def add_strip(top: tf.Tensor, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rows_above = tf.minimum(top, MARGIN_ROWS)
            first = top - rows_above
            end = top + STRIP_ROWS + MARGIN_ROWS
            pixels = photo[None, first * SQUARE : end * SQUARE]
            squares = self._strip_features(blocks, pixels, {})[rows_above : rows_above + STRIP_ROWS]
            return top + STRIP_ROWS, tf.concat([features, tf.reshape(squares, [-1])], axis=0)

        _, features = tf.while_loop(
            cond=lambda top, _: top < row_count,
            body=add_strip,
            loop_vars=(0, tf.zeros([0])),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None])),
            parallel_iterations=1,
        )
        return features

    def _strip_features(
        self, blocks: Sequence[keras.Model], pixels: tf.Tensor, extras: Tensors
    ) -> tf.Tensor:
        """Returns [rows, columns, square_width] for one strip [1, height, width, 3].

        A square's features are the mean over it of each map in `taps`. `extras` is unused, but
        every `Part`'s function takes it.
        """
        strides_by_block = dict(self.taps)
        activations = pixels
        maps = []
        for block in range(max(strides_by_block) + 1):
            activations = self.backbone.run_block(blocks, block, activations)
            if block in strides_by_block:
                window = SQUARE // strides_by_block[block]
                in_float32 = tf.cast(activations, tf.float32)
                maps.append(tf.nn.avg_pool2d(in_float32, window, window, "SAME"))
        return tf.concat(maps, axis=-1)[0]
