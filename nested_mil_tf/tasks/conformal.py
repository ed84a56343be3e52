"""Correcting scores and sizing intervals by the errors on held-out bags."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from nested_mil_tf.tasks.amount_scale import Scale
from nested_mil_tf.tasks.shares import is_clear
from tf_records.folds import row_folds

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


def least_bags(share: float) -> int:
    """The fewest errors whose largest bounds a new one with probability `share`."""
    return math.ceil(round(share / (1 - share), 9))


def conformal_bound(errors: np.ndarray, share: float, evidence: float) -> float:
    """A new error is within it with probability `share`, if the errors are at least `least_bags`
    pieces of `evidence`. Otherwise it is the largest."""
    rank = math.ceil(round(len(errors) * (1 + 1 / evidence) * share, 9))
    return float(np.sort(errors)[min(rank, len(errors)) - 1])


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
        if is_clear(np.abs(targets - scores) - left_out_errors(scores, targets, by_squares)):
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


def left_out_errors(
    scores: np.ndarray, targets: np.ndarray, line: tuple[float, float]
) -> np.ndarray:
    """Each bag's error, had a line that was fitted to these bags been fitted without it."""
    errors = np.abs(targets - line[0] * scores - line[1])
    if line == _AS_THEY_ARE or not line[0] or not len(scores):
        return errors
    centred = scores - scores.mean()
    leverage = 1 / len(scores) + centred**2 / (centred @ centred)
    return errors / np.maximum(1 - leverage, 1e-9)


def fit_stretch(
    cues: np.ndarray, errors: np.ndarray, folds: np.ndarray
) -> tuple[Stretch, np.ndarray]:
    """And each error over a stretch fitted without it, so that the fit can't flatter the bound."""
    if len(errors) < _LEAST_FOR_CUES or not errors.any() or not row_folds(folds):
        zeros = np.zeros(cues.shape[1])
        return Stretch(zeros, zeros, zeros, 0.0), errors
    # The fit needs errors above zero, and a wild one would own it.
    tamed = errors.clip(max=np.quantile(errors[errors > 0], 0.98))
    tamed = tamed / tamed.mean() + _LEAST_ERROR_SHARE
    evened = np.empty_like(errors)
    for others, own in row_folds(folds):
        evened[own] = errors[own] / _fitted(cues[others], tamed[others])(cues[own])
    return _fitted(cues, tamed), evened


def _fitted(cues: np.ndarray, errors: np.ndarray) -> Stretch:
    means = cues.mean(axis=0)
    spreads = np.where(np.ptp(cues, axis=0) > 1e-6, cues.std(axis=0), np.inf)
    standard = (cues - means) / spreads

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Of exponentially distributed errors, at the best common size, with a ridge."""
        evened = np.log(errors) - standard @ weights
        loss = len(errors) * np.logaddexp.reduce(evened) + _PULL_TO_EQUAL / 2 * weights @ weights
        return loss, _PULL_TO_EQUAL * weights - len(errors) * special.softmax(evened) @ standard

    start = np.zeros(len(means))
    weights = optimize.minimize(loss_and_gradient, start, jac=True, method="CG").x / spreads
    return Stretch(cues.min(axis=0), cues.max(axis=0), weights, float(-means @ weights))
