"""Calibration for amounts: from a score to a value and its prediction interval."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nested_mil_tf.calibration.amount_scale import AmountScale, ceil_to_grid, floor_to_grid
from nested_mil_tf.calibration.base import Baseline, Decision
from nested_mil_tf.calibration.calibration_set import CalibrationSet, ClassAnswers, ErrorCues
from nested_mil_tf.calibration.conformal import (
    CrossFittedIntervals,
    ScoreCorrection,
    WidthModel,
    cross_fit_intervals,
    error_bound,
)
from nested_mil_tf.calibration.fixed_amounts import FixedAmounts
from nested_mil_tf.calibration.policy.interval_rule import IntervalRule
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.storage import FEWEST_CASES
from tf_records.tables.parse_values import LARGEST_NUMBER

# On the scale: rounding must not put an exact answer outside its interval.
_LEAST_HALF_WIDTH = 1e-4


@dataclass(frozen=True)
class AmountCalibration:
    """Turns scores into estimates [cases, 3]: the value, the low end and the high end.

    The estimates are in the amount's units. `conformal.py` explains the intervals. Where a class
    settles the amount, they have two more columns, which `FixedAmounts.joined` describes.
    """

    scale: AmountScale
    correction: ScoreCorrection
    width_model: WidthModel
    half_width: float
    """Half the width of a usual case's interval, on the scale."""
    usual_scores: list[float]
    """The ends of the range that holds the promised share of the training amounts, as scores."""
    rule: IntervalRule
    mean_shift: float | None = None
    """The expected amount is the value plus this many widths of its interval, if that is known."""
    fixed: FixedAmounts | None = None

    @classmethod
    def fit(
        cls,
        cases: CalibrationSet,
        scale: AmountScale,
        correction: ScoreCorrection,
        share: float,
        fixed: FixedAmounts | None = None,
    ) -> tuple[Self, CrossFittedIntervals]:
        """Returns a calibration whose intervals should hold `share` of all cases.

        Its rule has the default tolerance: half the width of the range that holds `share` of the
        training amounts, which is the interval that one could give without a model.

        It also returns the evidence's intervals, on which a review policy is then fitted.
        """
        width_model, intervals = cross_fit_intervals(cases, correction, scale)
        training_scores = cases.trained_on.targets[:, 0]
        # Settled amounts are easy to get right, and must not make up for misses among the others.
        is_learnt = cases.evidence().is_learnt
        errors = intervals.nonconformity[is_learnt]
        half_width = error_bound(errors, intervals.groups[is_learnt], share)
        if fixed and intervals.classes:
            values = scale.amounts(scale.clipped(intervals.centres))
            true_amounts = cases.evidence().recorded[:, 0]
            joined_errors = fixed.nonconformity(
                intervals.nonconformity, values, true_amounts, intervals.classes, share
            )
            intervals = intervals._replace(nonconformity=joined_errors)
            for_all = error_bound(joined_errors, intervals.groups, share)
            half_width = None if half_width is None or for_all is None else max(half_width, for_all)
        is_proven = half_width is not None
        if half_width is None:
            learnt_scores = training_scores[cases.trained_on.known[:, 0] > 0]
            half_width = _unproven_half_width(errors, learnt_scores, share)
        usual_scores = _usual_range(training_scores, share)
        low, high = scale.amounts(np.array(usual_scores)).tolist()
        rule = IntervalRule(
            interval_share=share,
            is_proven=is_proven,
            has_equal_widths=not (scale.knee or any(width_model.weights) or fixed),
        )
        calibration = cls(
            scale=scale,
            correction=correction,
            width_model=width_model,
            half_width=max(half_width, _LEAST_HALF_WIDTH),
            usual_scores=usual_scores,
            rule=rule.with_default_tolerance(baseline_width=high - low),
            fixed=fixed,
        )
        return calibration, intervals

    def with_mean_shift(self, evidence: CalibrationSet) -> Self:
        """Returns a copy whose `means` add up to the evidence's true total.

        Values aim at the median, so with skewed amounts their total falls short.
        """
        learnt = evidence.of_rows(evidence.is_learnt)
        estimates = self._varying_estimates(learnt.scores, learnt.error_cues)
        value, low, high = estimates.astype(np.float64).T
        shortfall = (learnt.recorded[:, 0] - value).sum()
        total_width = (high - low).sum()
        shift = float(shortfall / total_width) if total_width else 0.0
        return replace(self, mean_shift=shift if np.isfinite(shift) else None)

    @property
    def is_fitted(self) -> bool:
        """Always true: unlike labels, amounts have no model that goes uncalibrated."""
        return True

    @property
    def prior(self) -> list[float]:
        """Returns the training median, and the range that held most of the training amounts."""
        usual_range = self.scale.amounts(np.array(self.usual_scores)).tolist()
        if self.fixed:
            return [self.fixed.median, *usual_range, self.fixed.median, 0.0]
        return [self.scale.median, *usual_range]

    def baseline(self, count: int) -> Baseline:
        """Returns the `prior` for each of `count` cases."""
        estimates = np.tile(self.prior, (count, 1))
        return Baseline(estimates, estimates[:, :3])

    def estimates(self, scores: Array, error_cues: ErrorCues) -> Array:
        """Returns the values and intervals for scores [cases, 1]. All are finite."""
        return self._with_classes(self._varying_estimates(scores, error_cues), error_cues.classes)

    def _with_classes(self, varying: Array, classes: ClassAnswers | None) -> Array:
        """Joins the estimates with the answers for any classes that settle the amount."""
        if self.fixed is None:
            return varying
        assert classes
        return self.fixed.joined(
            varying, self._varying_means(varying), classes, self.rule.interval_share
        )

    @np.errstate(over="ignore", invalid="ignore")  # What is not finite is replaced.
    def _varying_estimates(self, scores: Array, error_cues: ErrorCues) -> Array:
        """Returns [cases, 3], as the estimates are where no class settles the amount."""
        xp = namespace_of(scores, error_cues.factor, error_cues.cues)
        scale = self.scale
        scores = xp.astype(scores, np.float32)
        cues = xp.concat([scores, xp.astype(error_cues.cues, np.float32)], axis=1)
        half_width = self.half_width * xp.astype(error_cues.factor, np.float32)
        half_width *= self.width_model.relative_widths(cues)

        # A network that overflowed knows nothing: it gets a score of 0, and the widest interval.
        score = scores[:, 0]
        widest = float(scale.highest - scale.lowest)
        is_finite = xp.isfinite(score) & xp.isfinite(half_width)
        half_width = xp.where(is_finite, xp.minimum(half_width, widest), widest)
        score = xp.where(is_finite, score, 0.0)

        centre = self.correction.centres(xp.clip(score, scale.lowest, scale.highest))
        centre = xp.clip(centre, scale.lowest, scale.highest)
        on_scale = xp.stack([centre, centre - half_width, centre + half_width], axis=1)
        return xp.clip(scale.amounts(on_scale), -LARGEST_NUMBER, LARGEST_NUMBER)

    def cross_fitted_estimates(self, intervals: CrossFittedIntervals) -> np.ndarray:
        """Returns the estimates that these intervals have at its `half_width`."""
        widest = self.scale.highest - self.scale.lowest
        half_widths = np.minimum(self.half_width * intervals.relative_widths, widest)
        centres = self.scale.clipped(intervals.centres)
        on_scale = np.stack([centres, centres - half_widths, centres + half_widths], axis=1)
        return self._with_classes(self.scale.amounts(on_scale), intervals.classes)

    def decide(self, estimates: Array) -> Decision:
        """Returns the values and intervals as the answers, with their flags and priorities."""
        answers = namespace_of(estimates).astype(estimates[:, :3], np.float32)
        return self.rule.decide(answers, self.scale)

    def means(self, estimates: Array) -> Array:
        """Returns the expected amounts [cases], which suit totals. It needs a `mean_shift`."""
        return estimates[:, 3] if self.fixed else self._varying_means(estimates)

    def _varying_means(self, varying: Array) -> Array:
        value, low, high = namespace_of(varying).unstack(varying, axis=1)
        return value + (self.mean_shift or 0.0) * (high - low)


def _unproven_half_width(errors: np.ndarray, training_scores: np.ndarray, share: float) -> float:
    """Returns a cautious half-width, for when the held-out `errors` are too few to prove one.

    It is the larger of the largest error, and the distance from the median within which `share` of
    the training amounts lie.
    """
    off_median = np.abs(training_scores - np.median(training_scores))
    conformal_level = min(share * (1 + 1 / len(off_median)), 1)
    return ceil_to_grid(max(errors.max(initial=0), np.quantile(off_median, conformal_level)))


def _usual_range(training_scores: np.ndarray, share: float) -> list[float]:
    """Returns the ends of the middle `share` of the scores.

    If few cases lie beyond an end, both are rounded outwards, so as to reveal no case's amount.
    """
    low, high = np.quantile(training_scores, [(1 - share) / 2, (1 + share) / 2]).tolist()
    if len(training_scores) * (1 - share) / 2 < FEWEST_CASES:
        return [floor_to_grid(low), ceil_to_grid(high)]
    return [low, high]
