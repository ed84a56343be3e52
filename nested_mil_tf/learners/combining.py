"""The one place where a model's parts become its scores, in training and in the graph."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from nested_mil_tf.learners.stack import SeenColumns, Stack
from nested_mil_tf.tasks.base import ErrorCues


class SeenInstances(NamedTuple):
    scores: Sequence[tf.Tensor]
    """Each member's, times its weight."""
    summary: tf.Tensor | None
    """For the stack's joint model."""
    counts: tf.Tensor
    """[bags, sub_bags]."""

    def none(self) -> "SeenInstances":
        return self._replace(counts=tf.zeros_like(self.counts))


def combined(
    stack: Stack | None, instances: SeenInstances, columns: SeenColumns | None
) -> tuple[tf.Tensor, ErrorCues]:
    if not (stack and columns):
        return tf.add_n(list(instances.scores)), error_cues_from(instances.counts)
    has_instances = tf.reduce_any(instances.counts > 0, axis=1)
    scores, factor = stack(instances.scores, instances.summary, has_instances, columns)
    return scores, error_cues_from(instances.counts, factor)


def error_cues_from(counts: tf.Tensor, factor: tf.Tensor | None = None) -> ErrorCues:
    """From the instances in each sub-bag, [bags, sub_bags], and the stack's factor."""
    counts = tf.cast(counts, tf.float32)
    few_instances = tf.math.rsqrt(tf.maximum(tf.reduce_sum(counts, axis=1), 1.0))
    absent_share = tf.reduce_mean(tf.cast(counts == 0, tf.float32), axis=1)
    factor = tf.ones_like(few_instances) if factor is None else tf.convert_to_tensor(factor)
    return ErrorCues(factor, tf.stack([few_instances, absent_share], axis=1))
