"""Giving a view to a photo that came without one."""

from dataclasses import dataclass

import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.methods.member import Blueprint
from nested_mil_tf.stacking.linear import Linear
from nested_mil_tf.stacking.summary import Summary


@dataclass(frozen=True)
class Tagger:
    """A logistic regression on a frozen encoder, over the model's sub-bags."""

    blueprint: Blueprint
    backbone: Backbone | None
    summary: Summary
    linear: Linear
    accuracy: float | None
    """On tagged photos that it did not train on."""

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """Each photo's sub-bag, int32 [photos]."""
        scores = self.linear(self.summary.of_instances(features))
        return tf.argmax(scores, axis=1, output_type=tf.int32)
