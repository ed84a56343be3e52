"""A bag is of one of several classes that have an order, so a near miss is less wrong."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nested_mil_tf.calibration.labels import LabelCalibration
from nested_mil_tf.calibration.shares import is_clear, mean_interval
from nested_mil_tf.lazy_imports import special, tf
from nested_mil_tf.tasks.base import Figures, Metrics, Results, Truth
from nested_mil_tf.tasks.labels import LEAST_PROBABILITY
from nested_mil_tf.tasks.one_label import OneLabel, SoftmaxCalibration
from tf_records.records import Records

# In training, each step from the true class keeps this much of the one before's share.
_SHARE_KEPT = 0.25
# A cumulative share of exactly a half may be rounded to just under it.
_HALF = 0.5 - 1e-6


@dataclass(frozen=True)
class OrderedCalibration(SoftmaxCalibration):
    gives_median: bool = False
    """In place of the likeliest class: the one that is expected to be the fewest steps off."""

    def _choose(self, probabilities: tf.Tensor) -> tf.Tensor:
        if not self.gives_median:
            return super()._choose(probabilities)
        below = tf.cast(tf.cumsum(probabilities, axis=-1)[..., :-1] < _HALF, tf.int32)
        return tf.one_hot(tf.reduce_sum(below, axis=-1), len(self.scales)) > 0


class Ordered(OneLabel):
    calibration_type = OrderedCalibration
    noun = "ordered classes"
    measure = "mean_steps_off"
    lower_is_better = True
    main_figures = (measure, "accuracy", "within_one_step", "quadratic_kappa")
    summary = (*main_figures, "unflagged_share", "unflagged_accuracy")
    pooled_figures = (*OneLabel.pooled_figures, "quadratic_kappa", "middle_class_steps_off")
    page = "ordered.html"

    def truth(self, records: Records, bags: np.ndarray) -> Truth:
        """For losses that judge each class alone, a wrong one weighs by its distance."""
        targets = self.recorded(records, bags).targets
        steps = np.abs(np.arange(self.outputs) - targets.argmax(axis=1)[:, None])
        weights = steps * (self.outputs - 1) / steps.sum(axis=1, keepdims=True)
        return Truth(targets, (targets + weights).astype(np.float32))

    def recorded(self, records: Records, bags: np.ndarray) -> Truth:
        return super().truth(records, bags)

    def losses(self, scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        """The true class shares its target with its neighbours. Calibration sharpens it again."""
        true = tf.argmax(targets, axis=-1, output_type=tf.int32)[..., None]
        shares = _SHARE_KEPT ** tf.cast(tf.abs(tf.range(self.outputs) - true), scores.dtype)
        shares /= tf.reduce_sum(shares, axis=-1, keepdims=True)
        # All under the true class, as with one label, so that its weight is the bag's.
        return targets * tf.reduce_sum(super().losses(scores, shares, known), -1, keepdims=True)

    def loss_and_gradient(self, scores: np.ndarray, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        steps = np.abs(np.arange(self.outputs) - truth.targets.argmax(axis=1)[:, None])
        shares = _SHARE_KEPT**steps
        shares *= truth.targets.sum(axis=1, keepdims=True) / shares.sum(axis=1, keepdims=True)
        return super().loss_and_gradient(scores, Truth(shares.astype(scores.dtype), truth.known))

    def figures(
        self, scores: np.ndarray, truth: Truth, subsets: Mapping[str, np.ndarray]
    ) -> Figures:
        return super().figures(scores, truth, subsets) | {
            "score": -float(self.bag_losses(scores, truth).mean()),
            self.measure: float(self.measured(scores, truth).mean()),
        }

    def described(self, figures: Figures) -> str:
        return (
            f"accuracy {figures['accuracy']:.3f}, {figures[self.measure]:.3f} steps off, "
            f"ordered log loss {-figures['score']:.3f}"
        )

    def bag_losses(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        """The log loss of "above or below?", added over the boundaries between classes."""
        probabilities = special.softmax(np.float64(self.blend_scale(scores, truth)) * scores, 1)
        below = probabilities.cumsum(axis=1)[:, :-1]
        on_true_side = np.where(truth.targets.cumsum(axis=1)[:, :-1] > 0, below, 1 - below)
        return -np.log(on_true_side.clip(min=LEAST_PROBABILITY)).sum(axis=1)

    def _commonest(self, targets: np.ndarray) -> np.ndarray:
        return np.arange(self.outputs) == (targets.mean(axis=0).cumsum() < _HALF).sum()

    def _deciding(
        self, calibration: Any, estimates: np.ndarray, truth: Truth
    ) -> LabelCalibration | None:
        likeliest = replace(calibration, gives_median=False)
        if is_clear(self._gains(likeliest, estimates, truth)):
            return likeliest
        return super()._deciding(replace(calibration, gives_median=True), estimates, truth)

    def measured(self, given: np.ndarray, truth: Truth) -> np.ndarray:
        return np.abs(given.argmax(axis=1) - truth.targets.argmax(axis=1)).astype(float)

    def measure_interval(self, measured: np.ndarray, groups: np.ndarray) -> list[float] | None:
        return mean_interval(measured, groups)

    def badness(self, results: Results) -> np.ndarray:
        """The furthest off, and of those the surest."""
        return self.measured(results.given, results.truth) + results.confidence / 2

    def metrics(self, results: Results, calibration: Any, eleven_point: bool) -> Metrics:
        true, given = results.targets.argmax(axis=1), results.given.argmax(axis=1)
        return {
            self.measure: float(np.abs(given - true).mean()),
            "within_one_step": float((np.abs(given - true) <= 1).mean()),
            "quadratic_kappa": _quadratic_kappa(true, given),
            "middle_class_steps_off": float(np.abs(true - np.median(true)).mean()),
            **super().metrics(results, calibration, eleven_point),
        }


def _quadratic_kappa(true: np.ndarray, given: np.ndarray) -> float | None:
    """Cohen's, from moments, so that no table of class by class is needed."""
    by_chance = true.var() + given.var() + (true.mean() - given.mean()) ** 2
    return float(1 - np.mean((given - true) ** 2) / by_chance) if by_chance else None
