"""Normalised conformal prediction for amounts, on their scale.

An interval is a centre, plus or minus the usual half-width times the case's relative width. A
`ScoreCorrection` gives the centre, and a `WidthModel` the relative width. A held-out case's
nonconformity is the usual half-width at which its interval would just hold the truth, and
`error_bound` finds the half-width that covers enough of those.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nested_mil_tf.calibration.amount_scale import AmountScale
from nested_mil_tf.calibration.calibration_set import CalibrationSet, ClassAnswers
from nested_mil_tf.calibration.statistics import (
    RISK,
    binomial_tail,
    effective_sample_size,
    is_clear_gain,
)
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.lazy_imports import optimize, special
from tf_records.splitting.folds import Fold

# Cues make an interval at most four times wider, or narrower, than the usual one.
_MOST_LOG_WIDTH = math.log(4)
_FEWEST_CASES_FOR_A_LINE = 8
_FEWEST_SCORES_FOR_A_LINE = 3
_FEWEST_CASES_FOR_CUES = 40
# The penalty that keeps the widths equal until the cues clearly say otherwise.
_WIDTH_RIDGE = 40.0
# To fit widths, errors are capped at this quantile, and raised by this share of their mean.
_ERROR_CAP_QUANTILE = 0.98
_ERROR_FLOOR_SHARE = 0.01


class ScoreCorrection(NamedTuple):
    """Holds the straight line from a model's score to the centre of its interval."""

    slope: float
    offset: float

    def centres(self, scores: Array) -> Array:
        return scores * self.slope + self.offset


_NO_CORRECTION = ScoreCorrection(1.0, 0.0)


@dataclass(frozen=True)
class WidthModel:
    """Gives an interval's width relative to the usual one. Its logarithm is linear in the cues.

    The first cue is the model's score, and the others are those of `ErrorCues`.
    """

    lows: list[float]
    """Each cue is held between the lowest and the highest value that the fit saw."""
    highs: list[float]
    weights: list[float]
    offset: float

    @classmethod
    def equal_widths(cls, cue_count: int) -> Self:
        zeros = [0.0] * cue_count
        return cls(zeros, zeros, zeros, 0.0)

    @classmethod
    def fit(cls, cues: np.ndarray, errors: np.ndarray) -> Self:
        """Regresses the absolute errors [cases] on the cues [cases, cues], with a ridge penalty.

        A cue is a number that may go with larger errors, such as the share of missing views.
        It takes the errors to be exponential, with a mean whose logarithm is linear in the cues.
        """
        if not errors.any():
            return cls.equal_widths(cues.shape[1])
        # The fit needs errors above zero, and a wild one would dominate it.
        capped = errors.clip(max=np.quantile(errors[errors > 0], _ERROR_CAP_QUANTILE))
        log_errors = np.log(capped / capped.mean() + _ERROR_FLOOR_SHARE)
        means = cues.mean(axis=0)
        # An infinite spread gives a constant cue no weight.
        spreads = np.where(np.ptp(cues, axis=0) > 1e-6, cues.std(axis=0), np.inf)
        standardised = (cues - means) / spreads
        count = len(errors)

        def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            # The negative log likelihood, at the common size of error that is best for the weights.
            residuals = log_errors - standardised @ weights
            loss = count * np.logaddexp.reduce(residuals) + _WIDTH_RIDGE / 2 * weights @ weights
            return loss, _WIDTH_RIDGE * weights - count * special.softmax(residuals) @ standardised

        found = optimize.minimize(loss_and_gradient, np.zeros(len(means)), jac=True, method="CG")
        weights = found.x / spreads
        return cls(
            lows=cues.min(axis=0).tolist(),
            highs=cues.max(axis=0).tolist(),
            weights=weights.tolist(),
            offset=float(-means @ weights),
        )

    def relative_widths(self, cues: Array) -> Array:
        """Returns [cases] for cues [cases, cues], in their type."""
        xp = namespace_of(cues)
        cues = xp.clip(cues, xp.asarray(self.lows, cues.dtype), xp.asarray(self.highs, cues.dtype))
        log_widths = xp.sum(cues * xp.asarray(self.weights, cues.dtype), axis=1) + self.offset
        return xp.exp(xp.clip(log_widths, -_MOST_LOG_WIDTH, _MOST_LOG_WIDTH))


