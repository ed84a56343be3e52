"""The task in which a bag is of exactly one class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import numpy as np

from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.calibration.labels import LEAST_PROBABILITY, LabelCalibration, class_shares
from nested_mil_tf.calibration.logit_scaling import (
    LogitScaling,
    best_softmax_scaling,
    inverse_temperature,
    loss_at_best_temperature,
)
from nested_mil_tf.calibration.policy.costs import ClassCosts
from nested_mil_tf.calibration.statistics import mean_or_none
from nested_mil_tf.layers.arrays import Array, namespace_of, one_hot
from nested_mil_tf.lazy_imports import special, tf
from nested_mil_tf.tasks.base import Cells, Figures, Metrics, Results
from nested_mil_tf.tasks.label_metrics import confusion
from nested_mil_tf.tasks.labels import PROBABILITY_PREFIX, Forecasts, LabelTask, log_total
from tf_records.bag import LABEL_SEPARATOR, NO_LABELS
from tf_records.errors import InputError
from tf_records.records import Records

# From this probability on, the runner-up is named as a real rival of the answer.
_RIVAL_PROBABILITY = 0.15


class SoftmaxCalibration(LabelCalibration):
    """Calibrates by temperature scaling, and gives the likeliest class."""

    def _probabilities(self, logits: Array) -> Array:
        return namespace_of(logits).softmax(logits)

    def _choose_labels(self, probabilities: Array) -> Array:
        likeliest = namespace_of(probabilities).argmax(probabilities, axis=-1)
        return one_hot(likeliest, len(self.scales))

    def _confidence(self, probabilities: Array, given: Array) -> Array:
        """Returns the probability of the class that is given."""
        xp = namespace_of(probabilities)
        return xp.sum(xp.where(given, probabilities, 0.0), axis=-1)

    @staticmethod
    def fit_scaling(scores: np.ndarray, truth: Truth, shares: np.ndarray) -> LogitScaling:
        return best_softmax_scaling(scores, truth, shares)

    @staticmethod
    def _logits_of(shares: np.ndarray) -> np.ndarray:
        return np.log(shares)

    @staticmethod
    def log_losses(probabilities: np.ndarray, truth: Truth) -> np.ndarray:
        return -np.log(probabilities[truth.targets > 0].clip(min=LEAST_PROBABILITY))

    def _fit_label_choice(self, probabilities: np.ndarray, truth: Truth) -> Self | None:
        """Returns itself, since it has nothing to fit, unless it loses to the baseline."""
        return self if self._gains_over_baseline(probabilities, truth).sum() >= 0 else None


class OneLabel(LabelTask):
    """Gives one class. It learns by the cross-entropy of a softmax."""

    calibration_type: ClassVar[type[LabelCalibration]] = SoftmaxCalibration
    costs_type = ClassCosts
    entry = "one_class"
    headline = "accuracy"
    right_name = "accuracy"
    measure = "accuracy"
    summary: ClassVar[Sequence[str]] = (
        "accuracy",
        "balanced_accuracy",
        "unflagged_share",
        "unflagged_accuracy",
    )
    main_figures: ClassVar[Sequence[str]] = ("accuracy", "balanced_accuracy", "log_loss")
    page = "one_label.html"

    @property
    def is_either_or(self) -> bool:
        return len(self.classes) == 2

    def truth(self, records: Records, bags: np.ndarray) -> Truth:
        """Marks each bag's class, and refuses a bag with several labels or none."""
        truth = super().truth(records, bags)
        if (truth.targets.sum(axis=1) != 1).any():
            raise InputError(
                f"{records.folder} has cases with several labels or none, and this model gives "
                "one. Give records like its training data."
            )
        return truth

    def losses(self, scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        """Returns the terms of the cross-entropy, whose sum is the nested paper's KL divergence.

        `known` is unused, since a bag's one class settles all the others.
        """
        return -targets * tf.nn.log_softmax(scores)

    def loss_and_gradient(self, scores: np.ndarray, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        log_probabilities = namespace_of(scores).log_softmax(scores)
        losses = -(truth.targets * log_probabilities).sum(axis=-1)
        # The gradient of the cross-entropy, for targets that need not add up to 1.
        row_weights = truth.targets.sum(axis=1, keepdims=True)
        return losses, row_weights * np.exp(log_probabilities) - truth.targets

    def averaged(self, scores: Array, present: Array) -> Array:
        """Returns the logarithm of the mean of the present slots' probabilities."""
        xp = namespace_of(scores)
        return xp.log_softmax(log_total(xp.log_softmax(scores), present))

    def figures(
        self, scores: np.ndarray, truth: Truth, subsets: Mapping[str, np.ndarray]
    ) -> Figures:
        """Scores by the log loss at the best temperature, which is far steadier than accuracy."""
        right = scores.argmax(axis=1) == truth.targets.argmax(axis=1)
        figures = {
            "score": -loss_at_best_temperature(scores, truth.targets),
            "accuracy": float(right.mean()),
        }
        for suffix, rows in subsets.items():
            figures[f"accuracy{suffix}"] = float(right[rows].mean())
        return figures

    def described(self, figures: Figures) -> str:
        words = f"accuracy {figures['accuracy']:.3f}"
        if "accuracy_complete" in figures:
            words += f" ({figures['accuracy_complete']:.3f} with every view)"
        return f"{words}, log loss {-figures['score']:.3f}"

    def bag_losses(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns each bag's log loss at the best temperature."""
        log_probabilities = special.log_softmax(scores * self.blend_scale(scores, truth), axis=1)
        return -(truth.targets * log_probabilities).sum(axis=1)

    def blend_scale(self, scores: np.ndarray, truth: Truth) -> float:
        """Returns the inverse of the temperature at which these scores have the least log loss."""
        return inverse_temperature(scores, truth.targets)

    def calibrated_scores(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns the logits after calibration, whose class offsets can change the answers."""
        scaling = best_softmax_scaling(scores.astype(np.float64), truth, class_shares(truth))
        return scaling.logits(scores)

    def accepts(self, decided: str) -> bool:
        is_one = LABEL_SEPARATOR not in decided and decided != NO_LABELS
        return is_one and super().accepts(decided)

    def doubt(self, cells: Cells) -> str:
        """Names the class that was given, and the likeliest of the others."""
        given = cells["label"]
        others = [name for name in self.classes if name != given]
        runner_up = max(others, key=lambda name: cells[PROBABILITY_PREFIX + name])
        if cells[PROBABILITY_PREFIX + runner_up] >= _RIVAL_PROBABILITY:
            return (
                f"The model is torn between {given} and {runner_up}, so look for what tells them "
                "apart."
            )
        return (
            f"The model leans to {given}, but may not pass such an answer unchecked, so make sure "
            f"that it is not {runner_up}."
        )

    def mistake_severity(self, results: Results) -> np.ndarray:
        """Ranks the surest mistakes as the worst."""
        return results.confidence

    def forecasts(self, results: Results) -> Forecasts:
        """Returns each bag's confidence, with whether its answer was right."""
        right = self.is_right(results.given, results.truth)
        return Forecasts(results.confidence, right, results.groups)

    def metrics(
        self, results: Results, calibration: LabelCalibration, eleven_point: bool
    ) -> Metrics:
        """Adds the confusion matrix, and the balanced accuracy if every class has a bag."""
        shared = super().metrics(results, calibration, eleven_point)
        per_class = shared["per_class"]
        absent = [name for name, figures in per_class.items() if not figures["bags"]]
        recalls = [] if absent else [figures["recall"] for figures in per_class.values()]
        return {
            "balanced_accuracy": mean_or_none(recalls),
            "classes_without_bags": absent,
            **shared,
            **confusion(results, self.classes),
        }
