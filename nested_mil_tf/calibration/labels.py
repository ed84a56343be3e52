"""Calibration for labels: from scores to probabilities, and from those to the labels given.

The baseline is the best answer that ignores the case: the classes' shares in training as
probabilities, and the commonest labels. No fitted calibration loses to it on its calibration set.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from nested_mil_tf.calibration.base import Baseline, Decision
from nested_mil_tf.calibration.calibration_set import CalibrationSet, ErrorCues, Truth
from nested_mil_tf.calibration.logit_scaling import LogitScaling
from nested_mil_tf.calibration.policy.label_rule import LabelRule
from nested_mil_tf.layers.arrays import Array, namespace_of

LEAST_PROBABILITY = 1e-12
"""Probabilities are raised to this before their logarithm is taken."""
SHRINKAGE_STEPS = np.linspace(1, 0, 21).tolist()
"""The shares of a fit to keep, from all to none, in shrinking it towards the baseline."""

_LOSS_ROUNDING = 1e-6


class LabelAnswers(NamedTuple):
    """Holds a calibration's answers for some cases, before any review rule."""

    probabilities: np.ndarray
    """[cases, classes]."""
    given: np.ndarray
    """[cases, classes]: marks the labels given, without regard to any costs."""
    confidence: np.ndarray
    """[cases]."""


