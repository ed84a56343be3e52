"""Temperature scaling and Platt scaling: a straight line from each class's score to its logit.

Several lines of growing freedom are fitted to out-of-fold scores, and each is charged for its
parameters as by Akaike's criterion. So balanced classes keep one temperature, and scores that tell
nothing give the classes' shares in training.

Scores and targets are [cases, classes] throughout.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.lazy_imports import optimize, special

# Ridge penalties on a parameter that one class has for itself: from nearly fixed to nearly free.
_STRONG_RIDGE = 50.0
_USUAL_RIDGE = 2.0
_WEAK_RIDGE = 0.02
# The spread of a baseline's logits: too small to matter, but the cases keep their order.
_FAINT_SPREAD = 1e-3
_LOG_TEMPERATURE_BOUNDS = (-5, 5)
_PLATT_LOG_SCALE_BOUNDS = (-4, 4)
_PLATT_OFFSET_BOUNDS = (-20, 20)


class LogitScaling(NamedTuple):
    """Holds a scale and an offset for each class."""

    scales: np.ndarray
    offsets: np.ndarray

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return scores * self.scales + self.offsets


class _Fit(NamedTuple):
    """Holds one of the scalings to choose from."""

    scaling: LogitScaling
    freedom: float
    """Its effective number of parameters."""


def inverse_temperature(scores: np.ndarray, targets: np.ndarray) -> float:
    """Returns the one factor for all scores whose softmax has the least log loss."""
    log_loss = _smoothed_log_loss(scores, targets)
    found = optimize.minimize_scalar(
        lambda log_scale: log_loss(np.exp(log_scale)),
        bounds=_LOG_TEMPERATURE_BOUNDS,
        options={"xatol": 1e-3},
    )
    return float(np.exp(found.x))


def loss_at_best_temperature(scores: np.ndarray, targets: np.ndarray) -> float:
    """Returns the mean log loss of single-label scores after temperature scaling."""
    return _smoothed_log_loss(scores, targets)(inverse_temperature(scores, targets))


def platt_scaling(
    scores: np.ndarray,
    truth: Truth,
    base_logits: np.ndarray | float = 0.0,
    offset_ridge: float = _USUAL_RIDGE,
) -> LogitScaling:
    """Fits a logistic regression on each label's score, shrunk towards one that all labels share.

    `base_logits` [classes] is a fixed part of each offset, which is not shrunk. `offset_ridge`
    penalises the rest of an offset for leaving the shared one.
    """
    targets, known = truth
    ridges = np.array([[_USUAL_RIDGE], [offset_ridge]])
    # As if one more label were wrong: n right answers are no proof of certainty.
    smoothing = 1 / (known.sum() + 2)
    smoothed = targets * (1 - 2 * smoothing) + smoothing

    # The parameters are two rows, log scales and offsets. In each, the shared value comes first,
    # and then every label's departure from it.
    def loss_and_gradient(flat_parameters: np.ndarray) -> tuple[float, np.ndarray]:
        shared, departures = np.hsplit(flat_parameters.reshape(2, -1), [1])
        log_scales, offsets = shared + departures
        scaled = scores * np.exp(log_scales)
        logits = scaled + offsets + base_logits
        loss = (known * (np.logaddexp(0, logits) - smoothed * logits)).sum()
        residuals = known * (special.expit(logits) - smoothed)
        by_label = np.stack([(residuals * scaled).sum(axis=0), residuals.sum(axis=0)])
        by_shared = by_label.sum(axis=1, keepdims=True)
        gradient = np.hstack([by_shared, by_label + 2 * ridges * departures])
        return loss + (ridges * departures**2).sum(), gradient.ravel()

    row_length = scores.shape[1] + 1
    bounds = [_PLATT_LOG_SCALE_BOUNDS] * row_length + [_PLATT_OFFSET_BOUNDS] * row_length
    found = optimize.minimize(loss_and_gradient, np.zeros(2 * row_length), jac=True, bounds=bounds)
    shared, departures = np.hsplit(found.x.reshape(2, -1), [1])
    log_scales, offsets = shared + departures
    return LogitScaling(np.exp(log_scales), offsets + base_logits)


def best_softmax_scaling(scores: np.ndarray, truth: Truth, shares: np.ndarray) -> LogitScaling:
    """Chooses among one temperature, a temperature with class offsets, and the baseline.

    `shares` [classes] are the classes' shares in training, all above zero.
    """
    targets = truth.targets
    scales = np.full(len(shares), inverse_temperature(scores, targets))
    fits = [_Fit(LogitScaling(scales, np.zeros(len(shares))), freedom=1)]
    for ridge in (_STRONG_RIDGE, _USUAL_RIDGE, _WEAK_RIDGE):
        fits.append(_temperature_with_offsets(scores, targets, shares, ridge))

    def total_loss(scaling: LogitScaling) -> float:
        return -(targets * special.log_softmax(scaling.logits(scores), axis=1)).sum()

    return _choose(fits, _baseline(scores, np.log(shares)), total_loss, len(scores))


def best_sigmoid_scaling(scores: np.ndarray, truth: Truth, shares: np.ndarray) -> LogitScaling:
    """Chooses among three Platt scalings and the baseline.

    The first shrinks the labels' offsets towards each other. The other two shrink them towards
    the labels' `shares` [classes] in training, which all lie strictly between zero and one.
    """
    baseline_logits = special.logit(shares)
    mean_scores = (scores * truth.known).sum(axis=0) / np.maximum(truth.known.sum(axis=0), 1)

    def fit(centre: np.ndarray, base_logits: np.ndarray, ridge: float) -> _Fit:
        """Fits Platt scaling to the scores less `centre`, and counts its effective parameters."""
        scales, offsets = platt_scaling(scores - centre, truth, base_logits, ridge)
        scaling = LogitScaling(scales, offsets - scales * centre)
        probabilities = special.expit(scaling.logits(scores))
        offset_curvatures = truth.known * probabilities * (1 - probabilities)
        scale_curvatures = offset_curvatures * np.square(scales * (scores - mean_scores))
        # The shared scale and the shared offset are the first two parameters.
        freedom = 2 + _freedom(scale_curvatures, _USUAL_RIDGE) + _freedom(offset_curvatures, ridge)
        return _Fit(scaling, min(freedom, 2 * len(shares)))

    def total_loss(scaling: LogitScaling) -> float:
        margins = (2 * truth.targets - 1) * scaling.logits(scores)
        return -(truth.known * special.log_expit(margins)).sum()

    zeros = np.zeros(len(shares))
    fits = [
        fit(zeros, zeros, _USUAL_RIDGE),
        fit(mean_scores, baseline_logits, _USUAL_RIDGE),
        fit(mean_scores, baseline_logits, _WEAK_RIDGE),
    ]
    return _choose(fits, _baseline(scores, baseline_logits), total_loss, truth.known.sum())


def _smoothed_log_loss(scores: np.ndarray, targets: np.ndarray) -> Callable[[float], float]:
    """Returns the softmax's mean cross-entropy, with label smoothing, as a function of a scale."""
    # As if one more case were wrong: n right answers are no proof of certainty.
    smoothing = 1 / (len(targets) + 2)
    smoothed = targets * (1 - smoothing) + smoothing / targets.shape[1]
    shifted = np.array(scores, np.float64, order="F")  # NumPy is slow along a short axis.
    shifted -= shifted.max(axis=1, keepdims=True)
    of_the_truth = (smoothed * shifted).sum(axis=1)

    def log_loss(scale: float) -> float:
        return float(np.mean(np.log(np.exp(scale * shifted).sum(axis=1)) - scale * of_the_truth))

    return log_loss


