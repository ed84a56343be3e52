"""ROI pooling: the largest value of each channel in each bin of each region.

It works as a sparse table does for range maxima. Any bin is the union of four overlapping blocks
whose sides are powers of two. So the maxima of all such blocks are found once, and a bin then costs
four lookups, however large it is and however many regions there are. A block of side 2 ** k has
the level k.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from nested_mil_tf.lazy_imports import tf

# Keeps a corner that lies on a position's edge from rounding into the next position.
_EDGE_TOLERANCE = 1e-3


class _Cover(NamedTuple):
    """Says how two blocks cover each bin along one axis, in int32 [..., regions, bins, bins].

    Both have the side 2 ** level. The first begins where the bin does, and the second ends with it.
    """

    first_start: tf.Tensor
    second_start: tf.Tensor
    level: tf.Tensor


def roi_pool(maps: tf.Tensor, regions: tf.Tensor, bins: int) -> tf.Tensor:
    """Pools maps [photos, side, side, channels] to [photos, regions, bins * bins * channels].

    `regions` are corners: [photos, regions, 4], or a constant [regions, 4] for every photo. A bin
    takes every position that it touches, and at least one.
    """
    side, channels = maps.shape[2:]
    level_count = side.bit_length()
    is_constant = regions.shape.rank == 2
    if is_constant:
        # Worked out before the graph runs, so that only the levels in use get a table.
        with tf.init_scope():
            corners = tf.constant(tf.get_static_value(regions))
            rows = _cover_bins(corners, bins, side, axis=0)
            columns = _cover_bins(corners, bins, side, axis=1)
            in_use = zip(rows.level.numpy().ravel(), columns.level.numpy().ravel(), strict=True)
            level_pairs = sorted(set(in_use))
    else:
        rows = _cover_bins(regions, bins, side, axis=0)
        columns = _cover_bins(regions, bins, side, axis=1)
        level_pairs = list(product(range(level_count), range(level_count)))

    # All tables are laid end to end, so that one gather serves bins of every size.
    tables = _block_maxima(maps, level_pairs)
    all_maxima = tf.concat(tables, axis=1)
    table_starts = tf.cumsum([table.shape[1] for table in tables], exclusive=True)
    starts_by_levels = tf.scatter_nd(level_pairs, table_starts, [level_count, level_count])
    table_start = tf.gather_nd(starts_by_levels, tf.stack([rows.level, columns.level], axis=-1))
    table_width = side + 1 - 2**columns.level

    def larger_in_row(top: tf.Tensor) -> tf.Tensor:
        """Returns the maximum over each bin's left and right blocks that begin in row `top`."""
        row_start = table_start + top * table_width
        batch_dims = 0 if is_constant else 1
        left = tf.gather(all_maxima, row_start + columns.first_start, axis=1, batch_dims=batch_dims)
        right = tf.gather(
            all_maxima, row_start + columns.second_start, axis=1, batch_dims=batch_dims
        )
        return tf.maximum(left, right)

    pooled = tf.maximum(larger_in_row(rows.first_start), larger_in_row(rows.second_start))
    region_count = regions.shape[-2] or tf.shape(regions)[-2]
    return tf.reshape(pooled, [tf.shape(maps)[0], region_count, bins * bins * channels])


def _block_maxima(maps: tf.Tensor, level_pairs: Sequence[tuple[int, int]]) -> list[tf.Tensor]:
    """Returns a table [photos, blocks, channels] for each pair of a row and a column level.

    It has the maximum of every block of that size, row by row of their top left corners.
    """

    @cache
    def maxima(row_level: int, column_level: int) -> tf.Tensor:
        """Returns the maximum of the block at each position, from those of its two halves."""
        if row_level > column_level:
            halves = maxima(row_level - 1, column_level)
            step = 2 ** (row_level - 1)
            return tf.maximum(halves[:, :-step], halves[:, step:])
        if column_level:
            halves = maxima(row_level, column_level - 1)
            step = 2 ** (column_level - 1)
            return tf.maximum(halves[:, :, :-step], halves[:, :, step:])
        return maps

    tables = []
    for row_level, column_level in level_pairs:
        table = maxima(int(row_level), int(column_level))
        height, width, channels = table.shape[1:]
        tables.append(tf.reshape(table, [-1, height * width, channels]))
    return tables


def _cover_bins(regions: tf.Tensor, bins: int, side: int, axis: int) -> _Cover:
    """Cuts the regions into bins along rows (`axis` 0) or columns (1).

    Returns the two blocks that together cover each bin along that axis of a map of this `side`.
    """
    low = regions[..., axis, None] * side
    high = regions[..., axis + 2, None] * side
    edges = low + (high - low) * tf.linspace(0.0, 1.0, bins + 1)
    start = tf.cast(tf.floor(edges[..., :-1] + _EDGE_TOLERANCE), tf.int32)
    start = tf.clip_by_value(start, 0, side - 1)
    end = tf.cast(tf.math.ceil(edges[..., 1:] - _EDGE_TOLERANCE), tf.int32)
    end = tf.minimum(tf.maximum(end, start + 1), side)
    # The level of the largest block that fits in the bin.
    block_sides = 2 ** tf.range(1, side.bit_length() + 1)
    level = tf.reduce_sum(tf.cast((end - start)[..., None] >= block_sides, tf.int32), axis=-1)

    def repeat_along_other_axis(values: tf.Tensor) -> tf.Tensor:
        return tf.expand_dims(values, -1 - axis) + tf.zeros([bins, bins], tf.int32)

    return _Cover(*map(repeat_along_other_axis, (start, end - 2**level, level)))
