"""The task in which a bag has an amount, such as a price."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nested_mil_tf.calibration.amount_scale import AmountScale
from nested_mil_tf.calibration.amounts import AmountCalibration
from nested_mil_tf.calibration.base import Decision
from nested_mil_tf.calibration.calibration_set import CalibrationSet, Truth
from nested_mil_tf.calibration.conformal import ScoreCorrection, fit_correction
from nested_mil_tf.calibration.fixed_amounts import FixedAmounts
from nested_mil_tf.calibration.policy.interval_fitting import fit_interval_policy
from nested_mil_tf.calibration.policy.review_policy import (
    DEFAULT_INTERVAL_SHARE,
    ReviewPolicy,
    TargetPolicy,
    Tolerance,
    read_review_above,
    read_share,
)
from nested_mil_tf.calibration.statistics import TWO_SIDED_RISK, mean_interval, mean_or_none
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.tasks.amount_metrics import error_figures, r2, width_figures
from nested_mil_tf.tasks.base import Answer, Cells, Figures, Metrics, Results, Task
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.tables.amounts import decimal_places
from tf_records.tables.write import Rounded

_MEAN_COLUMN = "value_mean"
# Only an amount that a class settles has this output, which is no column.
_BLANK_OUTPUT = "value_is_blank"
# The significant digits in predictions.csv, which are all that float32 has.
_CELL_DIGITS = 7
# In standard deviations of the amounts: a larger error pulls hardly any harder.
_HUBER_DELTA = 1.5


@dataclass(frozen=True)
class Amount(Task):
    """Gives a value with an interval. It has no classes, and learns on its `scale`.

    Its estimates, which are also its answers, are [bags, 3]: the value, the low end, the high end.
    If a class settles it, the estimates have the two further columns of `FixedAmounts.joined`.
    """

    scale: AmountScale = AmountScale()
    fixed: FixedAmounts | None = None

    noun = "amounts"
    marks_classes = False
    calibration_type = AmountCalibration
    policy_flags = ("interval_share", "tolerance", "review_above", "review_share")
    entry = "number"
    answer_columns = ("value", "value_low", "value_high")
    headline = "mean_absolute_error"
    right_name = "coverage"
    measure = "mean_absolute_error"
    lower_is_better = True
    summary = (headline, "r2", "r2_log", "coverage", "unflagged_share")
    main_figures = (headline, "median_absolute_error", "median_relative_error", "r2", "r2_log")
    # A small fold's R2 is mostly chance.
    pooled_figures = ("interval_share", "r2", "r2_log")
    page = "amount.html"

    @classmethod
    def of(cls, records: Records) -> Self:
        """Returns the task with no classes, and a scale that suits the training amounts."""
        return cls((), AmountScale.of(records.amounts(records.labelled("train"))))

    @property
    def outputs(self) -> int:
        return 1

    def truth(self, records: Records, bags: np.ndarray) -> Truth:
        """Returns the amounts on the scale, with wild ones drawn in to its ends."""
        amounts, known = self.recorded(records, bags)
        return Truth(self.scale.clipped(self.scale.scores(amounts)).astype(np.float32), known)

    def recorded(self, records: Records, bags: np.ndarray) -> Truth:
        """Returns the amounts, [bags, 1], and refuses a bag that has none."""
        amounts = records.amounts(bags)[:, None]
        if np.isnan(amounts).any():
            raise InputError(
                f"{records.folder} has cases without an amount, and this model gives amounts. "
                "Give records that were made with --value_column."
            )
        return Truth(amounts, np.ones(amounts.shape, np.float32))

    def losses(self, scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        """Returns the pseudo-Huber loss on the scale, on which a wild amount has a limited pull."""
        return known * _pseudo_huber(scores - targets)

    def loss_and_gradient(self, scores: np.ndarray, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        errors = scores - truth.targets
        slopes = errors / np.sqrt(1 + np.square(errors / _HUBER_DELTA))
        return (truth.known * _pseudo_huber(errors)).sum(axis=-1), truth.known * slopes

    def averaged(self, scores: Array, present: Array) -> Array:
        """Returns the plain mean of the present slots' scores."""
        # Imported here, since that module needs Keras.
        from nested_mil_tf.layers.pooling import weighted_mean

        return weighted_mean(scores, namespace_of(scores).astype(present, scores.dtype))

    def figures(
        self, scores: np.ndarray, truth: Truth, subsets: Mapping[str, np.ndarray]
    ) -> Figures:
        """Scores by the loss on the scale, and gives the mean error in the amount's units."""
        scores = self.scale.clipped(np.asarray(scores, np.float64))
        true_amounts = self.scale.amounts(truth.targets.astype(np.float64))
        errors = np.abs(self.scale.amounts(scores) - true_amounts)
        figures = {
            "score": -float(self.bag_losses(scores, truth).mean()),
            "r2_scaled": r2(truth.targets, scores) or 0.0,
            self.headline: float(errors.mean()),
        }
        for suffix, rows in subsets.items():
            figures[self.headline + suffix] = float(errors[rows].mean())
        return figures

    def described(self, figures: Figures) -> str:
        error = _to_digits(figures[self.headline], 4)
        where = " on the log scale" if self.scale.knee else ""
        return f"mean error {error}, R2 {figures['r2_scaled']:.3f}{where}"

    def bag_losses(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns roughly each bag's squared error on the scale. A constant guess has about 1."""
        errors = self.scale.clipped(np.asarray(scores, np.float64)) - truth.targets
        return 2 * _pseudo_huber(errors)[:, 0]

    def read_policy(self, policy: ReviewPolicy, target_name: str = "") -> TargetPolicy:
        """Reads the interval's share, the tolerance, the largest amount and the share to review.

        `target_name` is unused, since amounts have no table of costs.
        """
        if policy.tolerance is not None:
            Tolerance.read(policy.tolerance)  # Refuses one that is no width.
        return TargetPolicy(
            interval_share=read_share(policy.interval_share) or DEFAULT_INTERVAL_SHARE,
            tolerance=policy.tolerance,
            review_above=read_review_above(policy.review_above),
            review_share=read_share(policy.review_share),
        )

    def calibrate(self, cases: CalibrationSet, policy: TargetPolicy) -> AmountCalibration:
        """Fits the line that corrects the scores, and then the intervals and their rule."""
        correction = fit_correction(cases.of_rows(cases.is_learnt), self.scale)
        return self._with_intervals(correction, cases, policy)

    def apply_policy(
        self, calibration: AmountCalibration, cases: CalibrationSet, policy: TargetPolicy
    ) -> AmountCalibration:
        """Keeps the calibration's line, and so its values, and fits the intervals and rule anew."""
        return self._with_intervals(calibration.correction, cases, policy)

    def _with_intervals(
        self, correction: ScoreCorrection, cases: CalibrationSet, policy: TargetPolicy
    ) -> AmountCalibration:
        """Returns the calibration that has this line for its values, and the policy's intervals."""
        evidence = cases.evidence()
        calibration, intervals = AmountCalibration.fit(
            cases, self.scale, correction, policy.interval_share, self.fixed
        )
        calibration = fit_interval_policy(calibration, intervals, evidence, policy)
        return calibration.with_mean_shift(evidence)

    def served(
        self, calibration: AmountCalibration, estimates: Array, decision: Decision
    ) -> dict[str, Array]:
        """Returns the value, the ends of its interval, and the expected amount if that is known.

        `decision` is unused, since the estimates are themselves the answer.
        """
        outputs = {name: estimates[:, column] for column, name in enumerate(self.answer_columns)}
        if calibration.mean_shift is not None or calibration.fixed:
            outputs[_MEAN_COLUMN] = calibration.means(estimates)
        if calibration.fixed:
            outputs[_BLANK_OUTPUT] = estimates[:, 4] > 0
        return outputs

    @property
    def detail_columns(self) -> Sequence[str]:
        return [_MEAN_COLUMN]

    @classmethod
    def has_column(cls, name: str) -> bool:
        return name in (*cls.answer_columns, _MEAN_COLUMN)

    def estimates_in(self, answer: Answer) -> np.ndarray:
        names = list(self.answer_columns)
        if _BLANK_OUTPUT in answer:
            names += [_MEAN_COLUMN, _BLANK_OUTPUT]
        return np.array([answer[name] for name in names], np.float32)

    def cells(self, answer: Answer) -> Cells:
        """Returns the amounts. A blank value keeps its interval only if the class is in doubt."""
        names = [name for name in (*self.answer_columns, _MEAN_COLUMN) if name in answer]
        if answer.get(_BLANK_OUTPUT):
            is_sure = answer["value_low"] == answer["value_high"]
            left_blank = self.answer_columns if is_sure else ["value"]
            names = [name for name in names if name not in left_blank]
        return {
            name: Rounded(answer[name], decimal_places(answer[name], _CELL_DIGITS))
            for name in names
        }

    def explained(self, answer: Answer) -> Mapping[str, int]:
        """Returns the value, which is the first of the estimates, whatever the answer is."""
        return {"value": 0}

    def doubt(self, cells: Cells) -> str:
        if cells["value_low"] == "":
            return "The model gives no amount for a case of this class, so check the class."
        low = _to_digits(cells["value_low"], 3)
        high = _to_digits(cells["value_high"], 3)
        return (
            f"The model can only say that it lies between {low} and {high}, so judge the amount "
            "from the photos and the details."
        )

    def answer_text(self, cells: Cells) -> str:
        """Returns the interval, or "" for a blank value, which the class's target answers for."""
        if cells["value"] == "":
            return ""
        return f"{cells['value_low']} to {cells['value_high']}"

    def was_right(self, answered: str, records: Records, bag: int) -> bool:
        (amount,) = records.amounts(np.array([bag]))
        return self.agrees(answered, str(amount))

    def accepts(self, decided: str) -> bool:
        return re.fullmatch(r"-?[0-9]{1,30}(\.[0-9]+)?", decided) is not None

    def agrees(self, answered: str, decided: str) -> bool:
        """Whether the amount lies in the interval, which `answered` has as "LOW to HIGH"."""
        low, high = map(float, answered.split(" to "))
        return low <= float(decided) <= high

    def as_cell(self, decided: str) -> float:
        return float(decided)

    def is_right(self, given: np.ndarray, truth: Truth) -> np.ndarray:
        """Marks the bags whose amount lies inside their interval."""
        _, low, high = given.T
        true = truth.targets[:, 0].astype(given.dtype)
        return (low <= true) & (true <= high)

    def measured(self, given: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns each value's absolute error."""
        return np.abs(given[:, 0] - truth.targets[:, 0])

    def measure_interval(
        self, measured: np.ndarray, groups: np.ndarray, risk: float = TWO_SIDED_RISK
    ) -> list[float] | None:
        return mean_interval(measured, groups, risk)

    def mistake_severity(self, results: Results) -> np.ndarray:
        """Returns the error on the scale, so that the largest amounts don't crowd out the rest."""
        value = self.scale.scores(results.given[:, 0])
        return np.abs(value - self.scale.scores(results.targets[:, 0]))

    def label_error_scores(self, results: Results) -> np.ndarray:
        """Returns how far each recorded amount lies from the model's value, from 0 to 1.

        It is 0.5 at the end of the interval, and about 0.9 at twice that distance.
        """
        value, low, high = self.scale.scores(results.given.astype(np.float64)).T
        error = self.scale.scores(results.targets[:, 0]) - value
        half_width = np.maximum(np.maximum(high - value, value - low), 1e-9)
        return 1 - 1 / (1 + (np.abs(error) / half_width) ** 3)

    def metrics(
        self, results: Results, calibration: AmountCalibration, eleven_point: bool
    ) -> Metrics:
        """Returns the errors and the widths, beside those of always giving the training median.

        `eleven_point` is unused, since amounts have no average precision.
        """
        passed = ~results.review
        is_inside = self.is_right(results.given, results.truth)
        errors = self.measured(results.given, results.truth)
        baseline = calibration.baseline(len(results.bags)).given
        return {
            **self._errors_and_widths(results.given, results.truth),
            "interval_share": calibration.rule.interval_share,
            "tolerance": calibration.rule.tolerance,
            "review_above": calibration.rule.review_above,
            "unflagged_coverage": mean_or_none(is_inside[passed]),
            "unflagged_mean_absolute_error": mean_or_none(errors[passed]),
            **_totals(results, calibration),
            "median_baseline": {
                **dict(zip(self.answer_columns, calibration.prior[:3], strict=True)),
                **self._errors_and_widths(baseline, results.truth),
                "coverage": mean_or_none(self.is_right(baseline, results.truth)),
            },
        }

    def _errors_and_widths(self, given: np.ndarray, truth: Truth) -> Metrics:
        """Returns the figures of these answers' values, and of their intervals' widths."""
        values = given[:, 0].astype(np.float64)
        errors = error_figures(truth.targets[:, 0], values, is_skewed=bool(self.scale.knee))
        return errors | width_figures(given)


def _totals(results: Results, calibration: AmountCalibration) -> Metrics:
    """Returns the sums of the true amounts, the values and the means, if the model gives means."""
    if calibration.mean_shift is None:
        return {}
    columns = {
        "true": results.targets[:, 0],
        "value": results.given[:, 0],
        _MEAN_COLUMN: calibration.means(results.estimates),
    }
    return {"totals": {name: float(column.sum(dtype=float)) for name, column in columns.items()}}


def _to_digits(amount: float, digits: int) -> str:
    """Writes an amount for a sentence, with at least so many significant digits."""
    return f"{amount:,.{decimal_places(amount, digits)}f}"


def _pseudo_huber(errors: Any) -> Any:
    """Returns half the square of a small error, and grows linearly in a large one.

    It is smooth and convex, and takes arrays or tensors.
    """
    squares = errors * errors
    return squares / (1 + (1 + squares / _HUBER_DELTA**2) ** 0.5)
