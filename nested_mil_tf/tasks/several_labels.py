"""The task in which a bag has any number of the labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from nested_mil_tf.calibration.calibration_set import ClassAnswers, Truth
from nested_mil_tf.calibration.labels import LEAST_PROBABILITY, SHRINKAGE_STEPS, LabelCalibration
from nested_mil_tf.calibration.logit_scaling import (
    LogitScaling,
    best_sigmoid_scaling,
    platt_scaling,
)
from nested_mil_tf.calibration.policy.costs import LabelCosts
from nested_mil_tf.calibration.statistics import is_clear_gain, mean_or_none
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.lazy_imports import special, tf
from nested_mil_tf.tasks import label_metrics
from nested_mil_tf.tasks.base import Cells, Figures, Metrics, Results
from nested_mil_tf.tasks.labels import PROBABILITY_PREFIX, Forecasts, LabelTask, log_total
from tf_records.bag import LABEL_SEPARATOR, NO_LABELS

_THRESHOLDS_TRIED = np.linspace(0.05, 0.95, 37)
_FEWEST_POSITIVES_FOR_A_THRESHOLD = 10
_ALWAYS_GIVEN = 0.0
_NEVER_GIVEN = 1.001


class SigmoidCalibration(LabelCalibration):
    """Calibrates each label by Platt scaling, and gives those that reach their thresholds."""

    def _probabilities(self, logits: Array) -> Array:
        return namespace_of(logits).sigmoid(logits)

    def _choose_labels(self, probabilities: Array) -> Array:
        return probabilities >= np.array(self.thresholds, np.float32)

    def _confidence(self, probabilities: Array, given: Array) -> Array:
        """Returns the probability of the least sure choice, to give a label or to withhold it."""
        xp = namespace_of(probabilities)
        return xp.min(xp.where(given, probabilities, 1 - probabilities), axis=-1)

    @staticmethod
    def fit_scaling(scores: np.ndarray, truth: Truth, shares: np.ndarray) -> LogitScaling:
        return best_sigmoid_scaling(scores, truth, shares)

    @staticmethod
    def _logits_of(shares: np.ndarray) -> np.ndarray:
        return special.logit(shares)

    @staticmethod
    def log_losses(probabilities: np.ndarray, truth: Truth) -> np.ndarray:
        of_the_truth = np.where(truth.targets > 0, probabilities, 1 - probabilities)
        return -(truth.known * np.log(of_the_truth.clip(min=LEAST_PROBABILITY))).sum(axis=1)

    def _fit_label_choice(self, probabilities: np.ndarray, truth: Truth) -> Self:
        """Returns a copy with a threshold for each label, whose answers don't lose to the baseline.

        The thresholds start as the best for F1, move step by step to 0.5, and then on to those that
        always give the commonest labels. The first that `is_clear_gain` accepts is taken.
        """
        assert self.commonest is not None
        best_for_f1 = _best_f1_thresholds(probabilities, truth)
        halves = np.full(len(self.thresholds), 0.5)
        as_baseline = np.where(self.commonest, _ALWAYS_GIVEN, _NEVER_GIVEN)
        for start, end in ((best_for_f1, halves), (halves, as_baseline)):
            for kept in SHRINKAGE_STEPS:
                tried = replace(self, thresholds=(kept * start + (1 - kept) * end).tolist())
                if is_clear_gain(tried._gains_over_baseline(probabilities, truth)):
                    return tried
        return tried


class SeveralLabels(LabelTask):
    """Gives any number of labels. It learns by the binary cross-entropy of each."""

    calibration_type = SigmoidCalibration
    costs_type = LabelCosts
    entry = "several_classes"
    headline = "mean_ap"
    right_name = "exact_match"
    measure = "exact_match"
    summary = ("mean_ap", "micro_f1", "unflagged_share", "unflagged_accuracy")
    main_figures = ("exact_match", "mean_ap", "micro_f1")
    page = "several_labels.html"

    @property
    def exclusive_classes(self) -> Sequence[str]:
        """Returns only the answer that no label applies, since labels may come together."""
        return [NO_LABELS]

    def class_answers(self, names: Sequence[str], estimates: Array, given: Array) -> ClassAnswers:
        """Returns the chance that no label applies, if the labels are independent."""
        xp = namespace_of(estimates)
        log_chances = xp.sum(xp.log(xp.maximum(1 - estimates, LEAST_PROBABILITY)), axis=1)
        return ClassAnswers(xp.exp(log_chances)[:, None], ~xp.any(given, axis=1, keepdims=True))

    def losses(self, scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        return known * tf.nn.sigmoid_cross_entropy_with_logits(targets, scores)

    def loss_and_gradient(self, scores: np.ndarray, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        log_probabilities = namespace_of(scores).log_sigmoid(scores)
        losses = truth.known * ((1 - truth.targets) * scores - log_probabilities)
        return losses.sum(axis=-1), truth.known * (np.exp(log_probabilities) - truth.targets)

    def averaged(self, scores: Array, present: Array) -> Array:
        """Returns the logit of each label's mean probability over the present slots."""
        xp = namespace_of(scores)
        log_total_for = log_total(xp.log_sigmoid(scores), present)
        log_total_against = log_total(xp.log_sigmoid(-scores), present)
        return log_total_for - log_total_against

    def figures(
        self, scores: np.ndarray, truth: Truth, subsets: Mapping[str, np.ndarray]
    ) -> Figures:
        """Scores by the mean average precision of the labels that any bag has.

        `subsets` is unused: no subset gets a figure of its own.
        """
        precisions = label_metrics.average_precisions(truth.targets, truth.known, scores)
        mean_ap = float(np.nanmean(precisions)) if truth.targets.any() else 0.0
        return {"score": mean_ap, "mean_ap": mean_ap}

    def described(self, figures: Figures) -> str:
        return f"mAP {figures['mean_ap']:.3f}"

    def bag_losses(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns each bag's log loss after Platt scaling, added over its known labels."""
        margins = (2 * truth.targets - 1) * platt_scaling(scores, truth).logits(scores)
        return -(truth.known * special.log_expit(margins)).sum(axis=1)

    def doubt(self, cells: Cells) -> str:
        """Names the label whose probability is furthest from what the answer says of it."""
        given = cells["label"].split(LABEL_SEPARATOR)

        def chance_of_being_wrong(name: str) -> float:
            probability = cells[PROBABILITY_PREFIX + name]
            return 1 - probability if name in given else probability

        weakest = max(self.classes, key=chance_of_being_wrong)
        return f"The model can't settle whether {weakest} applies, so look for that."

    def mistake_severity(self, results: Results) -> np.ndarray:
        """Ranks as the worst the bag with the label that the model got wrong most surely."""
        return self.label_error_scores(results)

    def forecasts(self, results: Results) -> Forecasts:
        """Returns the probability of every known label of every bag, with whether it applied."""
        rows, columns = np.nonzero(results.known)
        came_true = results.targets[rows, columns] > 0
        return Forecasts(results.estimates[rows, columns], came_true, results.groups[rows])

    def metrics(
        self, results: Results, calibration: LabelCalibration, eleven_point: bool
    ) -> Metrics:
        """Adds each label's average precision and threshold, and the usual multi-label figures."""
        shared = super().metrics(results, calibration, eleven_point)
        per_class = shared["per_class"]
        for column, figures in enumerate(per_class.values()):
            is_known = results.known[:, column] > 0
            figures["ap"] = label_metrics.average_precision(
                results.targets[is_known, column], results.estimates[is_known, column], eleven_point
            )
            figures["threshold"] = calibration.thresholds[column]
        with_positives = [figures for figures in per_class.values() if figures["bags"]]
        is_wrong = results.given != (results.targets > 0)
        return {
            "mean_ap": mean_or_none([figures["ap"] for figures in with_positives]),
            "micro_f1": label_metrics.micro_f1(results),
            "macro_f1": mean_or_none([figures["f1"] for figures in with_positives]),
            "hamming_loss": mean_or_none(is_wrong[results.known > 0]),
            **label_metrics.label_ranking(results.targets, results.estimates * results.known),
            "labels_without_positives": [name for name in per_class if not per_class[name]["bags"]],
            **shared,
        }


def _best_f1_thresholds(probabilities: np.ndarray, truth: Truth) -> np.ndarray:
    """Returns each label's best threshold for F1, [classes].

    A label with few positives takes the threshold that is best for all labels together.
    """
    # F1 is twice the true positives, over the labels given plus the true ones. Both are counted
    # as [thresholds, classes], and the factor of two changes no choice.
    true_positives = []
    totals = []
    for threshold in _THRESHOLDS_TRIED:
        given = (probabilities >= threshold) * truth.known
        true_positives.append((given * truth.targets).sum(axis=0))
        totals.append((given + truth.targets).sum(axis=0))
    half_f1_by_label = np.divide(true_positives, np.maximum(totals, 1))
    half_micro_f1 = np.sum(true_positives, axis=1) / np.maximum(np.sum(totals, axis=1), 1)

    # Among equally good thresholds, the one nearest a half wins.
    tie_break = 1e-6 * np.abs(_THRESHOLDS_TRIED - 0.5)
    best_by_label = (half_f1_by_label - tie_break[:, None]).argmax(axis=0)
    best_for_all = (half_micro_f1 - tie_break).argmax()
    has_enough_positives = truth.targets.sum(axis=0) >= _FEWEST_POSITIVES_FOR_A_THRESHOLD
    return _THRESHOLDS_TRIED[np.where(has_enough_positives, best_by_label, best_for_all)]
