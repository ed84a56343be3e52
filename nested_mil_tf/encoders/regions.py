"""A photo's regions, and their features from one pass of the backbone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.backbones.dense_layers import dense_layers, dense_width
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Extras, Tensors
from nested_mil_tf.encoders.photo_encoder import PhotoEncoder
from nested_mil_tf.encoders.proposals import proposals_by_row
from nested_mil_tf.encoders.roi_pooling import roi_pool
from tf_records.records import Records

_GRID_STRIDE = 16


def windows(grid: int) -> list[list[int]]:
    """Corners, on the map, of squares of side 2, 4, 8..., half overlapping, and of the whole."""
    corners = []
    size = 2
    while size < grid:
        starts = sorted({*range(0, grid - size + 1, size // 2), grid - size})
        corners += [[y, x, y + size, x + size] for y in starts for x in starts]
        size *= 2
    return [*corners, [0, 0, grid, grid]]


def has_area(regions: tf.Tensor) -> tf.Tensor:
    """Which of the corners [..., 4] are regions; padding is all zeros."""
    return (regions[..., 2] > regions[..., 0]) & (regions[..., 3] > regions[..., 1])


def mean_of_regions(embedded: tf.Tensor, extras: Tensors) -> tf.Tensor:
    """[instances, width] from a network's `embed`: a photo of regions is their mean."""
    embedded = tf.cast(embedded, tf.float32)
    if embedded.shape.rank == 2:
        return embedded
    if "regions" not in extras:
        return tf.reduce_mean(embedded, axis=1)
    is_real = has_area(extras["regions"])[..., None]
    total = tf.reduce_sum(tf.where(is_real, embedded, 0.0), axis=1)
    return tf.math.divide_no_nan(total, tf.reduce_sum(tf.cast(is_real, tf.float32), axis=1))


def overlaps(regions: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """Intersection over union of [..., regions, 4] and [..., boxes, 4]: [..., regions, boxes]."""
    a, b = regions[..., :, None, :], boxes[..., None, :, :]
    sides = tf.minimum(a[..., 2:], b[..., 2:]) - tf.maximum(a[..., :2], b[..., :2])
    shared = tf.reduce_prod(tf.nn.relu(sides), axis=-1)
    area_a, area_b = (tf.reduce_prod(c[..., 2:] - c[..., :2], axis=-1) for c in (a, b))
    return tf.math.divide_no_nan(shared, area_a + area_b - shared)


@dataclass(frozen=True, kw_only=True, eq=False)
class RegionEncoder(PhotoEncoder):
    """Stacks some of a backbone's maps on one grid, and ROI-pools them.

    With dense layers it is Fast R-CNN: ROI pooling takes the place of the last pooling, and they
    follow it as one more block.
    """

    kind = "regions"
    has_regions = True

    grid: int
    taps: Sequence[int]
    """The blocks whose maps are stacked."""
    bins: int
    windows: Sequence[Sequence[int]] | None
    """None where the regions are the user's proposals."""

    @classmethod
    def planned(cls, config: ModelConfig, backbone: Backbone) -> Self:
        """With the maps from stride 8 on: the finer see small marks that the coarsest has lost."""
        choice, shapes = config.region_choice, backbone.block_shapes
        assert choice
        if config.dense_layers:
            grid, taps = shapes[-2][0], [backbone.depth - 1]
        elif backbone.embedding == "tokens":
            grid, taps = math.isqrt(shapes[-1][0] - 1), [backbone.depth - 1]
        else:
            last_of_side = {shape[0]: position for position, shape in enumerate(shapes)}
            grid = min(last_of_side, key=lambda s: abs(s - backbone.image_size / _GRID_STRIDE))
            least = 0 if choice.with_coarsest_map else grid
            taps = [at for side, at in last_of_side.items() if least <= side <= 2 * grid + 1]
        return cls(
            config=config,
            backbone=backbone,
            scaled_size=backbone.image_size,
            grid=grid,
            taps=taps,
            bins=choice.bins,
            windows=None if choice.from_proposals else windows(grid),
        )

    @property
    def feature_width(self) -> int:
        if self.config.dense_layers:
            return dense_width(self.backbone.dense_weights)
        return sum(self.backbone.block_shapes[tap][-1] for tap in self.taps) * self.bins**2

    @property
    def shape(self) -> tuple[int, ...]:
        return (-1, self.feature_width)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.config.precision)

    @property
    def takes_proposals(self) -> bool:
        return self.windows is None

    def proposals(self, records: Records) -> np.ndarray | None:
        return proposals_by_row(records) if self.takes_proposals else None

    def extras(self, records: Records) -> Sequence[Extras]:
        by_row = self.proposals(records)
        return [] if by_row is None else [lambda layout: {"regions": by_row[layout.rows]}]

    def regions(self, extras: Tensors) -> tf.Tensor:
        """Corners: the proposals [photos, regions, 4], or every photo's windows [regions, 4]."""
        if self.windows is None:
            return extras["regions"]
        return tf.constant(np.array(self.windows, np.float32) / self.grid)

    def copy_blocks(self) -> list[keras.Model]:
        blocks = super().copy_blocks()[: max(self.taps) + 1]
        if not self.config.dense_layers:
            return blocks
        unpooled = keras.Model(blocks[-1].inputs[0], blocks[-1].layers[-1].input)
        dense = dense_layers(self.backbone.dense_weights, self.bins, self.config.precision)
        pooled = keras.Input((None, dense[0].kernel.shape[0]), dtype=self.config.precision)
        return [*blocks[:-1], unpooled, keras.Sequential([pooled, *dense])]

    @property
    def batch_size(self) -> int:
        return max(super().batch_size // self.bins, 1)

    def features(
        self, blocks: Sequence[keras.Model], pixels: tf.Tensor, extras: Tensors
    ) -> tf.Tensor:
        """[photos, regions, width]."""
        flowing, maps = pixels, []
        for position in range(max(self.taps) + 1):
            flowing = self.backbone.run_block(blocks, position, flowing)
            if position in self.taps:
                maps.append(self._on_grid(flowing))
        pooled = roi_pool(tf.concat(maps, axis=-1), self.regions(extras), self.bins)
        return blocks[-1](pooled) if self.config.dense_layers else pooled

    def _on_grid(self, output: tf.Tensor) -> tf.Tensor:
        grid = self.grid
        if output.shape.rank == 3:
            return tf.reshape(output[:, -(grid**2) :], [-1, grid, grid, output.shape[-1]])
        if output.shape[1] > grid:
            output = tf.nn.max_pool2d(output, 2, 2, "SAME")
        if output.shape[1] == grid:
            return output
        nearest = np.arange(grid) * output.shape[1] // grid
        return tf.gather(tf.gather(output, nearest, axis=1), nearest, axis=2)
