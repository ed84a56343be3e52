"""The task in which a bag is of one of several ordered classes, so a near miss is less wrong."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.calibration.labels import LEAST_PROBABILITY, LabelCalibration
from nested_mil_tf.calibration.statistics import TWO_SIDED_RISK, is_clear_gain, mean_interval
from nested_mil_tf.layers.arrays import Array, namespace_of, one_hot
from nested_mil_tf.lazy_imports import special, tf
from nested_mil_tf.tasks.base import Figures, Metrics, Results
from nested_mil_tf.tasks.one_label import OneLabel, SoftmaxCalibration
from tf_records.records import Records

# In the soft labels for training, each class gets this share of the weight of its neighbour on the
# side of the true class: 1, 1/4, 1/16 and so on, before they are normalised.
_SHARE_KEPT = 0.25
# A cumulative share of exactly a half may be rounded to just under it.
_HALF = 0.5 - 1e-6


@dataclass(frozen=True)
class OrderedCalibration(SoftmaxCalibration):
    """Gives the likeliest class, or the median one where that is safer."""

    gives_median: bool = False
    """Whether it gives the median class, which is expected to be the fewest steps off."""

    def _choose_labels(self, probabilities: Array) -> Array:
        if not self.gives_median:
            return super()._choose_labels(probabilities)
        xp = namespace_of(probabilities)
        is_below_median = xp.cumsum(probabilities, axis=-1)[..., :-1] < _HALF
        median = xp.sum(xp.astype(is_below_median, np.int32), axis=-1)
        return one_hot(median, len(self.scales))

    @staticmethod
    def answer_errors(given: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns how many steps each answer is from the true class, so a near miss counts less."""
        return _steps_off(given, truth)

    @staticmethod
    def best_constant_answer(targets: np.ndarray) -> np.ndarray:
        """Marks the median class."""
        median = (targets.mean(axis=0).cumsum() < _HALF).sum()
        return np.arange(targets.shape[1]) == median

    def _fit_label_choice(self, probabilities: np.ndarray, truth: Truth) -> Self | None:
        """Keeps to the likeliest class if that clearly beats the baseline, or tries the median."""
        likeliest = replace(self, gives_median=False)
        if is_clear_gain(likeliest._gains_over_baseline(probabilities, truth)):
            return likeliest
        median = replace(self, gives_median=True)
        return median if median._gains_over_baseline(probabilities, truth).sum() >= 0 else None


