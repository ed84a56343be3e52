"""Encodes a photo as regions, whose features all come from one pass of the backbone.

A region is four corners, (top, left, bottom, right), as fractions of the photo. Padding is zeros.
A tap is a block of the backbone whose output map is used.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.backbones.dense_layers import dense_layers, dense_width
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import ExtrasLoader, Tensors
from nested_mil_tf.encoders.photo_encoder import PhotoEncoder
from nested_mil_tf.encoders.proposals import proposals_by_row
from nested_mil_tf.encoders.roi_pooling import roi_pool
from nested_mil_tf.encoders.windows import windows
from nested_mil_tf.lazy_imports import tf
from tf_records.records import Records

if TYPE_CHECKING:
    import keras

_GRID_STRIDE = 16


def has_area(regions: tf.Tensor) -> tf.Tensor:
    """Marks the corners [..., 4] that are regions, and not padding."""
    return (regions[..., 2] > regions[..., 0]) & (regions[..., 3] > regions[..., 1])


def mean_of_regions(embedded: tf.Tensor, extras: Tensors) -> tf.Tensor:
    """Averages [instances, regions, width] over each photo's regions, leaving out padding.

    Embeddings [instances, width] have no regions, and come back as they are, in float32.
    """
    embedded = tf.cast(embedded, tf.float32)
    if embedded.shape.rank == 2:
        return embedded
    if "regions" not in extras:
        return tf.reduce_mean(embedded, axis=1)
    is_real = has_area(extras["regions"])[..., None]
    total = tf.reduce_sum(tf.where(is_real, embedded, 0.0), axis=1)
    return tf.math.divide_no_nan(total, tf.reduce_sum(tf.cast(is_real, tf.float32), axis=1))


def overlaps(regions: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """Returns the intersection over union [..., regions, boxes] of two lists of corners."""
    regions = regions[..., :, None, :]
    boxes = boxes[..., None, :, :]
    top_left = tf.maximum(regions[..., :2], boxes[..., :2])
    bottom_right = tf.minimum(regions[..., 2:], boxes[..., 2:])
    intersection = tf.reduce_prod(tf.nn.relu(bottom_right - top_left), axis=-1)
    return tf.math.divide_no_nan(intersection, _area(regions) + _area(boxes) - intersection)


def _area(corners: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(corners[..., 2:] - corners[..., :2], axis=-1)


@dataclass(frozen=True, kw_only=True, eq=False)
class RegionEncoder(PhotoEncoder):
    """Stacks some of a backbone's maps on one grid, and ROI-pools each region from them.

    With dense layers it is Fast R-CNN: ROI pooling takes the place of the last pooling, and they
    follow it as one more block.
    """

    kind = "regions"
    has_regions = True

    grid: int
    """The side of the stacked map."""
    taps: Sequence[int]
    """The blocks whose maps are stacked."""
    bins: int
    """A region is pooled to so many bins each way."""
    windows: Sequence[Sequence[int]] | None
    """Every photo's regions, on the grid. None where the regions are the user's proposals."""

    @classmethod
    def planned(cls, config: ModelConfig, backbone: Backbone) -> Self:
        """Plans the encoder of a new member: which maps to stack, and on what grid.

        A transformer, or a backbone with dense layers, gives only its last map. For any other, the
        grid is that of the map nearest to stride 16. It stacks the last map of each size from
        stride 8 on, since the finer ones show small details that the coarsest has lost. Maps
        coarser than the grid are used only `with_coarsest_map`.
        """
        choice = config.region_choice
        assert choice
        sides = [shape[0] for shape in backbone.block_shapes]
        taps = [backbone.depth - 1]
        if config.dense_layers:
            grid = sides[-2]  # The last block's map has this side until it is pooled.
        elif backbone.embedding == "tokens":
            grid = math.isqrt(sides[-1] - 1)  # One token stands for the whole photo.
        else:
            last_block_by_side = {side: block for block, side in enumerate(sides)}
            ideal_grid = backbone.image_size / _GRID_STRIDE
            grid = min(last_block_by_side, key=lambda side: abs(side - ideal_grid))
            smallest = 0 if choice.with_coarsest_map else grid
            largest = 2 * grid + 1
            taps = [
                block for side, block in last_block_by_side.items() if smallest <= side <= largest
            ]
        return cls(
            config=config,
            backbone=backbone,
            scaled_size=backbone.image_size,
            grid=grid,
            taps=taps,
            bins=choice.bins,
            windows=None if choice.from_proposals else windows(choice.window_shapes, grid),
        )

    @property
    def feature_width(self) -> int:
        """Returns one region's width: the last dense layer's, or all taps' channels by bin."""
        if self.config.dense_layers:
            return dense_width(self.backbone.weights.dense)
        channels = sum(self.backbone.block_shapes[tap][-1] for tap in self.taps)
        return channels * self.bins**2

    @property
    def shape(self) -> tuple[int, ...]:
        region_count = -1 if self.windows is None else len(self.windows)
        return (region_count, self.feature_width)

    @property
    def dtype(self) -> np.dtype:
        """Returns the backbone's precision, so that bfloat16 features take half the space."""
        return np.dtype(self.config.precision)

    @property
    def batch_size(self) -> int:
        """Returns fewer photos for more bins, which multiply the size of each photo's features."""
        return max(super().batch_size // self.bins, 1)

    @property
    def takes_proposals(self) -> bool:
        return self.windows is None

    def proposals(self, records: Records) -> np.ndarray | None:
        return proposals_by_row(records) if self.takes_proposals else None

    def extras(self, records: Records) -> Sequence[ExtrasLoader]:
        """Returns a loader of each batch's proposals, or none where the regions are windows."""
        proposals = self.proposals(records)
        if proposals is None:
            return []
        return [lambda plan: {"regions": proposals[plan.rows]}]

    def regions(self, extras: Tensors) -> tf.Tensor:
        """Returns the proposals [photos, regions, 4], or every photo's windows [regions, 4]."""
        if self.windows is None:
            return extras["regions"]
        return tf.constant(np.array(self.windows, np.float32) / self.grid)

    def copy_blocks(self) -> list[keras.Model]:
        """Builds the blocks up to the last tap, and then any dense layers as one more."""
        import keras

        blocks = super().copy_blocks()[: max(self.taps) + 1]
        if not self.config.dense_layers:
            return blocks
        # The last block ends in a max pooling, which ROI pooling replaces.
        without_pooling = keras.Model(blocks[-1].inputs[0], blocks[-1].layers[-1].input)
        dense = dense_layers(self.backbone.weights.dense, self.bins, self.config.precision)
        pooled = keras.Input((None, dense[0].kernel.shape[0]), dtype=self.config.precision)
        return [*blocks[:-1], without_pooling, keras.Sequential([pooled, *dense])]

    def features(
        self, blocks: Sequence[keras.Model], pixels: tf.Tensor, extras: Tensors
    ) -> tf.Tensor:
        """Returns [photos, regions, feature_width]."""
        activations = pixels
        maps = []
        for block in range(max(self.taps) + 1):
            activations = self.backbone.run_block(blocks, block, activations)
            if block in self.taps:
                maps.append(self._resample_to_grid(activations))
        pooled = roi_pool(tf.concat(maps, axis=-1), self.regions(extras), self.bins)
        return blocks[-1](pooled) if self.config.dense_layers else pooled

    def _resample_to_grid(self, output: tf.Tensor) -> tf.Tensor:
        """Brings a block's tokens or map to [photos, grid, grid, channels].

        A finer map is max-pooled once. If the side still differs, nearest neighbours are taken.
        """
        grid = self.grid
        if output.shape.rank == 3:
            patch_tokens = output[:, -(grid**2) :]
            return tf.reshape(patch_tokens, [-1, grid, grid, output.shape[-1]])
        if output.shape[1] > grid:
            output = tf.nn.max_pool2d(output, ksize=2, strides=2, padding="SAME")
        if output.shape[1] == grid:
            return output
        nearest = np.arange(grid) * output.shape[1] // grid
        return tf.gather(tf.gather(output, nearest, axis=1), nearest, axis=2)
