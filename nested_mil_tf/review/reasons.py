"""Why a case needs a person: a `Check` for each reason. Imports no TensorFlow.

docs/architecture.md says how to add one.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nested_mil_tf.layers.arrays import namespace_of
from nested_mil_tf.storage import FEWEST_CASES

SEPARATOR = "|"
"""It stands between a case's reasons in the column `review_reason`."""

_MOST_NAMES_LISTED = 3


class Signs(NamedTuple):
    """What the checks look at: arrays or tensors [bags, ...], or one case's plain values.

    A field's default flags nothing, so a caller gives only what it knows.
    """

    answered: Any = True
    """Whether the model had anything to answer from."""
    unsure: Any = False
    """Whether the review policy finds the answer too doubtful."""
    present: Any = None
    """[bags, sub_bags]: which views the case has."""
    odd_instances: Any = False
    """Whether its photos or vectors are out of distribution."""
    odd_columns: Any = False
    """Whether any of its cells is unlike those of training."""
    used: Any = 0
    """How many of its photos were used."""
    rejected: Any = 0
    """How many could not be opened."""
    reused: Any = 0
    """How many are copies of another case's."""
    too_large: Any = False
    """Whether an amount's interval reaches above `--review_above`."""


class Facts(NamedTuple):
    """What the sentences for a reviewer may say of one case."""

    doubt: str = ""
    """The task's sentence on what the model hesitates between."""
    missing_views: Sequence[str] = ()
    odd_photos: Sequence[str] = ()
    odd_columns: Sequence[str] = ()
    reused_from: Sequence[str] = ()
    """The ids of the earlier cases that have one of its photos."""
    rejected: int = 0


class Check(ABC):
    """One reason for review."""

    reason: ClassVar[str]
    """Its name in the column `review_reason`."""
    phrase: ClassVar[str]
    """How the report ends the sentence "In 12 cases ..."."""
    gravity: ClassVar[int]
    """The review page explains only the reason of a case for which this is highest."""
    runs_in_python: ClassVar[bool] = False
    """Whether it is also asked of each answered case, with what the model itself can't know."""

    @abstractmethod
    def flags(self, signs: Signs) -> Any:
        """Returns, for each case, whether this reason holds. It must run on tensors too."""

    @staticmethod
    @abstractmethod
    def explain(facts: Facts) -> str:
        """Returns one sentence: why the case needs a person, and what to look at."""


class LowConfidence(Check):
    """The answer's confidence is too low for the rule that was fitted to the review policy."""

    reason = "low_confidence"
    phrase = "an answer was too unsure"
    gravity = 1

    def flags(self, signs: Signs) -> Any:
        return signs.unsure & signs.answered

    @staticmethod
    def explain(facts: Facts) -> str:
        """Returns the task's own sentence on what the model hesitates between."""
        return facts.doubt


@dataclass(frozen=True)
class UnfamiliarViews(Check):
    """Too few training cases had just these views."""

    reason = "unfamiliar_views"
    phrase = "the set of views was rare in training"
    gravity = 3

    familiar: Sequence[Sequence[bool]]
    """Each set of views that enough training cases had, as a mask."""

    @classmethod
    def fitted(cls, present: np.ndarray) -> Self:
        """Returns the check for training cases that have the views `present` [bags, sub_bags]."""
        view_sets, counts = np.unique(present, axis=0, return_counts=True)
        return cls(view_sets[counts >= FEWEST_CASES].tolist())

    def flags(self, signs: Signs) -> Any:
        """Flags each answered case whose set of views equals none of the `familiar` ones."""
        xp = namespace_of(signs.present)
        present = xp.astype(signs.present, np.int32)
        # The last row, which no case matches, keeps the list from being empty.
        familiar = np.array([*self.familiar, [-1] * present.shape[1]], np.int32)
        differing_views = xp.sum(xp.abs(present[:, None] - familiar), axis=-1)
        return (xp.min(differing_views, axis=-1) > 0) & signs.answered

    @staticmethod
    def explain(facts: Facts) -> str:
        if not facts.missing_views:
            return "Few training cases had all these views, so check the answer against the photos."
        return (
            f"The model has seen few cases without {_in_words(facts.missing_views)}, so check that "
            "what is here is enough to decide on."
        )