class CrossFittedIntervals(NamedTuple):
    """Holds held-out cases' intervals, each from fits that left it out. All are [cases]."""

    centres: np.ndarray
    relative_widths: np.ndarray
    nonconformity: np.ndarray
    """The usual half-width from which the case's interval holds the truth."""
    groups: np.ndarray
    classes: ClassAnswers | None = None
    """Only for an amount that a class settles."""


def error_bound(errors: np.ndarray, groups: np.ndarray, share: float) -> float | None:
    """Returns the smallest of the `errors` that should bound `share` of future errors.

    The chance that it bounds fewer is at most `RISK`. This is Wilks's one-sided tolerance limit.
    The plain conformal quantile covers `share` only on average over calibration sets, and this does
    so for the set at hand. It is None if the errors are too few, or too many are infinite.
    """
    if not len(errors):
        return None
    covered_shares = np.arange(1, len(errors) + 1) / len(errors)
    is_proven = binomial_tail(covered_shares, effective_sample_size(groups), share) <= RISK
    bound = float(np.sort(errors)[is_proven.argmax()])
    return bound if is_proven.any() and np.isfinite(bound) else None


def clipped_scores(cases: CalibrationSet, scale: AmountScale) -> np.ndarray:
    """Returns the cases' scores, [cases], within the scale's limits and with 0 in place of NaN."""
    return scale.clipped(np.nan_to_num(cases.scores[:, 0].astype(np.float64)))


def fit_correction(cases: CalibrationSet, scale: AmountScale) -> ScoreCorrection:
    """Returns the line from a network's score to the centre of its interval.

    The first choice is to leave the scores as they are, or the line of least squares if that is
    clearly better. If that choice does not beat the median, the line of least absolute error in the
    amounts is tried. The last resort is a flat line, which gives every case the median.
    "Clearly" and "beat" mean by one standard error of the cases' gains.
    """
    # Scores and targets are both on the scale that networks learn on, such as the logarithm.
    scores = clipped_scores(cases, scale)
    targets = cases.truth.targets[:, 0].astype(np.float64)
    true_amounts = scale.amounts(targets)

    def errors(line: ScoreCorrection) -> np.ndarray:
        return np.abs(scale.amounts(scale.clipped(line.centres(scores))) - true_amounts)

    always_the_median = ScoreCorrection(0.0, float(scale.scores(scale.median)))
    baseline_errors = errors(always_the_median)
    candidates = [_NO_CORRECTION]
    has_enough_scores = len(np.unique(scores)) >= _FEWEST_SCORES_FOR_A_LINE
    if len(scores) >= _FEWEST_CASES_FOR_A_LINE and has_enough_scores:
        least_squares = _least_squares(scores, targets)
        corrected = _leave_one_out_centres(scores, targets, least_squares)
        # Each case is left out of its own line, or a fitted line would always seem better.
        if is_clear_gain(np.abs(targets - scores) - np.abs(targets - corrected)):
            candidates = [least_squares]
        # Least squares aims at the mean, which is far from the median if most amounts are zero.
        least_absolute = optimize.minimize(
            lambda line: errors(ScoreCorrection(*line)).sum() / (baseline_errors.sum() or 1),
            least_squares,
            method="Nelder-Mead",
            bounds=[(0, None), (None, None)],
        )
        candidates.append(ScoreCorrection(*least_absolute.x.tolist()))
    # The median is to be beaten in the amounts themselves, as the report measures it.
    for line in candidates:
        if is_clear_gain(baseline_errors - errors(line)):
            return line
    return always_the_median


