"""Correcting scores and sizing intervals by the errors on held-out bags."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.shares import chance_of_so_many, is_clear, pieces_of_evidence
from nested_mil_tf.calibration.threshold import RISK
from nested_mil_tf.lazy_imports import optimize, special
from nested_mil_tf.tasks.amount_scale import Scale
from nested_mil_tf.tasks.base import HeldOut

Fold = tuple[np.ndarray, np.ndarray]

MOST_STRETCH = math.log(4)
"""Cues make an interval at most four times wider, or narrower, than the usual one."""
_LEAST_FOR_LINE, _LEAST_FOR_CUES = 8, 40
_AS_THEY_ARE = (1.0, 0.0)
_PULL_TO_EQUAL = 40.0
_LEAST_ERROR_SHARE = 0.01


class Stretch(NamedTuple):
    """The log of an interval's relative width: linear in cues, within the ranges that were seen."""

    lows: np.ndarray
    highs: np.ndarray
    weights: np.ndarray
    offset: float

    def __call__(self, cues: np.ndarray) -> np.ndarray:
        linear = cues.clip(self.lows, self.highs) @ self.weights + self.offset
        return np.exp(linear.clip(-MOST_STRETCH, MOST_STRETCH))


class LeftOut(NamedTuple):
    """Cases' intervals on the scale, each by a line and a stretch that were fitted without it."""

    centres: np.ndarray
    stretches: np.ndarray
    """A case's half-width is the usual one times this."""
    errors: np.ndarray
    """The usual half-width from which the case's interval holds the truth."""
    groups: np.ndarray


def least_bags(share: float) -> int:
    """Returns the fewest pieces of evidence that can show `share`, if all of them hold."""
    return math.ceil(math.log(RISK) / math.log(share))


def error_bound(errors: np.ndarray, groups: np.ndarray, share: float) -> float | None:
    """Returns the least error that, but for the `RISK`, bounds `share` of the errors to come.

    It is None if the errors are too few to show that.
    """
    if not len(errors):
        return None
    within = np.arange(1, len(errors) + 1) / len(errors)
    is_shown = chance_of_so_many(within, pieces_of_evidence(groups), share) <= RISK
    return float(np.sort(errors)[is_shown.argmax()]) if is_shown.any() else None


def widened_for_unflagged(
    cases: LeftOut, half_width: float, share: float, unflagged_at: Callable[[float], np.ndarray]
) -> float | None:
    """Widens the intervals until they are shown to hold `share` of the unflagged cases.

    Wider intervals flag more cases, so the rest are tested again. It is None once too few remain.
    """
    while True:
        rows = unflagged_at(half_width)
        needed = error_bound(cases.errors[rows], cases.groups[rows], share)
        if needed is None:
            return None
        if needed <= half_width:
            return half_width
        half_width = needed


def fit_line(scores: np.ndarray, targets: np.ndarray, scale: Scale) -> tuple[float, float]:
    """A slope and an offset whose amounts are clearly nearer than the median, or else the median.

    They are 1 and 0 unless the scores are clearly too timid, too bold or off to one side.
    """
    true, guess = scale.amounts(targets), (0.0, float(scale.scores(scale.median)))

    def errors(line: Sequence[float]) -> np.ndarray:
        corrected = (scores * line[0] + line[1]).clip(scale.lowest, scale.highest)
        return np.abs(scale.amounts(corrected) - true)

    lines = [_AS_THEY_ARE]
    if len(scores) >= _LEAST_FOR_LINE and len(np.unique(scores)) >= 3:
        centred = scores - scores.mean()
        slope = max(float(centred @ targets / (centred @ centred)), 0.0)
        by_squares = slope, float(targets.mean() - slope * scores.mean())
        corrected = _leave_one_out(scores, targets, by_squares)
        if is_clear(np.abs(targets - scores) - np.abs(targets - corrected)):
            lines = [by_squares]
        # Least squares aims at the mean, which is far from the median if most amounts are zero.
        nearest = optimize.minimize(
            lambda line: errors(line).sum() / (errors(guess).sum() or 1),
            by_squares,
            method="Nelder-Mead",
            bounds=[(0, None), (None, None)],
        )
        lines.append(tuple(nearest.x.tolist()))
    return next((line for line in lines if is_clear(errors(guess) - errors(line))), guess)


