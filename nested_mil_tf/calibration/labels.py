"""From scores to probabilities, labels and the need for review."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from nested_mil_tf.calibration.review_rule import ReviewRule
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.tasks.base import Decision, ErrorCues


@dataclass(frozen=True)
class LabelCalibration(ReviewRule, ABC):
    costs_type: ClassVar[Any]

    scales: Sequence[float]
    """A class's logit is its score times its scale, plus its offset."""
    offsets: Sequence[float]
    thresholds: Sequence[float]
    """With several labels a bag, the probability from which each is given."""
    prior: Sequence[float]
    """Each class's share in training."""
    commonest: Sequence[bool] | None = None
    """The best constant answer in training. Models before version 3 have none."""

    def logits(self, scores: tf.Tensor) -> tf.Tensor:
        logits = tf.convert_to_tensor(scores, tf.float32) * tf.constant(self.scales)
        return logits + tf.constant(self.offsets)

    @abstractmethod
    def estimates(self, scores: tf.Tensor, error_cues: ErrorCues) -> tf.Tensor:
        """Probabilities."""

    @abstractmethod
    def _choose(self, probabilities: tf.Tensor) -> tf.Tensor:
        """The labels given, bool [bags, classes], where no costs are known."""

    @abstractmethod
    def _confidence(self, probabilities: tf.Tensor, given: tf.Tensor) -> tf.Tensor: ...

    def decide(self, estimates: tf.Tensor) -> Decision:
        estimates = tf.convert_to_tensor(estimates, tf.float32)
        given = self._choose(estimates)
        priority = 1 - self._confidence(estimates, given)
        if self.costs:
            given, priority = self.costs_type(**self.costs).cheapest(estimates)
        confidence = self._confidence(estimates, given)
        unsure = self.unsure(estimates, given, confidence, priority)
        return Decision(given, confidence, unsure, priority)

    def by_the_bar_alone(self) -> Self:
        plain = ReviewRule(target_accuracy=self.target_accuracy, review_below=self.review_below)
        return replace(self, **vars(plain))
