"""A frozen encoder's features, standardised and pooled into one row a bag for a learner."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from nested_mil_tf.layers.pooling import weighted_mean
from nested_mil_tf.layers.standardiser import Standardiser

_MOST_SEPARATE_SUB_BAGS = 8


@dataclass(frozen=True)
class FeaturePooling:
    """Holds the statistics [width] by which features are standardised before they are pooled."""

    mean: np.ndarray
    gain: np.ndarray

    @classmethod
    def fitted(cls, batches: Iterable[np.ndarray], width: int, same_units: bool) -> Self:
        """Returns the statistics of batches [instances, width]. `same_units` is the encoder's."""
        standardiser = Standardiser(width)
        standardiser.adapt(batches, same_units)
        return cls(*standardiser.get_weights())

    def of_instances(self, features: tf.Tensor) -> tf.Tensor:
        """Returns features [instances, width] standardised, and then scaled to length 1."""
        return tf.math.l2_normalize((features - self.mean) * self.gain, axis=-1)

    def of_bags(self, features: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """Returns the mean of each bag's instances, and beside it each sub-bag's if they are few.

        `slots` [bags, sub_bags, slots] holds positions in `features`, and is negative where empty.
        """
        by_slot = tf.gather(self.of_instances(features), tf.maximum(slots, 0))
        present = tf.cast(slots >= 0, tf.float32)
        sub_bag_means = weighted_mean(by_slot, present)
        bag_means = weighted_mean(sub_bag_means, tf.reduce_sum(present, axis=2))
        separate = _separate_sub_bags(slots.shape[1])
        if not separate:
            return bag_means
        # Scaled so that the sub-bags together count as much as the whole bag.
        scaled_means = tf.unstack(sub_bag_means * separate**-0.5, separate, axis=1)
        return tf.concat([bag_means, *scaled_means], axis=1)

    def width(self, sub_bags: int) -> int:
        """Returns the width of `of_bags` for so many sub-bags."""
        return len(self.mean) * (1 + _separate_sub_bags(sub_bags))


def _separate_sub_bags(sub_bags: int) -> int:
    """Returns how many sub-bags have a mean of their own in a summary: all of them, or none."""
    return sub_bags if 1 < sub_bags <= _MOST_SEPARATE_SUB_BAGS else 0