def cross_fit_intervals(
    cases: CalibrationSet, correction: ScoreCorrection, scale: AmountScale
) -> tuple[WidthModel, CrossFittedIntervals]:
    """Returns the width model for new cases, and the intervals of the evidence among the cases.

    No case's interval is flattered by a fit that saw it, or with dates by one of a later period.
    """
    scores = clipped_scores(cases, scale)
    targets = cases.truth.targets[:, 0].astype(np.float64)
    is_learnt = cases.is_learnt
    learnt = cases.of_rows(is_learnt)
    centres = correction.centres(scores)
    centres[is_learnt] = _cross_fit_centres(learnt, correction, scale)

    cues = np.column_stack([scores, np.asarray(cases.error_cues.cues)])
    factors = np.asarray(cases.error_cues.factor)
    errors = np.abs(targets - centres) / factors
    width_model, of_learnt = _cross_fit_widths(
        cues[is_learnt], errors[is_learnt], learnt.cross_fits()
    )
    relative_widths = width_model.relative_widths(cues)
    relative_widths[is_learnt] = of_learnt
    relative_widths *= factors

    # A wild amount is clipped to be learnt from, but an interval must hold it as it is.
    true_scores = scale.scores(cases.recorded[:, 0].astype(np.float64))
    true_scores = np.where(np.isnan(true_scores), targets, true_scores)
    # `growth` is that of a loss, which is about an error's square.
    nonconformity = np.abs(true_scores - centres) / relative_widths * cases.growth**0.5
    rows = cases.is_evidence
    return width_model, CrossFittedIntervals(
        centres[rows],
        relative_widths[rows],
        nonconformity[rows],
        cases.groups[rows],
        cases.error_cues.of_rows(rows).classes,
    )


def _cross_fit_centres(
    cases: CalibrationSet, correction: ScoreCorrection, scale: AmountScale
) -> np.ndarray:
    """Returns each case's centre by a line that was fitted without it, or any later period."""
    scores = clipped_scores(cases, scale)
    targets = cases.truth.targets[:, 0].astype(np.float64)
    centres = _leave_one_out_centres(scores, targets, correction)
    if cases.is_forward:
        for fit_rows, tried_rows in cases.cross_fits():
            earlier_correction = fit_correction(cases.of_rows(fit_rows), scale)
            centres[tried_rows] = earlier_correction.centres(scores[tried_rows])
    return centres


def _least_squares(scores: np.ndarray, targets: np.ndarray) -> ScoreCorrection:
    """Returns the least-squares line from scores to targets, with a slope of at least zero."""
    centred = scores - scores.mean()
    slope = max(float(centred @ targets / (centred @ centred)), 0.0)
    return ScoreCorrection(slope, float(targets.mean() - slope * scores.mean()))


def _leave_one_out_centres(
    scores: np.ndarray, targets: np.ndarray, line: ScoreCorrection
) -> np.ndarray:
    """Returns each case's centre, had the line been fitted without that case.

    A leave-one-out residual is the residual over one minus the case's leverage (the PRESS formula).
    """
    centres = line.centres(scores)
    if line == _NO_CORRECTION or not line.slope or not len(scores):
        return centres
    centred = scores - scores.mean()
    leverage = 1 / len(scores) + centred**2 / (centred @ centred)
    return targets - (targets - centres) / np.maximum(1 - leverage, 1e-9)


def _cross_fit_widths(
    cues: np.ndarray, errors: np.ndarray, folds: Sequence[Fold]
) -> tuple[WidthModel, np.ndarray]:
    """Returns the model of all the errors, and each case's relative width by a fit without it."""
    relative_widths = np.ones(len(errors))
    if len(errors) < _FEWEST_CASES_FOR_CUES or not folds:
        return WidthModel.equal_widths(cues.shape[1]), relative_widths
    for fit_rows, tried_rows in folds:
        fold_model = WidthModel.fit(cues[fit_rows], errors[fit_rows])
        relative_widths[tried_rows] = fold_model.relative_widths(cues[tried_rows])
    return WidthModel.fit(cues, errors), relative_widths