def left_out_intervals(
    held_out: HeldOut, scores: np.ndarray, line: tuple[float, float], scale: Scale
) -> tuple[Stretch, LeftOut]:
    """Returns the stretch for new cases, and the evidence's intervals, which no fit flatters."""
    targets, folds = held_out.truth.targets[:, 0].astype(np.float64), held_out.cross_fits()
    centres = _leave_one_out(scores, targets, line)
    if held_out.is_forward:
        for teaching, tried in folds:
            slope, offset = fit_line(scores[teaching], targets[teaching], scale)
            centres[tried] = scores[tried] * slope + offset
    cues = np.column_stack([scores, np.asarray(held_out.error_cues.cues)])
    factors = np.asarray(held_out.error_cues.factor)
    stretch, stretches = _cross_fitted_stretch(cues, np.abs(targets - centres) / factors, folds)
    stretches *= factors
    # A wild amount is drawn in to be learnt from, but an interval must hold it as it is.
    true = scale.scores(held_out.recorded[:, 0].astype(np.float64))
    true = np.where(np.isnan(true), targets, true)
    # A loss is about an error's square.
    errors = np.abs(true - centres) / stretches * held_out.growth**0.5
    every = (centres, stretches, errors, held_out.groups)
    return stretch, LeftOut(*(values[held_out.is_evidence] for values in every))


def _leave_one_out(
    scores: np.ndarray, targets: np.ndarray, line: tuple[float, float]
) -> np.ndarray:
    """Returns each bag's corrected score, had the line been fitted without that bag."""
    corrected = line[0] * scores + line[1]
    if line == _AS_THEY_ARE or not line[0] or not len(scores):
        return corrected
    centred = scores - scores.mean()
    leverage = 1 / len(scores) + centred**2 / (centred @ centred)
    return targets - (targets - corrected) / np.maximum(1 - leverage, 1e-9)


def _cross_fitted_stretch(
    cues: np.ndarray, errors: np.ndarray, folds: Sequence[Fold]
) -> tuple[Stretch, np.ndarray]:
    """Returns the stretch of all the errors, and each bag's by the fit that left it out."""
    stretches = np.ones(len(errors))
    if len(errors) < _LEAST_FOR_CUES or not folds:
        return _no_stretch(cues), stretches
    for teaching, tried in folds:
        stretches[tried] = _fit_stretch(cues[teaching], errors[teaching])(cues[tried])
    return _fit_stretch(cues, errors), stretches


def _no_stretch(cues: np.ndarray) -> Stretch:
    zeros = np.zeros(cues.shape[1])
    return Stretch(zeros, zeros, zeros, 0.0)


def _fit_stretch(cues: np.ndarray, errors: np.ndarray) -> Stretch:
    if not errors.any():
        return _no_stretch(cues)
    # The fit needs errors above zero, and a wild one would own it.
    tamed = errors.clip(max=np.quantile(errors[errors > 0], 0.98))
    log_errors = np.log(tamed / tamed.mean() + _LEAST_ERROR_SHARE)
    means = cues.mean(axis=0)
    spreads = np.where(np.ptp(cues, axis=0) > 1e-6, cues.std(axis=0), np.inf)
    standard = (cues - means) / spreads

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Takes the errors to be exponential, at the best common size, and adds a ridge."""
        evened = log_errors - standard @ weights
        loss = len(errors) * np.logaddexp.reduce(evened) + _PULL_TO_EQUAL / 2 * weights @ weights
        return loss, _PULL_TO_EQUAL * weights - len(errors) * special.softmax(evened) @ standard

    start = np.zeros(len(means))
    weights = optimize.minimize(loss_and_gradient, start, jac=True, method="CG").x / spreads
    return Stretch(cues.min(axis=0), cues.max(axis=0), weights, float(-means @ weights))
