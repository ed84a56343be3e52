"""A bag is of exactly one class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from nested_mil_tf.calibration.costs import ClassCosts
from nested_mil_tf.calibration.fitting import best_scale, calibrated_loss
from nested_mil_tf.calibration.labels import LabelCalibration
from nested_mil_tf.calibration.logit_lines import Line, softmax_line
from nested_mil_tf.calibration.shares import mean_or_none
from nested_mil_tf.lazy_imports import special, tf
from nested_mil_tf.tasks.base import ErrorCues, Figures, Metrics, Results, Truth
from nested_mil_tf.tasks.label_metrics import confusion
from nested_mil_tf.tasks.labels import LEAST_PROBABILITY, LabelTask, log_total, shares_in
from tf_records.errors import InputError
from tf_records.records import Records


class SoftmaxCalibration(LabelCalibration):
    costs_type = ClassCosts

    def estimates(self, scores: tf.Tensor, error_cues: ErrorCues) -> tf.Tensor:
        return tf.nn.softmax(self.logits(scores))

    def _choose(self, probabilities: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(tf.argmax(probabilities, axis=-1), len(self.scales)) > 0

    def _confidence(self, probabilities: tf.Tensor, given: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.where(given, probabilities, 0.0), axis=-1)


class OneLabel(LabelTask):
    calibration_type: ClassVar[Any] = SoftmaxCalibration
    headline = "accuracy"
    summary: ClassVar[Sequence[str]] = (
        "accuracy",
        "balanced_accuracy",
        "unflagged_share",
        "unflagged_accuracy",
    )
    right_name = measure = "accuracy"
    main_figures: ClassVar[Sequence[str]] = ("accuracy", "balanced_accuracy", "log_loss")
    page = "one_label.html"

    @property
    def is_either_or(self) -> bool:
        return len(self.classes) == 2

    def truth(self, records: Records, bags: np.ndarray) -> Truth:
        truth = super().truth(records, bags)
        if (truth.targets.sum(axis=1) != 1).any():
            raise InputError(
                f"{records.folder} has cases with several labels or none, and this model gives "
                "one. Give records like its training data."
            )
        return truth

    def losses(self, scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        """Their sum is the nested paper's KL divergence."""
        return -targets * tf.nn.log_softmax(scores)

    def loss_and_gradient(self, scores: np.ndarray, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        log_probabilities = special.log_softmax(scores, axis=1)
        losses = -(truth.targets * log_probabilities).sum(axis=1)
        row_weights = truth.targets.sum(axis=1, keepdims=True)
        return losses, row_weights * np.exp(log_probabilities) - truth.targets

    def averaged(self, scores: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        return tf.nn.log_softmax(log_total(tf.nn.log_softmax(scores), present))

    def figures(
        self, scores: np.ndarray, truth: Truth, subsets: Mapping[str, np.ndarray]
    ) -> Figures:
        """By the log loss at the best temperature, which is far steadier than accuracy."""
        right = scores.argmax(axis=1) == truth.targets.argmax(axis=1)
        return {
            "score": -calibrated_loss(scores, truth.targets),
            "accuracy": float(right.mean()),
            **{f"accuracy{suffix}": float(right[own].mean()) for suffix, own in subsets.items()},
        }

    def described(self, figures: Figures) -> str:
        words = f"accuracy {figures['accuracy']:.3f}"
        if "accuracy_complete" in figures:
            words += f" ({figures['accuracy_complete']:.3f} with every view)"
        return f"{words}, log loss {-figures['score']:.3f}"

    def bag_losses(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        log_probabilities = special.log_softmax(scores * self.blend_scale(scores, truth), axis=1)
        return -(truth.targets * log_probabilities).sum(axis=1)

    def blend_scale(self, scores: np.ndarray, truth: Truth) -> float:
        return best_scale(scores, truth.targets)

    def calibrated_scores(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        return self._line(scores.astype(np.float64), truth, shares_in(truth))(scores)

    def _line(self, scores: np.ndarray, truth: Truth, shares: np.ndarray) -> Line:
        return softmax_line(scores, truth, shares)

    def _logits_of(self, shares: np.ndarray) -> np.ndarray:
        return np.log(shares)

    def _log_losses(self, estimates: np.ndarray, truth: Truth) -> np.ndarray:
        return -np.log(estimates[truth.targets > 0].clip(min=LEAST_PROBABILITY))

    def _deciding(
        self, calibration: Any, estimates: np.ndarray, truth: Truth
    ) -> LabelCalibration | None:
        return calibration if self._gains(calibration, estimates, truth).sum() >= 0 else None

    def badness(self, results: Results) -> np.ndarray:
        return results.confidence

    def calibration_pairs(self, results: Results) -> tuple[np.ndarray, ...]:
        return results.confidence, self.is_right(results.given, results.truth), results.groups

    def metrics(self, results: Results, calibration: Any, eleven_point: bool) -> Metrics:
        shared = super().metrics(results, calibration, eleven_point)
        rows = shared["per_class"]
        absent = [name for name, row in rows.items() if not row["bags"]]
        recalls = [] if absent else [row["recall"] for row in rows.values()]
        return {
            "balanced_accuracy": mean_or_none(recalls),
            "classes_without_bags": absent,
            **shared,
            **confusion(results, self.classes),
        }
