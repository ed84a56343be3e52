import itertools
import math

import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.encoders.regions import overlaps
from nested_mil_tf.encoders.roi_pooling import roi_pool
from nested_mil_tf.encoders.windows import windows
from tests.nested_mil_tf.builders import normal


def cells(low, high, side, bins):
    """The slice of cells that each bin touches."""
    edges = np.linspace(low * side, high * side, bins + 1).round(3)
    starts = [min(math.floor(edge), side - 1) for edge in edges[:-1]]
    return [slice(a, max(math.ceil(b), a + 1)) for a, b in zip(starts, edges[1:], strict=True)]


def numpy_pool(maps, regions, bins):
    """The pooled features, and how often each value of the maps is taken."""
    side, pooled, taken = maps.shape[1], [], np.zeros_like(maps)
    for photo, corners in enumerate(regions):
        for top, left, bottom, right in corners:
            rows, columns = cells(top, bottom, side, bins), cells(left, right, side, bins)
            for y, x in itertools.product(rows, columns):
                pooled.append(maps[photo, y, x].max(axis=(0, 1)))
                taken[photo, y, x] += maps[photo, y, x] == pooled[-1]
    return np.reshape(pooled, (*regions.shape[:2], -1)), taken


def pool_and_gradient(maps, regions, bins):
    with tf.GradientTape() as tape:
        tape.watch(maps)
        pooled = roi_pool(maps, regions, bins)
    return pooled, tf.convert_to_tensor(tape.gradient(pooled, maps))


@pytest.mark.parametrize(("side", "bins"), [(1, 1), (8, 1), (7, 2), (12, 3), (6, 7)])
def test_windows_and_their_gradient_equal_numpy(side, bins):
    maps, regions = normal(2, side, side, 3), np.float32(windows("squares", side)) / side
    found = pool_and_gradient(tf.constant(maps), tf.constant(regions), bins)
    np.testing.assert_equal(
        [part.numpy() for part in found], list(numpy_pool(maps, np.stack([regions] * 2), bins))
    )


@pytest.mark.parametrize(("side", "bins"), [(8, 1), (7, 2), (5, 7)])
def test_each_photos_proposals_and_their_gradient_equal_numpy(side, bins):
    maps = normal(2, side, side, 3)
    drawn = np.sort(np.random.default_rng(0).integers(41, size=(2, 12, 2, 2)), axis=2) / 40
    extremes = [[0, 0, 1, 1], [0, 0, 0, 0], [0.99, 0.99, 1, 1], [0, 0.5, 1, 0.5]]
    regions = np.float32(np.concatenate([drawn.reshape(2, 12, 4), [extremes] * 2], axis=1))
    any_count = [tf.TensorSpec([None, side, side, 3]), tf.TensorSpec([None, None, 4])]
    traced = tf.function(lambda *parts: pool_and_gradient(*parts, bins), any_count, autograph=False)
    np.testing.assert_equal(
        [part.numpy() for part in traced(maps, regions)], list(numpy_pool(maps, regions, bins))
    )


def test_overlap_is_intersection_over_union():
    regions = tf.constant([[0, 0, 0.5, 1], [0, 0, 0, 0]])
    boxes = tf.constant([[0.25, 0, 0.75, 0.5], [0.6, 0.6, 1, 1], [0, 0, 0, 0]])
    np.testing.assert_allclose(overlaps(regions, boxes), [[0.2, 0, 0], [0, 0, 0]])
