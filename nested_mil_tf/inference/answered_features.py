"""The features of cases that were just answered, so that explaining them runs no backbone again."""

import weakref
from collections.abc import Sequence

import numpy as np

from nested_mil_tf.litert.graph import Arrays
from tf_records.bag import Bag


class AnsweredFeatures:
    """Keeps a case's features for just as long as its caller keeps that very `Bag`."""

    def __init__(self) -> None:
        self._by_identity: dict[int, Arrays] = {}

    def keep(self, bags: Sequence[Bag], features: Arrays) -> None:
        """Takes features [instances, ...] by name, in which the cases follow one another."""
        start = 0
        for bag in bags:
            end = start + len(bag.instance_sub_bags)
            if id(bag) not in self._by_identity:
                weakref.finalize(bag, self._by_identity.pop, id(bag))
            # A copy, since a slice would keep its whole batch in memory.
            self._by_identity[id(bag)] = {
                name: values[start:end].copy() for name, values in features.items()
            }
            start = end

    def find(self, bags: Sequence[Bag]) -> Arrays:
        """Returns the cases' features as `keep` takes them, or {} unless all of them are kept."""
        if not all(id(bag) in self._by_identity for bag in bags):
            return {}
        kept = [self._by_identity[id(bag)] for bag in bags]
        return {name: np.concatenate([case[name] for case in kept]) for name in kept[0]}