@dataclass(frozen=True)
class LabelCalibration(ABC):
    """Turns scores into probabilities and labels. Each task with labels has its subclass."""

    scales: list[float]
    """A class's logit is its score times its scale, plus its offset."""
    offsets: list[float]
    thresholds: list[float]
    """The probability from which each label is given, where a case may have several."""
    prior: list[float]
    """Each class's share in training."""
    commonest: list[bool] | None = None
    """Marks the labels of the best constant answer. It is None unless `fit` made the scaling."""
    rule: LabelRule = field(default_factory=LabelRule)

    @abstractmethod
    def _probabilities(self, logits: Array) -> Array:
        """Returns the probabilities [cases, classes] of these logits."""

    @abstractmethod
    def _choose_labels(self, probabilities: Array) -> Array:
        """Marks the labels to give, [cases, classes], where no costs are known."""

    @abstractmethod
    def _confidence(self, probabilities: Array, given: Array) -> Array:
        """Returns how sure each case's `given` labels are, [cases], from 0 to 1."""

    @staticmethod
    @abstractmethod
    def fit_scaling(scores: np.ndarray, truth: Truth, shares: np.ndarray) -> LogitScaling:
        """Returns the scaling that suits these scores, given the classes' `shares` in training."""

    @staticmethod
    @abstractmethod
    def _logits_of(shares: np.ndarray) -> np.ndarray:
        """Returns the logits [classes] whose probabilities are these shares."""

    @staticmethod
    @abstractmethod
    def log_losses(probabilities: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns each case's negative log probability of its true labels, [cases]."""

    @abstractmethod
    def _fit_label_choice(self, probabilities: np.ndarray, truth: Truth) -> Self | None:
        """Fits how labels are chosen from probabilities, such as by thresholds, and returns a copy.

        It returns None if no choice gives answers as good as the baseline's on these cases.
        """

    @staticmethod
    def answer_errors(given: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns how wrong each case's labels are, [cases]: by default 1 if any is, or else 0."""
        return 1.0 - are_all_labels_right(given, truth)

    @staticmethod
    def best_constant_answer(targets: np.ndarray) -> np.ndarray:
        """Marks the commonest set of labels. Ties go to the earlier class, as with `argmax`."""
        answers, counts = np.unique(targets > 0, axis=0, return_counts=True)
        # `np.unique` sorts the rows with the earlier classes last, so both are reversed.
        return answers[::-1][counts[::-1].argmax()]

    @classmethod
    def identity(cls, class_count: int) -> Self:
        """Returns the calibration that takes scores as logits, and flags every answer."""
        return cls(
            scales=[1.0] * class_count,
            offsets=[0.0] * class_count,
            thresholds=[0.5] * class_count,
            prior=[1 / class_count] * class_count,
        )

    @classmethod
    def fit(cls, cases: CalibrationSet) -> Self:
        """Returns the calibration that suits the cases. Until it gets a rule, it flags everything.

        Without any cases, the scores are simply added to the baseline's logits.
        """
        targets = cases.trained_on.targets
        start = replace(
            cls.identity(targets.shape[1]),
            offsets=cls._logits_of(class_shares(cases.trained_on)).tolist(),
            prior=targets.mean(axis=0).tolist(),
            commonest=cls.best_constant_answer(targets).tolist(),
        )
        return start._refit(cases)

    @property
    def is_fitted(self) -> bool:
        """Whether `fit` made it. A model that leans on class names takes its scores as they are."""
        return self.commonest is not None

    @np.errstate(over="ignore", invalid="ignore")  # A network that overflowed gives NaN.
    def estimates(self, scores: Array, error_cues: ErrorCues) -> Array:
        """Returns the probabilities. The cues are of use only to amounts."""
        return self.probabilities_of(scores)

    def probabilities_of(self, scores: Array) -> Array:
        """Returns the calibrated probabilities [cases, classes]."""
        scores = namespace_of(scores).astype(scores, np.float32)
        scaled = scores * np.array(self.scales, np.float32)
        return self._probabilities(scaled + np.array(self.offsets, np.float32))

    def decide(self, estimates: Array) -> Decision:
        """Returns the labels, flags and priorities for probabilities [cases, classes]."""
        probabilities = namespace_of(estimates).astype(estimates, np.float32)
        return self.rule.decide(probabilities, self._choose_labels(probabilities), self._confidence)

    def baseline(self, count: int) -> Baseline:
        """Returns the classes' shares and the best constant answer, for `count` cases."""
        probabilities = np.tile(self.prior, (count, 1))
        if self.commonest is None:
            return Baseline(probabilities, self.decide(probabilities).given)
        return Baseline(probabilities, np.tile(self.commonest, (count, 1)))

    def baseline_accuracy(self, truth: Truth) -> float:
        """Returns the share of these cases that their best constant answer gets right, or 0."""
        if not len(truth.targets):
            return 0.0
        answers = np.tile(self.best_constant_answer(truth.targets), (len(truth.targets), 1))
        return float(are_all_labels_right(answers, truth).mean())

    def cross_fitted_answers(self, cases: CalibrationSet) -> LabelAnswers:
        """Returns the answers for the evidence among the cases, each by a fit that left it out.

        A fit flatters the confidences of the cases that it saw, and would make a threshold too low.
        """
        answers = self._answers(cases)
        # A calibration that was never fitted has seen no case, so its own answers are fair.
        folds = cases.cross_fits() if self.is_fitted else []
        for fit_rows, tried_rows in folds:
            refitted = self._refit(cases.of_rows(fit_rows))
            fold_answers = refitted._answers(cases.of_rows(tried_rows))
            for of_all, of_fold in zip(answers, fold_answers, strict=True):
                of_all[tried_rows] = of_fold
        return LabelAnswers(*(array[cases.is_evidence] for array in answers))

    def _answers(self, cases: CalibrationSet) -> LabelAnswers:
        """Returns its answers for these cases, whether or not it was fitted on them."""
        probabilities = self.estimates(cases.scores, cases.error_cues)
        given = self._choose_labels(probabilities)
        confidence = self._confidence(probabilities, given)
        return LabelAnswers(probabilities, given, confidence)

    def _refit(self, cases: CalibrationSet) -> Self:
        """Returns a copy whose scaling and choice of labels are fitted to these cases, if any.

        The best scaling is shrunk towards the baseline, step by step, until it loses to that
        neither in its log loss nor in its answers.
        """
        if not len(cases.scores):
            return self
        truth = cases.truth
        shares = class_shares(cases.trained_on)
        best = self.fit_scaling(cases.scores.astype(np.float64), truth, shares)
        baseline_logits = self._logits_of(shares)
        baseline_loss = self.log_losses(np.tile(shares, (len(cases.scores), 1)), truth).mean()
        for kept in SHRINKAGE_STEPS:
            offsets = baseline_logits + kept * (best.offsets - baseline_logits)
            shrunk = replace(self, scales=(kept * best.scales).tolist(), offsets=offsets.tolist())
            probabilities = shrunk.estimates(cases.scores, cases.error_cues)
            if self.log_losses(probabilities, truth).mean() <= baseline_loss + _LOSS_ROUNDING:
                with_choice = shrunk._fit_label_choice(probabilities, truth)
                if with_choice is not None:
                    return with_choice
        return shrunk

    def _gains_over_baseline(self, probabilities: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns how much less wrong than the baseline's each case's labels are, [cases]."""
        given = self._choose_labels(probabilities.astype(np.float32))
        baseline = self.baseline(len(probabilities)).given
        return self.answer_errors(baseline, truth) - self.answer_errors(given, truth)


def are_all_labels_right(given: np.ndarray, truth: Truth) -> np.ndarray:
    """Marks the cases, [cases], whose `given` labels agree with every label that is known."""
    return ((given == (truth.targets > 0)) | (truth.known == 0)).all(axis=1)


def class_shares(truth: Truth) -> np.ndarray:
    """Returns each class's share of the cases, kept half a case away from 0 and from 1."""
    half_a_case = 0.5 / max(len(truth.targets), 1)
    return truth.targets.mean(axis=0, dtype=np.float64).clip(half_a_case, 1 - half_a_case)
