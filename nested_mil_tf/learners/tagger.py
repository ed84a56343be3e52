"""Giving a view to a photo that came without one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.learners.linear import Linear
from nested_mil_tf.learners.summary import Summary
from nested_mil_tf.methods.member import MemberSpec
from tf_records.pipeline.batch_plans import row_plan
from tf_records.records import Records
from tf_records.retagged import Retagged


@dataclass(frozen=True)
class Tagger:
    """A logistic regression on a frozen encoder, over the model's sub-bags."""

    blueprint: MemberSpec
    backbone: Backbone | None
    summary: Summary
    linear: Linear
    accuracy: float | None
    """On tagged photos that it did not train on."""
    without_bag: Mapping[int, Linear] = field(default_factory=dict)
    """Only while training: for each bag, a model that never saw it."""

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """Each photo's sub-bag, int32 [photos]."""
        scores = self.linear(self.summary.of_instances(features))
        return tf.argmax(scores, axis=1, output_type=tf.int32)

    def tags(self, records: Records, encoder: Encoder) -> np.ndarray:
        """For `Retagged`."""
        return self(features_of(records, encoder, Retagged.untagged_rows(records))).numpy()


def features_of(records: Records, encoder: Encoder, rows: np.ndarray) -> np.ndarray:
    (loaded,) = encoder.encoded(records, rows, EncodingWorkers())([row_plan(rows)])
    return loaded.instances
