"""A frozen encoder's features, made fit for a linear model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from nested_mil_tf.layers.pooling import weighted_mean
from nested_mil_tf.layers.standardiser import Standardiser

_MOST_SUB_BAGS_APART = 8


@dataclass(frozen=True)
class Summary:
    mean: np.ndarray
    gain: np.ndarray

    @classmethod
    def adapted(cls, batches: Iterable[np.ndarray], width: int, same_units: bool) -> Self:
        standardiser = Standardiser(width)
        standardiser.adapt(batches, same_units)
        return cls(*standardiser.get_weights())

    def of_instances(self, features: tf.Tensor) -> tf.Tensor:
        """Standardised, and then of length 1."""
        return tf.math.l2_normalize((features - self.mean) * self.gain, axis=-1)

    def of_bags(self, features: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """The mean of each bag's instances, and of each sub-bag's if there are a few."""
        placed = tf.gather(self.of_instances(features), tf.maximum(slots, 0))
        present = tf.cast(slots >= 0, tf.float32)
        by_sub_bag = weighted_mean(placed, present)
        whole = weighted_mean(by_sub_bag, tf.reduce_sum(present, axis=2))
        if not (count := _kept_apart(slots.shape[1])):
            return whole
        return tf.concat([whole, *tf.unstack(by_sub_bag * count**-0.5, count, axis=1)], axis=1)

    def width(self, sub_bags: int) -> int:
        """Of `of_bags`."""
        return len(self.mean) * (1 + _kept_apart(sub_bags))


def _kept_apart(sub_bags: int) -> int:
    return sub_bags if 1 < sub_bags <= _MOST_SUB_BAGS_APART else 0
