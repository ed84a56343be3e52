"""A photo in its own shape as a grid of small regions, beside its embedding as a whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Instances, Part, Tensors
from nested_mil_tf.encoders.instances import MARGIN, SQUARE, STRIP
from nested_mil_tf.encoders.whole_photos import WholePhotoEncoder
from tf_records.photos.decoding import decode_as_stored, resize_photo
from tf_records.pipeline.dataset import pixel_batches
from tf_records.records import Records

_STRIDES = (8, 16)


@dataclass(frozen=True, kw_only=True, eq=False)
class SquareEncoder(WholePhotoEncoder):
    """Takes encoded photos, and holds one's pixels and one strip's maps at a time.

    A photo's features are one row: its grid's height and width, its whole embedding, and its
    squares, with zeros for those that a square photo would have beyond its own.
    """

    kind = "cells"  # As runs store it.
    has_regions = True

    side: int
    """In squares: the most that a photo has each way."""
    taps: Sequence[tuple[int, int]]
    """The blocks whose maps describe a square, each with its stride."""
    stored_size: int

    @classmethod
    def planned_for(cls, config: ModelConfig, backbone: Backbone, stored_size: int) -> Self:
        last_of_stride = {
            2 ** round(math.log2(backbone.image_size / shape[0])): position
            for position, shape in enumerate(backbone.block_shapes)
        }
        return cls(
            config=config,
            backbone=backbone,
            scaled_size=backbone.image_size,
            middle_block=WholePhotoEncoder.planned(config, backbone).middle_block,
            side=-(-config.square_side // SQUARE),
            taps=[(last_of_stride[own], own) for own in _STRIDES if own in last_of_stride],
            stored_size=stored_size,
        )

    @property
    def square_width(self) -> int:
        return sum(self.backbone.block_shapes[block][-1] for block, _ in self.taps)

    @property
    def shape(self) -> tuple[int, ...]:
        return (2 + self.feature_width + self.side**2 * self.square_width,)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("float16")

    @property
    def batch_size(self) -> int:
        return 1

    @property
    def largest_side(self) -> int:
        return self.side * SQUARE

    def whole(self, features: tf.Tensor) -> tf.Tensor:
        return tf.cast(features[:, 2 : 2 + self.feature_width], tf.float32)

    def squares(self, features: tf.Tensor) -> tf.Tensor:
        """[photos, squares, square_width]."""
        squares = tf.cast(features[:, 2 + self.feature_width :], tf.float32)
        return tf.reshape(squares, [-1, self.side**2, self.square_width])

    def corners(self, features: tf.Tensor) -> tf.Tensor:
        """[photos, squares, 4], with zeros for padding."""
        grid = tf.cast(features[:, None, :2], tf.float32)
        square = tf.range(self.side**2, dtype=tf.float32)
        first = tf.stack([square // grid[..., 1], square % grid[..., 1]], axis=-1)
        corners = tf.concat([first / grid, (first + 1) / grid], axis=-1)
        return tf.where(first[..., :1] < grid[..., :1], corners, 0.0)

    def copy_blocks(self) -> list[keras.Model]:
        return self.backbone.copy_blocks(self.config.precision, any_size=True)

    def raw(self, records: Records, rows: np.ndarray) -> Instances:
        return partial(pixel_batches, records, None)

    def from_request(self, scaled: tf.Tensor, encoded: tf.Tensor) -> tf.Tensor:
        return encoded

    def features(
        self, blocks: Sequence[keras.Model], pixels: tf.Tensor, extras: Tensors
    ) -> tf.Tensor:
        whole_features = super().features

        def one(encoded: tf.Tensor) -> tf.Tensor:
            photo, _ = decode_as_stored(encoded, self.stored_size)
            whole = whole_features(blocks, resize_photo(photo, self.scaled_size)[None], {})[0]
            size = tf.cast(tf.shape(photo)[:2], tf.float32) / SQUARE
            grid = tf.maximum(tf.round(size * tf.minimum(self.side / tf.reduce_max(size), 1)), 1)
            scaled = tf.image.resize(photo, tf.cast(grid, tf.int32) * SQUARE, antialias=True)
            row = tf.concat([grid, whole, self._scanned(blocks, scaled)], axis=0)
            row = tf.pad(row, [[0, self.shape[0] - tf.size(row)]])
            return tf.ensure_shape(tf.saturate_cast(row, tf.float16), self.shape)

        row = tf.TensorSpec(self.shape, tf.float16)
        return tf.map_fn(one, pixels, fn_output_signature=row, parallel_iterations=1)

    def of_strip(self, blocks: Sequence[keras.Model], pixels: tf.Tensor) -> tf.Tensor:
        """From [1, height, width, 3] to [rows, columns, square_width]."""
        flowing, maps, strides = pixels, [], dict(self.taps)
        for block in range(max(strides) + 1):
            flowing = self.backbone.run_block(blocks, block, flowing)
            if block in strides:
                window = SQUARE // strides[block]
                maps.append(tf.nn.avg_pool2d(tf.cast(flowing, tf.float32), window, window, "SAME"))
        return tf.concat(maps, axis=-1)[0]

    def parts(self) -> dict[str, Part]:
        whole = Part(
            partial(WholePhotoEncoder.features, self, self.blocks, extras={}),
            [1, *[self.scaled_size] * 2, 3],
        )
        return {
            "whole": whole,
            "strip": Part(partial(self.of_strip, self.blocks), [1, None, None, 3]),
        }

    def _scanned(self, blocks: Sequence[keras.Model], photo: tf.Tensor) -> tf.Tensor:
        """The squares' features, flat, row by row."""
        rows = tf.shape(photo)[0] // SQUARE

        def strip(top: tf.Tensor, done: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            above = tf.minimum(top, MARGIN)
            pixels = photo[None, (top - above) * SQUARE : (top + STRIP + MARGIN) * SQUARE]
            squares = self.of_strip(blocks, pixels)[above : above + STRIP]
            return top + STRIP, tf.concat([done, tf.reshape(squares, [-1])], axis=0)

        return tf.while_loop(
            lambda top, _: top < rows,
            strip,
            (0, tf.zeros([0])),
            (tf.TensorShape([]), tf.TensorShape([None])),
            parallel_iterations=1,
        )[1]
