"""Why a case needs a person: a class for each reason. Imports no TensorFlow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nested_mil_tf.review.base import Check, Facts, Signs
from nested_mil_tf.storage import FEWEST_CASES

SEPARATOR = "|"


class LowConfidence(Check):
    """The task fits the rule, with its calibration."""

    reason = "low_confidence"

    def flags(self, signs: Signs) -> Any:
        return signs.unsure & signs.answered

    @staticmethod
    def explain(facts: Facts) -> str:
        return facts.doubt


@dataclass(frozen=True)
class UnfamiliarViews(Check):
    reason = "unfamiliar_views"

    familiar: Sequence[Sequence[bool]]
    """The sets of views that enough training cases had."""

    @classmethod
    def fitted(cls, present: np.ndarray) -> Self:
        found, counts = np.unique(present, axis=0, return_counts=True)
        return cls(found[counts >= FEWEST_CASES].tolist())

    def flags(self, signs: Signs) -> Any:
        import tensorflow as tf

        present = tf.cast(signs.present, tf.int32)
        # The last row, which no case matches, keeps the list from being empty.
        familiar = np.array([*self.familiar, [-1] * present.shape[1]], np.int32)
        differences = tf.reduce_sum(tf.abs(present[:, None] - familiar), axis=-1)
        return (tf.reduce_min(differences, axis=-1) > 0) & signs.answered

    @staticmethod
    def explain(facts: Facts) -> str:
        if not facts.missing_views:
            return "Few training cases had all these views, so check the answer against the photos."
        return (
            f"The model has seen few cases without {_listed(facts.missing_views)}, so check that "
            "what is here is enough to decide on."
        )


class UnfamiliarCase(Check):
    """`OutOfDistribution` learns what is odd in a photo, and the `ColumnEncoder` in a cell."""

    reason = "unfamiliar_case"

    def flags(self, signs: Signs) -> Any:
        return signs.answered & signs.odd_instances | signs.answered & signs.odd_columns

    @staticmethod
    def explain(facts: Facts) -> str:
        odd = [*facts.odd_photos, *(f"the value of {name}" for name in facts.odd_columns)]
        return (
            f"Check {_listed(odd) if odd else 'this case'}: the model met nothing like "
            f"{'them' if len(odd) > 1 else 'it'} in training."
        )


class ReusedPhoto(Check):
    """The `PhotoIndex` finds copies, outside the graph, by a bar that `copy_bar` learns."""

    reason = "reused_photo"

    def flags(self, signs: Signs) -> Any:
        return signs.reused > 0

    @staticmethod
    def explain(facts: Facts) -> str:
        cases = _listed(list(dict.fromkeys(facts.reused_from)))
        return f"A photo here was also sent with case {cases}, so compare the two side by side."


class PhotosRejected(Check):
    """More than a third."""

    reason = "photos_rejected"

    def flags(self, signs: Signs) -> Any:
        return 2 * signs.rejected > signs.used

    @staticmethod
    def explain(facts: Facts) -> str:
        return (
            f"{facts.rejected} of the photos could not be opened, so check that what is left is "
            "enough to decide on, or ask for new ones."
        )


class NoAnswer(Check):
    reason = "no_answer"

    def flags(self, signs: Signs) -> Any:
        return ~signs.answered

    @staticmethod
    def explain(facts: Facts) -> str:
        return "The model had nothing that it could answer from, so ask for photos or decide alone."


CHECKS: dict[str, type[Check]] = {
    check.reason: check
    for check in (
        *(LowConfidence, UnfamiliarViews, UnfamiliarCase),
        *(ReusedPhoto, PhotosRejected, NoAnswer),
    )
}
"""In the order in which a case lists them."""


def in_order(reasons: Iterable[str]) -> list[str]:
    return sorted(set(reasons), key=list(CHECKS).index)


def _listed(names: Sequence[str], most: int = 3) -> str:
    shown = [*names[:most], *[f"{len(names) - most} more"] * (len(names) > most)]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
