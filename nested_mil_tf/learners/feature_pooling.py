"""A frozen encoder's features, standardised and pooled into one row a bag for a learner."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.layers.pooling import by_slot, weighted_mean
from nested_mil_tf.layers.scaling import Standardising

_MOST_SEPARATE_SUB_BAGS = 8


@dataclass(frozen=True)
class FeaturePooling:
    """Holds the statistics [width] by which features are standardised before they are pooled."""

    mean: np.ndarray
    gain: np.ndarray

    @classmethod
    def fitted(cls, batches: Iterable[np.ndarray], same_units: bool) -> Self:
        """Returns the statistics of batches [instances, width]. `same_units` is the encoder's."""
        return cls(*Standardising.fitted(batches, same_units))

    def of_instances(self, features: Array) -> Array:
        """Returns features [instances, width] standardised, and then scaled to length 1."""
        return namespace_of(features).l2_normalize(Standardising(self.mean, self.gain)(features))

    def of_bags(self, features: Array, slots: Array) -> Array:
        """Returns the mean of each bag's instances, and beside it each sub-bag's if they are few.

        `slots` [bags, sub_bags, slots] holds positions in `features`, and is negative where empty.
        """
        xp = namespace_of(features)
        present = xp.astype(slots >= 0, xp.float32)
        sub_bag_means = weighted_mean(by_slot(self.of_instances(features), slots), present)
        bag_means = weighted_mean(sub_bag_means, xp.sum(present, axis=2))
        separate = _separate_sub_bags(slots.shape[1])
        if not separate:
            return bag_means
        # Scaled so that the sub-bags together count as much as the whole bag.
        scaled_means = [sub_bag_means[:, sub_bag] * separate**-0.5 for sub_bag in range(separate)]
        return xp.concat([bag_means, *scaled_means], axis=1)

    def width(self, sub_bags: int) -> int:
        """Returns the width of `of_bags` for so many sub-bags."""
        return len(self.mean) * (1 + _separate_sub_bags(sub_bags))


def _separate_sub_bags(sub_bags: int) -> int:
    """Returns how many sub-bags have a mean of their own in a summary: all of them, or none."""
    return sub_bags if 1 < sub_bags <= _MOST_SEPARATE_SUB_BAGS else 0