class Ordered(OneLabel):
    """Gives one class, as `OneLabel` does, but learns and is measured by how far off it is."""

    noun = "ordered classes"
    calibration_type = OrderedCalibration
    measure = "mean_steps_off"
    lower_is_better = True
    main_figures = (measure, "accuracy", "within_one_step", "quadratic_kappa")
    summary = (*main_figures, "unflagged_share", "unflagged_accuracy")
    pooled_figures = (*OneLabel.pooled_figures, "quadratic_kappa", "middle_class_steps_off")
    page = "ordered.html"

    def truth(self, records: Records, bags: np.ndarray) -> Truth:
        """Marks each bag's class, and puts in `known` weights that grow with the distance from it.

        Losses that judge every class by itself use those weights. The wrong classes' weights have a
        mean of 1, and the true class has a weight of 1.
        """
        targets = self.recorded(records, bags).targets
        steps = _steps_from_truth(targets)
        weights = steps * (self.outputs - 1) / steps.sum(axis=1, keepdims=True)
        return Truth(targets, (targets + weights).astype(np.float32))

    def recorded(self, records: Records, bags: np.ndarray) -> Truth:
        """Marks each bag's class, without the weights by distance that `truth` adds."""
        return super().truth(records, bags)

    def losses(self, scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        """Returns the cross-entropy with soft labels, which fall off around the true class.

        Calibration sharpens the probabilities again.
        """
        true_class = tf.argmax(targets, axis=-1, output_type=tf.int32)[..., None]
        steps = tf.abs(tf.range(self.outputs) - true_class)
        soft_labels = _SHARE_KEPT ** tf.cast(steps, scores.dtype)
        soft_labels /= tf.reduce_sum(soft_labels, axis=-1, keepdims=True)
        loss = tf.reduce_sum(super().losses(scores, soft_labels, known), axis=-1, keepdims=True)
        # The whole loss goes in the true class's column, as with `OneLabel`. So a weight on that
        # class weighs the whole bag.
        return targets * loss

    def loss_and_gradient(self, scores: np.ndarray, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        """Returns the cross-entropy and its gradient, with the same soft labels as `losses`."""
        soft_labels = _SHARE_KEPT ** _steps_from_truth(truth.targets)
        row_weights = truth.targets.sum(axis=1, keepdims=True)
        soft_labels *= row_weights / soft_labels.sum(axis=1, keepdims=True)
        soft_truth = Truth(np.asfortranarray(soft_labels, scores.dtype), truth.known)
        return super().loss_and_gradient(scores, soft_truth)

    def figures(
        self, scores: np.ndarray, truth: Truth, subsets: Mapping[str, np.ndarray]
    ) -> Figures:
        """Adds the mean steps off, and scores by `bag_losses`, in which a near miss costs less."""
        return super().figures(scores, truth, subsets) | {
            "score": -float(self.bag_losses(scores, truth).mean()),
            self.measure: float(_steps_off(scores, truth).mean()),
        }

    def described(self, figures: Figures) -> str:
        return (
            f"accuracy {figures['accuracy']:.3f}, {figures[self.measure]:.3f} steps off, "
            f"ordered log loss {-figures['score']:.3f}"
        )

    def bag_losses(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns each bag's ordered log loss, at the best temperature.

        Each boundary between two neighbouring classes asks on which side the bag lies. The log
        losses of those questions are added up, so an answer that is further off costs more.
        """
        logits = np.float64(self.blend_scale(scores, truth)) * scores
        chance_below = special.softmax(logits, axis=1).cumsum(axis=1)[:, :-1]
        is_below = truth.targets.cumsum(axis=1)[:, :-1] > 0
        chance_of_true_side = np.where(is_below, chance_below, 1 - chance_below)
        return -np.log(chance_of_true_side.clip(min=LEAST_PROBABILITY)).sum(axis=1)

    def measured(self, given: np.ndarray, truth: Truth) -> np.ndarray:
        return _steps_off(given, truth)

    def measure_interval(
        self, measured: np.ndarray, groups: np.ndarray, risk: float = TWO_SIDED_RISK
    ) -> list[float] | None:
        return mean_interval(measured, groups, risk)

    def accepts(self, decided: str) -> bool:
        """Takes no new class, since its place in the order would be unknown."""
        return decided in self.classes

    def mistake_severity(self, results: Results) -> np.ndarray:
        """Ranks the furthest off as the worst, and of those the surest."""
        return _steps_off(results.given, results.truth) + results.confidence / 2

    def metrics(
        self, results: Results, calibration: LabelCalibration, eleven_point: bool
    ) -> Metrics:
        """Adds the figures that count how far off an answer is."""
        true = results.targets.argmax(axis=1)
        given = results.given.argmax(axis=1)
        steps = np.abs(given - true)
        return {
            self.measure: float(steps.mean()),
            "within_one_step": float((steps <= 1).mean()),
            "quadratic_kappa": _quadratic_kappa(true, given),
            "middle_class_steps_off": float(np.abs(true - np.median(true)).mean()),
            **super().metrics(results, calibration, eleven_point),
        }


def _steps_from_truth(targets: np.ndarray) -> np.ndarray:
    """Returns how many steps each class lies from each bag's true one, [bags, classes]."""
    return np.abs(np.arange(targets.shape[1]) - targets.argmax(axis=1)[:, None])


def _steps_off(given: np.ndarray, truth: Truth) -> np.ndarray:
    """Returns how many steps each bag's answer is off, [bags]. `given` is a mask, or scores."""
    return np.abs(given.argmax(axis=1) - truth.targets.argmax(axis=1)).astype(float)


def _quadratic_kappa(true: np.ndarray, given: np.ndarray) -> float | None:
    """Returns Cohen's quadratically weighted kappa for class positions, or None if all are equal.

    It works from moments, so that no table of class by class is needed.
    """
    by_chance = true.var() + given.var() + (true.mean() - given.mean()) ** 2
    return float(1 - np.mean((given - true) ** 2) / by_chance) if by_chance else None
