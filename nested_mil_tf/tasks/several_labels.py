"""A bag has any number of the labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from nested_mil_tf.tasks import label_metrics
from nested_mil_tf.tasks.base import Doubts, Figures, Metrics, Results, Truth
from nested_mil_tf.tasks.fitting import best_thresholds, platt
from nested_mil_tf.tasks.labels import LabelCalibration, LabelTask, log_total
from nested_mil_tf.tasks.shares import mean_or_none


class SigmoidCalibration(LabelCalibration):
    def estimates(self, scores: tf.Tensor, doubts: Doubts) -> tf.Tensor:
        return tf.sigmoid(self.logits(scores))

    def _choose(self, probabilities: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The confidence is that in the least sure label."""
        given = probabilities >= tf.constant(self.thresholds)
        return given, tf.reduce_min(tf.where(given, probabilities, 1 - probabilities), axis=-1)


class SeveralLabels(LabelTask):
    calibration_type = SigmoidCalibration
    headline = "mean_ap"
    summary = ("mean_ap", "micro_f1", "unflagged_share", "unflagged_accuracy")
    right_name = measure = "exact_match"
    main_figures = ("exact_match", "mean_ap", "micro_f1")
    entry = "several_classes"
    page = "several_labels.html"

    def losses(self, scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        return known * tf.nn.sigmoid_cross_entropy_with_logits(targets, scores)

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

    def _fit(self, scores: np.ndarray, truth: Truth) -> Mapping[str, np.ndarray]:
        scales, offsets = platt(scores, *truth)
        thresholds = best_thresholds(special.expit(scores * scales + offsets), *truth)
        return {"scales": scales, "offsets": offsets, "thresholds": thresholds}

    def badness(self, results: Results) -> np.ndarray:
        return self.suspicion(results)

    def calibration_pairs(self, results: Results) -> tuple[np.ndarray, np.ndarray]:
        return results.estimates[results.known > 0], results.targets[results.known > 0] > 0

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