def _choose(
    fits: Iterable[_Fit],
    baseline: LogitScaling,
    total_loss: Callable[[LogitScaling], float],
    label_count: int,
) -> LogitScaling:
    """Returns the scaling whose loss, plus a charge for its parameters, is least.

    A parameter costs 1, as in Akaike's criterion. The first costs half the log of `label_count`
    instead, as in Schwarz's stricter criterion (BIC), since it makes the larger claim that the
    scores tell anything at all. The baseline has no charge.
    """
    best = baseline
    least_cost = total_loss(baseline)
    for scaling, freedom in fits:
        cost = total_loss(scaling) + freedom + np.log1p(label_count) / 2 - 1
        if cost < least_cost:
            best, least_cost = scaling, cost
    return best


def _baseline(scores: np.ndarray, logits: np.ndarray) -> LogitScaling:
    """Returns a scaling that gives every case nearly these `logits`, whatever its scores."""
    scale = _FAINT_SPREAD / _spread(scores)
    return LogitScaling(np.full(len(logits), scale), logits - scale * scores.mean(axis=0))


def _spread(scores: np.ndarray) -> float:
    """Returns the largest standard deviation of any class's scores, kept above zero."""
    return max(scores.std(axis=0).max(), _FAINT_SPREAD)


def _freedom(curvatures: np.ndarray, ridge: float) -> float:
    """Returns the effective degrees of freedom of one parameter a class, under a ridge penalty.

    `curvatures` [cases, classes] is the second derivative of each case's loss in that parameter.
    """
    by_class = curvatures.sum(axis=0)
    return float((by_class / (by_class + 2 * ridge)).sum())


