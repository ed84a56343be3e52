"""The one place where a model's parts become its scores, in training and in prediction."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.calibration_set import ErrorCues
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.learners.stack import ColumnScores, Stack


class MemberScores(NamedTuple):
    """What a model's members make of some bags' instances."""

    scores: Sequence[Array]
    """Each member's [bags, outputs], times its weight."""
    summary: Array | None
    """[bags, width]: pooled features for the stack's joint model, if it has one."""
    counts: Array
    """[bags, sub_bags]: how many instances were seen."""

    def none(self) -> MemberScores:
        """Returns the same with no instance counted, so that a stack uses the columns alone."""
        return self._replace(counts=namespace_of(self.counts).zeros_like(self.counts))


def combine_scores(
    stack: Stack | None, instances: MemberScores, columns: ColumnScores | None
) -> tuple[Array, ErrorCues]:
    """Returns a model's scores [bags, outputs], and the cues to how far off they may be."""
    if stack is None or columns is None:
        return reduce(operator.add, instances.scores), error_cues_from(instances.counts)
    has_instances = namespace_of(instances.counts).any(instances.counts > 0, axis=1)
    scores, error_factor = stack(instances.scores, instances.summary, has_instances, columns)
    return scores, error_cues_from(instances.counts, error_factor)


def error_cues_from(counts: Array, error_factor: Array | None = None) -> ErrorCues:
    """Returns the signs of how far off each bag's score may be, from `counts` [bags, sub_bags].

    The two cues are one over the root of the bag's number of instances, and the share of its views
    that are absent. `error_factor` [bags] is the stack's, and is 1 without one.
    """
    xp = namespace_of(counts)
    counts = xp.astype(counts, np.float32)
    few_instances = 1 / xp.sqrt(xp.maximum(xp.sum(counts, axis=1), 1.0))
    absent_share = xp.mean(xp.astype(counts == 0, np.float32), axis=1)
    if error_factor is None:
        error_factor = xp.ones_like(few_instances)
    cues = xp.stack([few_instances, absent_share], axis=1)
    return ErrorCues(error_factor, cues)
