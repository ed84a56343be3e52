"""A bag has an amount, such as a price."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from nested_mil_tf.calibration.amounts import AmountCalibration
from nested_mil_tf.calibration.shares import mean_interval, mean_or_none
from nested_mil_tf.calibration.tolerance import Tolerance
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.tasks.amount_metrics import error_figures, r2, width_figures
from nested_mil_tf.tasks.amount_scale import Scale
from nested_mil_tf.tasks.base import (
    Decision,
    Figures,
    HeldOut,
    Metrics,
    Results,
    Task,
    Truth,
)
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.tables.amounts import places

_OUTPUTS = ("value", "value_low", "value_high")
_MEAN = "value_mean"
# In standard deviations of the amounts: a larger error pulls hardly any harder.
_LARGE_ERROR = 1.5


@dataclass(frozen=True)
class Amount(Task):
    scale: Mapping[str, Any] = field(default_factory=dict)
    """The fields of a `Scale`."""

    calibration_type = AmountCalibration
    noun = "amounts"
    flags = ("interval_share", "tolerance", "review_share")
    marks_classes = False
    headline = measure = "mean_absolute_error"
    lower_is_better = True
    summary = (headline, "r2", "r2_log", "coverage", "unflagged_share")
    main_figures = (headline, "median_absolute_error", "median_relative_error", "r2", "r2_log")
    # A small fold's R2 is mostly chance.
    pooled_figures = ("interval_share", "r2", "r2_log")
    right_name = "coverage"
    page = "amount.html"

    @classmethod
    def of(cls, records: Records) -> Self:
        return cls((), asdict(Scale.of(records.values(records.labelled("train")))))

    @property
    def outputs(self) -> int:
        return 1

    @property
    def scaling(self) -> Scale:
        return Scale(**self.scale)

    def check_flags(self, given: Mapping[str, Any]) -> None:
        if "tolerance" in given:
            Tolerance.read(given["tolerance"])

    def truth(self, records: Records, bags: np.ndarray) -> Truth:
        """On the scale, with wild amounts drawn in to its ends."""
        scale, (amounts, known) = self.scaling, self.recorded(records, bags)
        targets = scale.scores(amounts).clip(scale.lowest, scale.highest)
        return Truth(targets.astype(np.float32), known)

    def recorded(self, records: Records, bags: np.ndarray) -> Truth:
        amounts = records.values(bags)[:, None]
        if np.isnan(amounts).any():
            raise InputError(
                f"{records.folder} has cases without an amount, and this model gives amounts. "
                "Give records that were made with --value_column."
            )
        return Truth(amounts, np.ones(amounts.shape, np.float32))

    def losses(self, scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        return known * _pseudo_huber(scores - targets)

    def loss_and_gradient(self, scores: np.ndarray, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        errors = scores - truth.targets
        slopes = errors / np.sqrt(1 + np.square(errors / _LARGE_ERROR))
        return (truth.known * _pseudo_huber(errors)).sum(axis=1), truth.known * slopes

    def averaged(self, scores: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        # Imported here, since that module needs TensorFlow.
        from nested_mil_tf.layers.pooling import weighted_mean

        return weighted_mean(scores, tf.cast(present, scores.dtype))

    def figures(
        self, scores: np.ndarray, truth: Truth, subsets: Mapping[str, np.ndarray]
    ) -> Figures:
        scale, scores = self.scaling, self._limited(scores)
        errors = np.abs(scale.amounts(scores) - scale.amounts(truth.targets.astype(np.float64)))
        return {
            "score": -float(self.bag_losses(scores, truth).mean()),
            "r2_scaled": r2(truth.targets, scores) or 0.0,
            self.headline: float(errors.mean()),
            **{self.headline + end: float(errors[own].mean()) for end, own in subsets.items()},
        }

    def described(self, figures: Figures) -> str:
        size, where = figures[self.headline], " on the log scale" * bool(self.scaling.knee)
        return f"mean error {size:,.{places(size, 4)}f}, R2 {figures['r2_scaled']:.3f}{where}"

    def bag_losses(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        """Nearly the squared error on the scale, where guessing has about 1."""
        return 2 * _pseudo_huber(self._limited(scores) - truth.targets)[:, 0]

    def _limited(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(scores, np.float64).clip(self.scaling.lowest, self.scaling.highest)

    def calibrate(self, held_out: HeldOut, flags: Mapping[str, Any]) -> AmountCalibration:
        return AmountCalibration.fitted(self.scale, held_out, flags)

    def aimed(
        self, calibration: Any, held_out: HeldOut, flags: Mapping[str, Any]
    ) -> AmountCalibration:
        line = calibration.slope, calibration.offset
        return AmountCalibration.fitted(self.scale, held_out, flags, line)

    def guessed(self, calibration: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
        guesses = np.tile(calibration.prior, (count, 1))
        return guesses, guesses

    def served(
        self, calibration: Any, estimates: tf.Tensor, decision: Decision
    ) -> dict[str, tf.Tensor]:
        outputs = {name: estimates[:, at] for at, name in enumerate(_OUTPUTS)}
        is_known = calibration.mean_shift is not None
        return outputs | ({_MEAN: calibration.means(estimates)} if is_known else {})

    def was_right(self, answered: str, records: Records, bag: int) -> bool:
        low, high = map(float, answered.split(" to "))
        return bool(low <= records.values(np.array([bag]))[0] <= high)

    def is_right(self, given: np.ndarray, truth: Truth) -> np.ndarray:
        """The amount lies inside its interval."""
        true = truth.targets[:, 0].astype(given.dtype)
        return (given[:, 1] <= true) & (true <= given[:, 2])

    def measured(self, given: np.ndarray, truth: Truth) -> np.ndarray:
        return np.abs(given[:, 0] - truth.targets[:, 0])

    def measure_interval(self, measured: np.ndarray, groups: np.ndarray) -> list[float] | None:
        return mean_interval(measured, groups)

    def badness(self, results: Results) -> np.ndarray:
        """On the scale, so that with skewed amounts the largest don't crowd out the rest."""
        scale = self.scaling
        return np.abs(scale.scores(results.given[:, 0]) - scale.scores(results.targets[:, 0]))

    def suspicion(self, results: Results) -> np.ndarray:
        """A half at the interval's end, and 0.9 about twice as far from the value."""
        value, low, high = self.scaling.scores(results.given.astype(np.float64)).T
        error = self.scaling.scores(results.targets[:, 0]) - value
        half_width = np.maximum(np.maximum(high - value, value - low), 1e-9)
        return 1 - 1 / (1 + (np.abs(error) / half_width) ** 3)

    def metrics(self, results: Results, calibration: Any, eleven_point: bool) -> Metrics:
        def figures_of(given: np.ndarray) -> Metrics:
            values, skewed = given[:, 0].astype(np.float64), bool(self.scaling.knee)
            return error_figures(results.targets[:, 0], values, skewed) | width_figures(given)

        guesses, passed = self.guessed(calibration, len(results.bags))[0], ~results.review
        errors = self.measured(results.given, results.truth)
        return {
            **figures_of(results.given),
            "interval_share": calibration.share,
            "tolerance": calibration.tolerance and str(calibration.tolerance),
            "unflagged_coverage": mean_or_none(self.is_right(results.given, results.truth)[passed]),
            "unflagged_mean_absolute_error": mean_or_none(errors[passed]),
            **self._totals(results, calibration),
            "median_baseline": {
                **dict(zip(_OUTPUTS, calibration.prior, strict=True)),
                **figures_of(guesses),
                "coverage": mean_or_none(self.is_right(guesses, results.truth)),
            },
        }

    def _totals(self, results: Results, calibration: Any) -> Metrics:
        if calibration.mean_shift is None:
            return {}
        means = calibration.means(results.estimates).numpy()
        columns = {"true": results.targets[:, 0], "value": results.given[:, 0], _MEAN: means}
        return {"totals": {name: float(own.sum(dtype=float)) for name, own in columns.items()}}


def _pseudo_huber(errors: Any) -> Any:
    """Half the square of a small error, and linear in a large one: smooth and convex."""
    squares = errors * errors
    return squares / (1 + (1 + squares / _LARGE_ERROR**2) ** 0.5)
