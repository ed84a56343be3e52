"""Which answers with labels need a person: by an accuracy, costs or a share, and by recall."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nested_mil_tf.calibration.review_budget import ReviewBudget
from nested_mil_tf.calibration.threshold import REVIEW_EVERYTHING, Answers, passing_share
from nested_mil_tf.lazy_imports import tf
from tf_records.errors import InputError
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.names import listing
from tf_records.tables.typed_numbers import readings

USUAL_TARGET = 0.95
FLAG_ALL = -1e30
_LADDER = (0.99, 0.98, 0.97, 0.95, 0.93, 0.9, 0.85, 0.8, 0.7, 0.6)
_MOST_RUNGS, _MOST_CLASSES_SAID = 5, 10


@dataclass(frozen=True, kw_only=True)
class ReviewRule(ReviewBudget):
    target_accuracy: float
    review_below: float = REVIEW_EVERYTHING
    """The confidence that keeps the target."""
    flag_above: float | None = None
    """With costs or a share, this priority decides, and `review_below` is only to compare with."""
    costs: Mapping[str, Any] | None = None
    target_recall: Mapping[str, float] = field(default_factory=dict)
    recall_bars: Sequence[float] = ()
    """By class: a case that is not given it is flagged from this probability of it on."""

    ladder: Sequence[Sequence[float]] = ()
    """Targets, each with the share of held-out cases that pass at it."""
    more_cases: int | None = None
    """That would show a target that can't be had now."""
    outlook: Mapping[str, Any] = field(default_factory=dict)
    """On the held-out cases: how many `cases` there were, the `share` that passed, its `accuracy`,
    and for each class the share that passed under a wrong label, as `missed`."""

    def unsure(
        self, probabilities: tf.Tensor, given: tf.Tensor, confidence: tf.Tensor, priority: tf.Tensor
    ) -> tf.Tensor:
        if self.flag_above is None:
            unsure = confidence < self.review_below
        else:
            unsure = priority > self.flag_above
        if not self.recall_bars:
            return unsure
        return unsure | tf.reduce_any(~given & (probabilities >= self.recall_bars), axis=1)

    @property
    def promised(self) -> float | None:
        return self.target_accuracy if self.flag_above is None else None

    def summary(self) -> Iterator[str]:
        if self.outlook.get("share"):
            aim = f", for a target of {100 * self.target_accuracy:g}%" if self.promised else ""
            yield (
                f"{self.outlook['share']:.0%} of the held-out answers are sure enough, and "
                f"{self.outlook['accuracy']:.1%} of those were right{aim}."
            )
            missed = sorted(self.outlook["missed"].items(), key=lambda pair: -pair[1])
            said = [f"{name} {share:.0%}" for name, share in missed[:_MOST_CLASSES_SAID]]
            said += ["and no more of any other"] * (len(missed) > len(said))
            yield f"Of each class, this share would pass under a wrong label: {', '.join(said)}."
        if self.promised and any(share for _, share in self.ladder):
            rungs = [f"{share:.0%} at {target:g}" for target, share in self.ladder]
            yield f"The share that passes at each --target_accuracy: {', '.join(rungs)}."

    def caveat(self, held_out_bags: int) -> str | None:
        cases = f"The {self.outlook.get('cases', held_out_bags)} held-out cases"
        if self.flag_above == FLAG_ALL:
            return f"{cases} are too few to judge by, so all will be flagged. Add labelled cases."
        if self.promised and self.review_below == REVIEW_EVERYTHING:
            return (
                f"{cases} can't show that any answers are {100 * self.target_accuracy:g}% "
                f"accurate, so all will be flagged for review. {self.way_out}"
            )
        if 0 in self.recall_bars:
            return (
                f"{cases} have too few of a class to show its --target_recall, so every case that "
                "is not given that class will be flagged. Add cases of it, or lower the share."
            )
        return None

    @property
    def way_out(self) -> str:
        """From a target that can't be had."""
        more = f" This target would take about {self.more_cases or 0:,} more cases."
        for target, share in self.ladder:
            if share and target < self.target_accuracy:
                return (
                    f"--target_accuracy={target:g} can be had, with about {share:.0%} unflagged; "
                    "predict, evaluate and export take it without training again."
                    + (more if self.more_cases else " This target would take a better model.")
                )
        advice = "Add labelled cases, and review in the order of `review_rank` meanwhile."
        return advice + more * bool(self.more_cases)


def default_target(of_a_guess: float) -> float:
    """High enough to halve the mistakes of always giving the same answer."""
    return min(max(USUAL_TARGET, math.ceil(round(500 * (1 + of_a_guess), 4)) / 1000), 0.999)


def ladder(answers: Answers, target: float, of_a_guess: float) -> list[list[float]]:
    """A few targets around this one. None of the others is one that a guess would meet."""
    rungs = [own for own in _LADDER if own > of_a_guess + 1e-6 and own != target]
    higher = [own for own in rungs if own > target][-1:]
    shares = {own: passing_share(answers, own) for own in (*higher, target)}
    for own in (own for own in rungs if own < target):
        if sum(map(bool, shares.values())) < _MOST_RUNGS and max(shares.values()) < 1:
            shares[own] = passing_share(answers, own)
    return [list(pair) for pair in shares.items()]


def recall_targets(typed: Sequence[str], classes: Sequence[str]) -> dict[str, float]:
    targets: dict[str, float] = {}
    for item in typed:
        name, _, number = item.rpartition(":")
        if (found := matching_classes([name], classes).get(name)) is None:
            raise InputError(
                f"--target_recall={item} names no class. Write CLASS:SHARE, with one of "
                f"{listing(classes, 20)}."
            )
        share = readings(number).get(".", 0)
        if not 0 < share < 1 or targets.setdefault(found, share) != share:
            raise InputError(f"--target_recall={item}: give each class one share, such as 0.9.")
    return targets
