"""Calibration for amounts: from a score to a value and its prediction interval."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nested_mil_tf.calibration.amount_scale import AmountScale, ceil_to_grid, floor_to_grid
from nested_mil_tf.calibration.base import Baseline, Decision
from nested_mil_tf.calibration.calibration_set import CalibrationSet, ErrorCues
from nested_mil_tf.calibration.conformal import (
    CrossFittedIntervals,
    ScoreCorrection,
    WidthModel,
    cross_fit_intervals,
    error_bound,
)
from nested_mil_tf.calibration.policy.interval_rule import IntervalRule
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.storage import FEWEST_CASES
from tf_records.tables.parse_values import LARGEST_NUMBER

# On the scale: rounding must not put an exact answer outside its interval.
_LEAST_HALF_WIDTH = 1e-4


@dataclass(frozen=True)
class AmountCalibration:
    """Turns scores into estimates [cases, 3]: the value, the low end and the high end.

    The estimates are in the amount's units. `conformal.py` explains the intervals.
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

    @classmethod
    def fit(
        cls, cases: CalibrationSet, scale: AmountScale, correction: ScoreCorrection, share: float
    ) -> tuple[Self, CrossFittedIntervals]:
        """Returns a calibration whose intervals should hold `share` of all cases.

        Its rule has the default tolerance: half the width of the range that holds `share` of the
        training amounts, which is the interval that one could give without a model.

        It also returns the evidence's intervals, on which a review policy is then fitted.
        """
        width_model, intervals = cross_fit_intervals(cases, correction, scale)
        training_scores = cases.trained_on.targets[:, 0]
        half_width = error_bound(intervals.nonconformity, intervals.groups, share)
        is_proven = half_width is not None
        if half_width is None:
            half_width = _unproven_half_width(intervals.nonconformity, training_scores, share)
        usual_scores = _usual_range(training_scores, share)
        low, high = scale.amounts(np.array(usual_scores)).tolist()
        rule = IntervalRule(
            interval_share=share,
            is_proven=is_proven,
            has_equal_widths=not scale.knee and not any(width_model.weights),
        )
        calibration = cls(
            scale=scale,
            correction=correction,
            width_model=width_model,
            half_width=max(half_width, _LEAST_HALF_WIDTH),
            usual_scores=usual_scores,
            rule=rule.with_default_tolerance(baseline_width=high - low),
        )
        return calibration, intervals

    def with_mean_shift(self, evidence: CalibrationSet) -> Self:
        """Returns a copy whose `means` add up to the evidence's true total.

        Values aim at the median, so with skewed amounts their total falls short.
        """
        estimates = self.estimates(evidence.scores, evidence.error_cues)
        value, low, high = estimates.astype(np.float64).T
        shortfall = (evidence.recorded[:, 0] - value).sum()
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
        return [self.scale.median, *self.scale.amounts(np.array(self.usual_scores)).tolist()]

    def baseline(self, count: int) -> Baseline:
        """Returns the `prior` for each of `count` cases."""
        estimates = np.tile(self.prior, (count, 1))
        return Baseline(estimates, estimates)

    @np.errstate(over="ignore", invalid="ignore")  # What is not finite is replaced.
    def estimates(self, scores: Array, error_cues: ErrorCues) -> Array:
        """Returns the values and intervals [cases, 3] for scores [cases, 1]. All are finite."""
        xp = namespace_of(scores, *error_cues)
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
        """Returns the estimates [cases, 3] that these intervals have at its `half_width`."""
        widest = self.scale.highest - self.scale.lowest
        half_widths = np.minimum(self.half_width * intervals.relative_widths, widest)
        centres = self.scale.clipped(intervals.centres)
        on_scale = np.stack([centres, centres - half_widths, centres + half_widths], axis=1)
        return self.scale.amounts(on_scale)

    def decide(self, estimates: Array) -> Decision:
        """Returns the estimates themselves as the answers, with their flags and priorities."""
        return self.rule.decide(namespace_of(estimates).astype(estimates, np.float32), self.scale)

    def means(self, estimates: Array) -> Array:
        """Returns the expected amounts [cases], which suit totals. It needs a `mean_shift`."""
        value, low, high = namespace_of(estimates).unstack(estimates, axis=1)
        return value + self.mean_shift * (high - low)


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
