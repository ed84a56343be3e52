"""ROI pooling: the largest value of each channel in each bin of each region."""

from functools import cache

import tensorflow as tf

# Keeps a corner that lies on a position's edge from rounding into the next position.
_EDGE = 1e-3


def roi_pool(maps: tf.Tensor, regions: tf.Tensor, bins: int) -> tf.Tensor:
    """Pools maps [photos, side, side, channels] to [photos, regions, bins * bins * channels].

    `regions` are corners: [photos, regions, 4], or a constant [regions, 4] for every photo. A bin
    takes every position that it touches, and at least one.

    A bin is the union of four overlapping blocks whose sides are powers of two, so the maxima of
    all such blocks are found once, however many regions there are.
    """
    side, channels = maps.shape[2:]
    shared = regions.shape.rank == 2
    if shared:
        with tf.init_scope():
            spans = _spans(tf.constant(tf.get_static_value(regions)), bins, side)
            needed = sorted(set(zip(*(span[2].numpy().ravel() for span in spans), strict=True)))
    else:
        spans = _spans(regions, bins, side)
        needed = [(y, x) for y in range(side.bit_length()) for x in range(side.bit_length())]
    (top, lower_top, level_y), (left, further_left, level_x) = spans

    @cache
    def block_maxima(y: int, x: int) -> tf.Tensor:
        if y > x:
            half, step = block_maxima(y - 1, x), 2 ** (y - 1)
            return tf.maximum(half[:, :-step], half[:, step:])
        if x:
            half, step = block_maxima(y, x - 1), 2 ** (x - 1)
            return tf.maximum(half[:, :, :-step], half[:, :, step:])
        return maps

    tables = [block_maxima(int(y), int(x)) for y, x in needed]
    sizes = [table.shape[1] * table.shape[2] for table in tables]
    positions = tf.concat(
        [tf.reshape(table, [-1, n, channels]) for table, n in zip(tables, sizes, strict=True)], 1
    )
    starts = tf.scatter_nd(needed, tf.cumsum(sizes, exclusive=True), [side.bit_length()] * 2)
    start = tf.gather_nd(starts, tf.stack([level_y, level_x], axis=-1))
    width = side + 1 - 2**level_x
    a, b, c, d = (
        tf.gather(positions, start + y * width + x, axis=1, batch_dims=0 if shared else 1)
        for y in (top, lower_top)
        for x in (left, further_left)
    )
    pooled = tf.maximum(tf.maximum(a, b), tf.maximum(c, d))
    count = regions.shape[-2] or tf.shape(regions)[-2]
    return tf.reshape(pooled, [tf.shape(maps)[0], count, bins * bins * channels])


def _spans(regions: tf.Tensor, bins: int, side: int) -> list[list[tf.Tensor]]:
    """For rows, then columns: where a bin's two blocks start, and log2 of their length.

    Each is int32 [..., regions, bins, bins].
    """
    spans = []
    for axis in (0, 1):
        low, high = regions[..., axis, None] * side, regions[..., axis + 2, None] * side
        edges = low + (high - low) * tf.linspace(0.0, 1.0, bins + 1)
        first = tf.clip_by_value(tf.cast(tf.floor(edges[..., :-1] + _EDGE), tf.int32), 0, side - 1)
        end = tf.cast(tf.math.ceil(edges[..., 1:] - _EDGE), tf.int32)
        end = tf.minimum(tf.maximum(end, first + 1), side)
        powers = 2 ** tf.range(1, side.bit_length() + 1)
        level = tf.reduce_sum(tf.cast((end - first)[..., None] >= powers, tf.int32), axis=-1)
        grid = tf.zeros([bins, bins], tf.int32)
        spans.append([tf.expand_dims(v, -1 - axis) + grid for v in (first, end - 2**level, level)])
    return spans
