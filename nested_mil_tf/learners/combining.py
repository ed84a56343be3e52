"""The one place where a model's parts become its scores, in training and in prediction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nested_mil_tf.calibration.calibration_set import ErrorCues
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.learners.stack import ColumnScores, Stack


class MemberScores(NamedTuple):
    """What a model's members make of some bags' instances."""

    scores: Sequence[tf.Tensor]
    """Each member's [bags, outputs], times its weight."""
    summary: tf.Tensor | None
    """[bags, width]: pooled features for the stack's joint model, if it has one."""
    counts: tf.Tensor
    """[bags, sub_bags]: how many instances were seen."""

    def none(self) -> MemberScores:
        """Returns the same with no instance counted, so that a stack uses the columns alone."""
        return self._replace(counts=tf.zeros_like(self.counts))


def combine_scores(
    stack: Stack | None, instances: MemberScores, columns: ColumnScores | None
) -> tuple[tf.Tensor, ErrorCues]:
    """Returns a model's scores [bags, outputs], and the cues to how far off they may be."""
    if stack is None or columns is None:
        return tf.add_n(list(instances.scores)), error_cues_from(instances.counts)
    has_instances = tf.reduce_any(instances.counts > 0, axis=1)
    scores, error_factor = stack(instances.scores, instances.summary, has_instances, columns)
    return scores, error_cues_from(instances.counts, error_factor)


def error_cues_from(counts: tf.Tensor, error_factor: tf.Tensor | None = None) -> ErrorCues:
    """Returns the signs of how far off each bag's score may be, from `counts` [bags, sub_bags].

    The two cues are one over the root of the bag's number of instances, and the share of its views
    that are absent. `error_factor` [bags] is the stack's, and is 1 without one.
    """
    counts = tf.cast(counts, tf.float32)
    few_instances = tf.math.rsqrt(tf.maximum(tf.reduce_sum(counts, axis=1), 1.0))
    absent_share = tf.reduce_mean(tf.cast(counts == 0, tf.float32), axis=1)
    if error_factor is None:
        error_factor = tf.ones_like(few_instances)
    cues = tf.stack([few_instances, absent_share], axis=1)
    return ErrorCues(tf.convert_to_tensor(error_factor), cues)
