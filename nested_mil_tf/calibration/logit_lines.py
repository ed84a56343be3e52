"""The straight line from each class's score to its logit, fitted to held-out bags.

Lines with more freedom, up to an offset for each class, are charged for it as by Akaike's
criterion. So balanced classes keep one temperature, and scores that tell nothing give the guess.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.fitting import PULL_TO_SHARED, best_scale, platt
from nested_mil_tf.lazy_imports import optimize, special
from nested_mil_tf.tasks.base import Truth

# On the square of each class's own offset: from hardly any such offset to a free one.
_PULLS = (50.0, 2.0, 0.02)
# The spread of a guess's logits: too small to matter, but the cases keep their order.
_FAINT = 1e-3


class Line(NamedTuple):
    scales: np.ndarray
    offsets: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return scores * self.scales + self.offsets


class _Fit(NamedTuple):
    line: Line
    freedom: float
    """Its effective number of parameters."""


def softmax_line(scores: np.ndarray, truth: Truth, shares: np.ndarray) -> Line:
    """`shares` are the classes' in training, all above zero."""
    targets, guess = truth.targets, np.log(shares)
    temperature = Line(np.full(len(guess), best_scale(scores, targets)), 0 * guess)
    fits = [_Fit(temperature, 1), *(_with_offsets(scores, targets, shares, p) for p in _PULLS)]

    def loss(line: Line) -> float:
        return -(targets * special.log_softmax(line(scores), axis=1)).sum()

    return _best(fits, _faint(scores, guess), loss, len(scores))


def sigmoid_line(scores: np.ndarray, truth: Truth, shares: np.ndarray) -> Line:
    """`shares` are the labels' in training, all between zero and one."""
    guess = special.logit(shares)
    mean = (scores * truth.known).sum(axis=0) / np.maximum(truth.known.sum(axis=0), 1)

    def fit(centre: np.ndarray, base: np.ndarray, pull: float) -> _Fit:
        scales, offsets = platt(scores - centre, *truth, base, pull)
        line = Line(scales, offsets - scales * centre)
        chances = special.expit(line(scores))
        curvature = truth.known * chances * (1 - chances)
        of_scales = _freedom(curvature * np.square(scales * (scores - mean)), PULL_TO_SHARED)
        return _Fit(line, min(2 + of_scales + _freedom(curvature, pull), 2 * len(guess)))

    def loss(line: Line) -> float:
        return -(truth.known * special.log_expit((2 * truth.targets - 1) * line(scores))).sum()

    fits = [fit(0 * mean, 0 * guess, PULL_TO_SHARED), *(fit(mean, guess, p) for p in _PULLS[1:])]
    return _best(fits, _faint(scores, guess), loss, truth.known.sum())


def _best(fits: Iterable[_Fit], guess: Line, loss: Callable[[Line], float], count: int) -> Line:
    """That the scores tell anything at all must pass Schwarz's stricter criterion."""
    costs = [(loss(line) + freedom + np.log1p(count) / 2 - 1, line) for line, freedom in fits]
    return min([(loss(guess), guess), *costs], key=lambda pair: pair[0])[1]


def _faint(scores: np.ndarray, guess: np.ndarray) -> Line:
    scale = _FAINT / max(scores.std(axis=0).max(), _FAINT)
    return Line(np.full(len(guess), scale), guess - scale * scores.mean(axis=0))


def _freedom(curvatures: np.ndarray, pull: float) -> float:
    """Of a parameter for each class, from the loss's curvature in it, [bags, classes]."""
    by_class = curvatures.sum(axis=0)
    return float((by_class / (by_class + 2 * pull)).sum())


def _with_offsets(scores: np.ndarray, targets: np.ndarray, shares: np.ndarray, pull: float) -> _Fit:
    """An offset is so much of the class's log share and of its mean score, and some of its own."""
    guess, mean, count = np.log(shares), scores.mean(axis=0), len(shares)
    spread = max(scores.std(axis=0).max(), _FAINT)
    centred, shared = (scores - mean) / spread, np.stack([guess, mean / spread])
    pulls = np.array([0, _PULLS[-1], _PULLS[-1], *[pull] * count])
    # As if one more bag were only guessed: n right answers are no proof of certainty.
    smoothed = targets + (shares - targets) / (len(targets) + 2)

    def offsets(values: np.ndarray) -> np.ndarray:
        return guess + values[1:3] @ shared + values[3:]

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_chances = special.log_softmax(values[0] * centred + offsets(values), axis=1)
        error = np.exp(log_chances) - smoothed
        by_class = error.sum(axis=0)
        gradient = np.hstack([(error * centred).sum(), shared @ by_class, by_class])
        return pulls @ values**2 - (smoothed * log_chances).sum(), gradient + 2 * pulls * values

    bounds = optimize.Bounds([0, *[-np.inf] * (count + 2)])
    values = optimize.minimize(loss_and_gradient, 0 * pulls, jac=True, bounds=bounds, tol=1e-6).x
    scale = values[0] / spread
    line = Line(np.full(count, scale), offsets(values) - scale * mean)
    chances = special.softmax(line(scores), axis=1)
    return _Fit(line, min(3 + _freedom(chances * (1 - chances), pull), count))
