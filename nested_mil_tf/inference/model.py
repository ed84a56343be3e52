"""A trained model as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.inference.interface import Target
from nested_mil_tf.learners.stack import Stack
from nested_mil_tf.learners.tagger import Tagger
from nested_mil_tf.methods.member import MemberSpec
from nested_mil_tf.review.base import Signs
from nested_mil_tf.review.out_of_distribution import OutOfDistribution
from nested_mil_tf.review.reasons import (
    LowConfidence,
    NoAnswer,
    PhotosRejected,
    UnfamiliarCase,
    UnfamiliarViews,
)
from nested_mil_tf.review.view_worth import ViewWorth
from nested_mil_tf.storage import FORMAT_VERSION
from nested_mil_tf.storage.weights import Arrays
from nested_mil_tf.tasks import Task
from tf_records.schema import Description


@dataclass(frozen=True)
class StoredMember:
    blueprint: MemberSpec
    weight: float
    """The model's scores are the members' scores, added with these weights."""
    backbone: Backbone | None
    variables: Arrays


@dataclass(frozen=True)
class TargetModel:
    """One network is an ensemble of one."""

    data: Description
    task: Task
    members: Sequence[StoredMember]
    calibration: Any
    """The task's own kind of `Calibration`."""
    views: UnfamiliarViews
    stack: Stack | None = None
    """For cases with columns."""
    tagger: Tagger | None = None
    familiarity: OutOfDistribution | None = None
    """Of the first member's instances. An early model and a version 1 model have none."""
    view_worth: ViewWorth | None = None
    copy_bar: float | None = None
    untagged_calibration: Any = None
    """For cases with a photo that the tagger gave its view."""
    id: str = ""
    """It names the whole model, with all its targets. Only a stored model has one."""
    format_version: int = FORMAT_VERSION

    @cached_property
    def target(self) -> Target:
        config, task, unmarked = self.members[0].blueprint.config, self.task, None
        if task.is_either_or:
            marked = getattr(config, "marked_class", 1) if config.can_use_boxes else None
            unmarked = task.classes[
                int(np.argmax(self.calibration.prior)) if marked is None else 1 - marked
            ]
        data, promised = self.data, self.calibration.promised
        return Target(
            data.task,
            task.classes,
            data.value_name,
            data.target_name,
            promised,
            unmarked,
            data.label_type,
        )

    def reasons(self, signs: Signs) -> dict[str, tf.Tensor]:
        """A mark [bags] for each reason for review that a graph can know of."""
        checks = (LowConfidence(), self.views, UnfamiliarCase(), PhotosRejected(), NoAnswer())
        marks = signs._replace(answered=signs.answered & tf.ones_like(signs.unsure))
        return {check.reason: check.flags(marks) | tf.zeros_like(signs.unsure) for check in checks}