class UnfamiliarCase(Check):
    """A photo or a cell is unlike those of training, by `OutOfDistribution` or `ColumnEncoder`."""

    reason = "unfamiliar_case"
    phrase = "something was unlike the training cases"
    gravity = 4

    def flags(self, signs: Signs) -> Any:
        return (signs.answered & signs.odd_instances) | (signs.answered & signs.odd_columns)

    @staticmethod
    def explain(facts: Facts) -> str:
        unfamiliar = [*facts.odd_photos, *(f"the value of {name}" for name in facts.odd_columns)]
        subject = _in_words(unfamiliar) if unfamiliar else "this case"
        pronoun = "them" if len(unfamiliar) > 1 else "it"
        return f"Check {subject}: the model met nothing like {pronoun} in training."


class ReusedPhoto(Check):
    """A photo is a copy of an earlier case's. The folder reuse/ finds those, outside the graph."""

    reason = "reused_photo"
    phrase = "a photo had been sent with another case"
    gravity = 7
    runs_in_python = True

    def flags(self, signs: Signs) -> Any:
        return signs.reused > 0

    @staticmethod
    def explain(facts: Facts) -> str:
        cases = _in_words(list(dict.fromkeys(facts.reused_from)))
        return f"A photo here was also sent with case {cases}, so compare the two side by side."


class PhotosRejected(Check):
    """More than a third of the case's photos could not be opened."""

    reason = "photos_rejected"
    phrase = "photos could not be used"
    gravity = 5
    runs_in_python = True

    def flags(self, signs: Signs) -> Any:
        """Flags a case if rejected / (rejected + used) is over a third."""
        return 2 * signs.rejected > signs.used

    @staticmethod
    def explain(facts: Facts) -> str:
        return (
            f"{facts.rejected} of the photos could not be opened, so check that what is left is "
            "enough to decide on, or ask for new ones."
        )


class NoAnswer(Check):
    """The case has no usable photo, and no cell that the model reads."""

    reason = "no_answer"
    phrase = "there was nothing to answer from"
    gravity = 6

    def flags(self, signs: Signs) -> Any:
        return ~signs.answered

    @staticmethod
    def explain(facts: Facts) -> str:
        return "The model had nothing that it could answer from, so ask for photos or decide alone."


class LargeAmount(Check):
    """The interval of an amount reaches above `--review_above`."""

    reason = "large_amount"
    phrase = "an amount might be too large to pass unchecked"
    gravity = 2

    def flags(self, signs: Signs) -> Any:
        return signs.answered & signs.too_large

    @staticmethod
    def explain(facts: Facts) -> str:
        return "The amount may be above the limit for passing unchecked, so judge it yourself."


CHECKS: dict[str, type[Check]] = {
    check.reason: check
    for check in (
        LowConfidence,
        UnfamiliarViews,
        UnfamiliarCase,
        ReusedPhoto,
        PhotosRejected,
        NoAnswer,
        LargeAmount,
    )
}
"""By reason, in the order in which a case lists them.

A light export knows a reason by its position here, so a new one goes last.
"""


def in_order(reasons: Iterable[str]) -> list[str]:
    """Returns the distinct reasons in the order of `CHECKS`."""
    return sorted(set(reasons), key=list(CHECKS).index)


def _in_words(names: Sequence[str]) -> str:
    """Returns the names as in a sentence: "a", "a and b", or "a, b, c and 2 more"."""
    shown = list(names[:_MOST_NAMES_LISTED])
    if len(names) > _MOST_NAMES_LISTED:
        shown.append(f"{len(names) - _MOST_NAMES_LISTED} more")
    if len(shown) < 2:
        return "".join(shown)
    return f"{', '.join(shown[:-1])} and {shown[-1]}"
