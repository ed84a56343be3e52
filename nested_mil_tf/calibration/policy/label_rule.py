"""The fitted review policy for labels, as a model stores it. `label_fitting.py` makes one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.base import Decision, ReviewRule
from nested_mil_tf.calibration.policy.costs import Costs
from nested_mil_tf.calibration.policy.thresholds import UNREACHABLE
from nested_mil_tf.layers.arrays import Array, namespace_of

DEFAULT_ACCURACY = 0.95
FLAG_ALL = -1e30
"""A priority that every answer lies above."""
FLAG_NONE = 1e30
"""A priority that no answer lies above."""

_MOST_CLASSES_NAMED = 10


class Rung(NamedTuple):
    """Holds a target accuracy, and the share of held-out answers that pass without review at it."""

    target: float
    passing_share: float


@dataclass(frozen=True)
class Outlook:
    """Holds how a rule did on the held-out cases. The shares are None where no case counts."""

    cases: int
    share: float | None
    """The share of the cases that passed without review."""
    accuracy: float | None
    """The share of those that were right."""
    missed: Mapping[str, float]
    """The share of each class's cases that passed without being given it."""


@dataclass(frozen=True, kw_only=True)
class LabelRule(ReviewRule):
    """Flags answers by their confidence, or by their priority, and also for a class's recall."""

    target_accuracy: float = DEFAULT_ACCURACY
    review_below: float = UNREACHABLE
    """The confidence threshold that keeps the target accuracy."""
    flag_above: float | None = None
    """The priority threshold of costs or a share. If set, it decides in place of `review_below`."""
    costs: Costs | None = None
    target_recall: Mapping[str, float] = field(default_factory=dict)
    recall_thresholds: list[float] = field(default_factory=list)
    """For each class: a case that is not given it is flagged if its probability is at least this.
    The list is empty without a `target_recall`."""

    ladder: list[Rung] = field(default_factory=list)
    """Its target accuracy and a few others, highest first, for the user to choose from."""
    more_cases: int | None = None
    """How many more cases would prove a target that these could not, if a likely number would."""
    outlook: Outlook | None = None

    def decide(
        self,
        probabilities: Array,
        usual_labels: Array,
        confidence_in: Callable[[Array, Array], Array],
    ) -> Decision:
        """Returns the labels, flags and priorities for probabilities [cases, classes].

        Without costs, it gives the `usual_labels`, and the least sure answers come first. With
        costs, it gives the cheapest labels, and those come first whose review saves most.
        `confidence_in` takes the probabilities and any labels.
        """
        if self.costs is None:
            given = usual_labels
            confidence = confidence_in(probabilities, given)
            priority = 1 - confidence
        else:
            given, priority = self.costs.cheapest(probabilities)
            confidence = confidence_in(probabilities, given)

        if self.flag_above is None:
            unsure = confidence < np.float32(self.review_below)
        else:
            unsure = priority > np.float32(self.flag_above)
        if self.recall_thresholds:
            may_be_missed = ~given & (probabilities >= np.array(self.recall_thresholds, np.float32))
            unsure |= namespace_of(probabilities).any(may_be_missed, axis=1)
        return Decision(given, confidence, unsure, priority)

    def by_accuracy_alone(self) -> LabelRule:
        """Returns the rule without its costs, share and recalls, to compare with."""
        return LabelRule(target_accuracy=self.target_accuracy, review_below=self.review_below)

    @property
    def promised(self) -> float | None:
        """Returns the target accuracy, or None if costs or a share decide what is flagged."""
        return self.target_accuracy if self.flag_above is None else None

    @property
    def flags_everything(self) -> bool:
        return self.review_below > 1 if self.promised else self.flag_above == FLAG_ALL

    @property
    def promised_recalls(self) -> Mapping[str, float]:
        return self.target_recall

    def summary(self) -> Iterator[str]:
        """Yields how many answers pass, which classes slip through, and what other targets give."""
        outlook = self.outlook
        if outlook and outlook.share:
            goal = f", for a target of {100 * self.target_accuracy:g}%" if self.promised else ""
            yield (
                f"{outlook.share:.0%} of the held-out answers are sure enough, and "
                f"{outlook.accuracy:.1%} of those were right{goal}."
            )
            missed = _most_missed(outlook.missed)
            yield f"Of each class, this share would pass under a wrong label: {missed}."
        if self.promised and any(rung.passing_share for rung in self.ladder):
            rungs = [f"{rung.passing_share:.0%} at {rung.target:g}" for rung in self.ladder]
            yield f"The share that passes at each --target_accuracy: {', '.join(rungs)}."

    def caveat(self, held_out_cases: int) -> str | None:
        """Returns a warning if every case will be flagged, or every case without some class."""
        count = self.outlook.cases if self.outlook else held_out_cases
        cases = f"The {count} held-out cases"
        if self.flag_above == FLAG_ALL:
            return f"{cases} are too few to judge by, so all will be flagged. Add labelled cases."
        if self.promised and self.review_below == UNREACHABLE:
            return (
                f"{cases} can't show that any answers are {100 * self.target_accuracy:g}% "
                f"accurate, so all will be flagged for review. {self.way_out}"
            )
        # `recall_threshold` gives 0 for a class with too few cases.
        if 0 in self.recall_thresholds:
            return (
                f"{cases} have too few of a class to show its --target_recall, so every case that "
                "is not given that class will be flagged. Add cases of it, or lower the share."
            )
        return None

    @property
    def way_out(self) -> str:
        """Names a lower target that can be had, if any, and what this target would take."""
        more = ""
        if self.more_cases:
            more = f" This target would take about {self.more_cases:,} more cases."
        for target, share in self.ladder:
            if share and target < self.target_accuracy:
                return (
                    f"--target_accuracy={target:g} can be had, with about {share:.0%} unflagged; "
                    "predict, evaluate and export take it without training again."
                    + (more or " This target would take a better model.")
                )
        return f"Add labelled cases, and review in the order of `review_rank` meanwhile.{more}"


def _most_missed(shares: Mapping[str, float]) -> str:
    """Lists the first few classes with their shares, the largest first."""
    names = sorted(shares, key=lambda name: -shares[name])
    items = [f"{name} {shares[name]:.0%}" for name in names[:_MOST_CLASSES_NAMED]]
    if len(names) > _MOST_CLASSES_NAMED:
        items.append("and no more of any other")
    return ", ".join(items)
