"""Correcting scores and sizing intervals by the errors on held-out bags."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

MOST_STRETCH = math.log(4)
"""Cues make an interval at most four times wider, or narrower, than the usual one."""
_LEAST_FOR_LINE, _LEAST_FOR_CUES = 8, 40
_FOLDS = 5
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


def conformal_bound(errors: np.ndarray, share: float) -> float:
    """A new error is within it with probability `share`, given `least_bags`; else the largest."""
    rank = math.ceil(round((len(errors) + 1) * share, 9))
    return float(np.sort(errors)[min(rank, len(errors)) - 1])


def fit_line(scores: np.ndarray, targets: np.ndarray) -> tuple[float, float, np.ndarray]:
    """A slope and an offset for scores that are clearly too timid or too bold, or else 1 and 0.

    And each bag's error under the line that was fitted without it.
    """
    errors, count = np.abs(targets - scores), len(scores)
    if count < _LEAST_FOR_LINE or len(np.unique(scores)) < 3:
        return 1.0, 0.0, errors
    centred = scores - scores.mean()
    slope = max(float(centred @ targets / (centred @ centred)), 0.0)
    offset = float(targets.mean() - slope * scores.mean())
    leverage = 1 / count + centred**2 / (centred @ centred)
    left_out = np.abs(targets - slope * scores - offset) / np.maximum(1 - leverage, 1e-9)
    gains = errors - left_out
    if gains.mean() > gains.std(ddof=1) / math.sqrt(count):
        return slope, offset, left_out
    return 1.0, 0.0, errors


def fit_stretch(cues: np.ndarray, errors: np.ndarray) -> tuple[Stretch, np.ndarray]:
    """And each error over a stretch fitted without it, so that the fit can't flatter the bound."""
    if len(errors) < _LEAST_FOR_CUES or not errors.any():
        zeros = np.zeros(cues.shape[1])
        return Stretch(zeros, zeros, zeros, 0.0), errors
    folds = np.random.default_rng(0).permutation(len(errors)) % _FOLDS
    # The fit needs errors above zero, and a wild one would own it.
    tamed = errors.clip(max=np.quantile(errors[errors > 0], 0.98))
    tamed = tamed / tamed.mean() + _LEAST_ERROR_SHARE
    evened = np.empty_like(errors)
    for fold in range(_FOLDS):
        own = folds == fold
        evened[own] = errors[own] / _fitted(cues[~own], tamed[~own])(cues[own])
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
