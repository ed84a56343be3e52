"""A bag has any number of the labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nested_mil_tf.calibration.costs import LabelCosts
from nested_mil_tf.calibration.fitting import best_thresholds, platt
from nested_mil_tf.calibration.labels import LabelCalibration
from nested_mil_tf.calibration.logit_lines import Line, sigmoid_line
from nested_mil_tf.calibration.shares import is_clear, mean_or_none
from nested_mil_tf.lazy_imports import special, tf
from nested_mil_tf.tasks import label_metrics
from nested_mil_tf.tasks.base import ErrorCues, Figures, Metrics, Results, Truth
from nested_mil_tf.tasks.labels import LEAST_PROBABILITY, RETREAT, LabelTask, log_total

_NEVER_GIVEN = 1.001


class SigmoidCalibration(LabelCalibration):
    costs_type = LabelCosts

    def estimates(self, scores: tf.Tensor, error_cues: ErrorCues) -> tf.Tensor:
        return tf.sigmoid(self.logits(scores))

    def _choose(self, probabilities: tf.Tensor) -> tf.Tensor:
        return probabilities >= tf.constant(self.thresholds)

    def _confidence(self, probabilities: tf.Tensor, given: tf.Tensor) -> tf.Tensor:
        """That in the least sure label."""
        return tf.reduce_min(tf.where(given, probabilities, 1 - probabilities), axis=-1)


class SeveralLabels(LabelTask):
    calibration_type = SigmoidCalibration
    headline = "mean_ap"
    summary = ("mean_ap", "micro_f1", "unflagged_share", "unflagged_accuracy")
    right_name = measure = "exact_match"
    main_figures = ("exact_match", "mean_ap", "micro_f1")
    page = "several_labels.html"

    def losses(self, scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        return known * tf.nn.sigmoid_cross_entropy_with_logits(targets, scores)

    def loss_and_gradient(self, scores: np.ndarray, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        losses = truth.known * (np.logaddexp(0, scores) - truth.targets * scores)
        return losses.sum(axis=1), truth.known * (special.expit(scores) - truth.targets)

    def averaged(self, scores: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        shown, not_shown = tf.math.log_sigmoid(scores), tf.math.log_sigmoid(-scores)
        return log_total(shown, present) - log_total(not_shown, present)

    def figures(
        self, scores: np.ndarray, truth: Truth, subsets: Mapping[str, np.ndarray]
    ) -> Figures:
        precisions = label_metrics.average_precisions(*truth, scores)
        mean_ap = float(np.nanmean(precisions)) if truth.targets.any() else 0.0
        return {"score": mean_ap, "mean_ap": mean_ap}

    def described(self, figures: Figures) -> str:
        return f"mAP {figures['mean_ap']:.3f}"

    def bag_losses(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        scales, offsets = platt(scores, *truth)
        margins = (2 * truth.targets - 1) * (scores * scales + offsets)
        return -(truth.known * special.log_expit(margins)).sum(axis=1)

    def _line(self, scores: np.ndarray, truth: Truth, shares: np.ndarray) -> Line:
        return sigmoid_line(scores, truth, shares)

    def _logits_of(self, shares: np.ndarray) -> np.ndarray:
        return special.logit(shares)

    def _log_losses(self, estimates: np.ndarray, truth: Truth) -> np.ndarray:
        of_the_truth = np.where(truth.targets > 0, estimates, 1 - estimates)
        return -(truth.known * np.log(of_the_truth.clip(min=LEAST_PROBABILITY))).sum(axis=1)

    def _deciding(self, calibration: Any, estimates: np.ndarray, truth: Truth) -> LabelCalibration:
        """The best thresholds for F1, moved towards a half and on towards those that always give
        the commonest labels, until they clearly do not lose to that."""
        for_f1, halves = best_thresholds(estimates, *truth), np.full(self.outputs, 0.5)
        constant = np.where(calibration.commonest, 0.0, _NEVER_GIVEN)
        for start, end in ((for_f1, halves), (halves, constant)):
            for kept in RETREAT:
                tried = replace(calibration, thresholds=(kept * start + (1 - kept) * end).tolist())
                if is_clear(self._gains(tried, estimates, truth)):
                    return tried
        return tried

    def badness(self, results: Results) -> np.ndarray:
        return self.suspicion(results)

    def calibration_pairs(self, results: Results) -> tuple[np.ndarray, ...]:
        known = np.nonzero(results.known)
        return results.estimates[known], results.targets[known] > 0, results.groups[known[0]]

    def metrics(self, results: Results, calibration: Any, eleven_point: bool) -> Metrics:
        shared = super().metrics(results, calibration, eleven_point)
        per_class = shared["per_class"]
        for at, row in enumerate(per_class.values()):
            known = results.known[:, at] > 0
            row["ap"] = label_metrics.average_precision(
                results.targets[known, at], results.estimates[known, at], eleven_point
            )
            row["threshold"] = calibration.thresholds[at]
        scored = [row for row in per_class.values() if row["bags"]]
        wrong = results.given != (results.targets > 0)
        return {
            "mean_ap": mean_or_none([row["ap"] for row in scored]),
            "micro_f1": label_metrics.micro_f1(results),
            "macro_f1": mean_or_none([row["f1"] for row in scored]),
            "hamming_loss": mean_or_none(wrong[results.known > 0]),
            **label_metrics.label_ranking(results.targets, results.estimates * results.known),
            "labels_without_positives": [name for name in per_class if not per_class[name]["bags"]],
            **shared,
        }
