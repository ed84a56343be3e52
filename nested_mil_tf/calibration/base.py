"""The two steps from a model's scores to its decisions, whatever the task.

    scores --Calibration.estimates--> estimates --its ReviewRule--> Decision

Both steps take arrays or tensors, and work in float32, so that fitting, prediction and exports
share one copy.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from nested_mil_tf.calibration.calibration_set import ErrorCues
from nested_mil_tf.calibration.policy.review_policy import TargetPolicy
from nested_mil_tf.layers.arrays import Array, namespace_of


class Decision(NamedTuple):
    """Holds each case's answer, its flag for review, and what ranks it among the flagged."""

    given: Array
    """[cases, ...]: the answer. It marks the labels, or holds a value and its interval."""
    confidence: Array
    """[cases], from 0 to 1. Higher is surer."""
    unsure: Array
    """[cases]: whether the answer is too unsure to go without review."""
    priority: Array
    """[cases]: higher where a review is worth more."""


class Baseline(NamedTuple):
    """Holds the best constant answer of the training cases, repeated for a number of cases."""

    estimates: np.ndarray
    given: np.ndarray


@dataclass(frozen=True, kw_only=True)
class ReviewRule(ABC):
    """Says which answers need a person. It is a review policy once fitted to one model.

    The fields here are what it keeps of `--review_share`, and are None if none was asked for.
    """

    review_share: float | None = None
    """The share of all cases to flag, for whatever reason."""
    target_share: float | None = None
    """What this target flags, other reasons included, if several spend that share together."""
    flagged_anyway: float | None = None
    """The share of held-out cases that are flagged before any of the share is spent on doubts."""

    def with_share(self, policy: TargetPolicy, flagged_anyway: np.ndarray) -> Self:
        """Returns a copy that records the policy's --review_share.

        `flagged_anyway` [cases] is each held-out case's chance of being flagged before any of that
        share is spent, as for a reused photo.
        """
        rule = replace(self, review_share=policy.review_share, target_share=policy.target_share)
        if policy.review_share is None or not len(flagged_anyway):
            return rule
        return replace(rule, flagged_anyway=float(flagged_anyway.mean()))

    @property
    @abstractmethod
    def promised(self) -> float | None:
        """Returns the share of unflagged answers that should be right, if it promises one."""

    @property
    @abstractmethod
    def flags_everything(self) -> bool:
        """Whether its policy could not be met, so that it sends every answer to a person."""

    @property
    def promised_recalls(self) -> Mapping[str, float]:
        """Returns, by class, the share of its cases that should be given it or flagged."""
        return {}

    def is_too_large(self, estimates: Array) -> Array:
        """Marks the cases that need a person for the size of their answer, however sure it is."""
        return namespace_of(estimates).zeros_like(estimates[:, 0], bool)

    @abstractmethod
    def summary(self) -> Iterator[str]:
        """Yields sentences on how many answers will pass without review, and how good they are."""

    @abstractmethod
    def caveat(self, held_out_cases: int) -> str | None:
        """Returns a warning if the policy could not be met on this number of held-out cases."""

    @property
    @abstractmethod
    def way_out(self) -> str:
        """Returns advice for a user whose promise could not be made."""


class Calibration(Protocol):
    """Turns a model's scores into decisions. It is a dataclass, which the model stores as JSON."""

    @property
    def rule(self) -> ReviewRule:
        """Returns the rule that says which of its answers need a person."""

    @property
    def prior(self) -> Sequence[float]:
        """Returns the estimates for a case with nothing in it."""

    @property
    def is_fitted(self) -> bool:
        """Whether it was fitted to held-out scores, and so may be fitted again on others.

        If not, it takes scores as they are, and only its rule may be fitted again.
        """

    def estimates(self, scores: Array, error_cues: ErrorCues) -> Array:
        """Returns probabilities, or a value and its interval, for scores [cases, outputs]."""

    def decide(self, estimates: Array) -> Decision:
        """Returns the answers, flags and priorities that follow from these estimates."""

    def baseline(self, count: int) -> Baseline:
        """Returns what `count` cases would get from the training targets alone."""
