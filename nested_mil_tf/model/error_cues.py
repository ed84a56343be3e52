"""Signs that a bag's answer may be further off than most."""

import tensorflow as tf

from nested_mil_tf.tasks.base import ErrorCues


def error_cues_from(counts: tf.Tensor, factor: tf.Tensor | None = None) -> ErrorCues:
    """From the instances in each sub-bag, [bags, sub_bags], and the stack's factor."""
    counts = tf.cast(counts, tf.float32)
    few_instances = tf.math.rsqrt(tf.maximum(tf.reduce_sum(counts, axis=1), 1.0))
    absent_share = tf.reduce_mean(tf.cast(counts == 0, tf.float32), axis=1)
    factor = tf.ones_like(few_instances) if factor is None else tf.convert_to_tensor(factor)
    return ErrorCues(factor, tf.stack([few_instances, absent_share], axis=1))
