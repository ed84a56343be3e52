"""G-MIML-FCN+'s nearest-neighbour graph."""

import tensorflow as tf

_FAR = 1e30


def neighbourhoods(features: tf.Tensor, present: tf.Tensor, k: int) -> tf.Tensor:
    """For [bags, instances, width]: each instance's own position, then its k nearest, in order.

    Gives int32 [bags, instances, k + 1]. Padding is never a neighbour; in a bag too small to
    have k of them, the instance stands in for the rest.
    """
    count = tf.shape(features)[1]
    squares = tf.reduce_sum(features**2, axis=-1)
    distances = squares[:, None] - 2 * tf.matmul(features, features, transpose_b=True)
    candidates = present[:, None] & (tf.range(count)[:, None] != tf.range(count))
    padding = [[0, 0], [0, 0], [0, k]]
    closeness = tf.pad(tf.where(candidates, -distances, -_FAR), padding, constant_values=-_FAR)
    nearest = tf.math.top_k(closeness, k)
    own = tf.zeros_like(nearest.indices) + tf.range(count)[:, None]
    return tf.concat([own[..., :1], tf.where(nearest.values > -_FAR, nearest.indices, own)], -1)
