"""A trained model as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from nested_mil_tf.checks.familiarity import Familiarity
from nested_mil_tf.checks.reasons import LOW_CONFIDENCE, UNFAMILIAR_VIEWS
from nested_mil_tf.checks.view_worth import ViewWorth
from nested_mil_tf.features.backbones.backbone import Backbone
from nested_mil_tf.learners.stack import Stack
from nested_mil_tf.learners.tagger import Tagger
from nested_mil_tf.methods.member import Blueprint
from nested_mil_tf.stored.weights import Arrays
from nested_mil_tf.tasks import Task
from nested_mil_tf.tasks.base import Decision
from tf_records.records import Description


@dataclass(frozen=True)
class StoredMember:
    blueprint: Blueprint
    weight: float
    """The model's scores are the members' scores, added with these weights."""
    backbone: Backbone | None
    variables: Arrays


@dataclass(frozen=True)
class Model:
    """One network is an ensemble of one."""

    data: Description
    task: Task
    members: Sequence[StoredMember]
    calibration: Any
    """The task's own kind of `Calibration`."""
    familiar_configurations: Sequence[Sequence[bool]]
    """Those with enough training bags for an answer to go without review."""
    stack: Stack | None = None
    """For cases with columns."""
    tagger: Tagger | None = None
    familiarity: Familiarity | None = None
    """Of the first member's instances. An early model and a version 1 model have none."""
    view_worth: ViewWorth | None = None
    copy_bar: float | None = None

    def review_reasons(self, decision: Decision, present: tf.Tensor) -> dict[str, tf.Tensor]:
        """`present` marks the sub-bags that each bag has, [bags, sub_bags]."""
        familiar = np.array(self.familiar_configurations, bool).reshape(-1, len(self.data.sub_bags))
        is_familiar = tf.reduce_any(tf.reduce_all(tf.equal(present[:, None], familiar), -1), -1)
        return {LOW_CONFIDENCE: decision.unsure, UNFAMILIAR_VIEWS: ~is_familiar}