def _temperature_with_offsets(
    scores: np.ndarray, targets: np.ndarray, shares: np.ndarray, ridge: float
) -> _Fit:
    """Fits one temperature and an offset for each class (bias-corrected temperature scaling).

    A class's offset is the sum of a multiple of its log share, a multiple of its mean score, and a
    part of its own, which `ridge` penalises. All classes have the same two multiples.
    """
    class_count = len(shares)
    log_shares = np.log(shares)
    mean_scores = scores.mean(axis=0)
    spread = _spread(scores)
    standardised = np.asfortranarray(scores - mean_scores) / spread
    class_traits = np.stack([log_shares, mean_scores / spread])
    # The parameters are the scale, a weight for each of the two traits, and each class's part.
    ridges = np.array([0, _WEAK_RIDGE, _WEAK_RIDGE, *[ridge] * class_count])
    # As if one more case were only guessed: n right answers are no proof of certainty.
    smoothed = targets + (shares - targets) / (len(targets) + 2)
    # The loss needs only these two sums of the targets.
    true_score_total = (smoothed * standardised).sum()
    class_counts = smoothed.sum(axis=0)

    def offsets(parameters: np.ndarray) -> np.ndarray:
        return log_shares + parameters[1:3] @ class_traits + parameters[3:]

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits = parameters[0] * standardised + offsets(parameters)
        highest = logits.max(axis=1)
        powers = np.exp(logits - highest[:, None])
        totals = powers.sum(axis=1)
        true_logit_total = parameters[0] * true_score_total + class_counts @ offsets(parameters)
        loss = ridges @ parameters**2 + (np.log(totals) + highest).sum() - true_logit_total
        by_class = (1 / totals) @ powers - class_counts
        by_scale = (1 / totals) @ (powers * standardised).sum(axis=1) - true_score_total
        gradient = np.hstack([by_scale, class_traits @ by_class, by_class])
        return loss, gradient + 2 * ridges * parameters

    scale_is_not_negative = optimize.Bounds([0, *[-np.inf] * (class_count + 2)])
    parameters = optimize.minimize(
        loss_and_gradient, np.zeros(len(ridges)), jac=True, bounds=scale_is_not_negative, tol=1e-6
    ).x
    scale = parameters[0] / spread
    scaling = LogitScaling(np.full(class_count, scale), offsets(parameters) - scale * mean_scores)
    probabilities = special.softmax(scaling.logits(scores), axis=1)
    # The scale and the two weights are the first three parameters.
    freedom = 3 + _freedom(probabilities * (1 - probabilities), ridge)
    return _Fit(scaling, min(freedom, class_count))
