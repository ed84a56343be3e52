"""Fitting temperatures and thresholds to the scores of held-out bags."""

import numpy as np

from nested_mil_tf.lazy_imports import optimize, special

_POSITIVES_FOR_OWN_THRESHOLD = 10
_THRESHOLDS = np.linspace(0.05, 0.95, 37)
PULL_TO_SHARED = 2.0


def _smoothed_loss(logits: np.ndarray, targets: np.ndarray) -> float:
    # As if one more bag were wrong: n right answers are no proof of certainty.
    doubt = 1 / (len(targets) + 2)
    smoothed = targets * (1 - doubt) + doubt / targets.shape[1]
    shifted = logits - logits.max(axis=1, keepdims=True)
    return float(np.mean(np.log(np.exp(shifted).sum(axis=1)) - (smoothed * shifted).sum(axis=1)))


def best_scale(scores: np.ndarray, targets: np.ndarray) -> float:
    """One over the temperature that fits single-label scores best."""
    wide = scores.astype(np.float64)
    found = optimize.minimize_scalar(
        lambda log_scale: _smoothed_loss(wide * np.exp(log_scale), targets),
        bounds=(-5, 5),
        options={"xatol": 1e-3},
    )
    return float(np.exp(found.x))


def calibrated_loss(scores: np.ndarray, targets: np.ndarray) -> float:
    return _smoothed_loss(scores.astype(np.float64) * best_scale(scores, targets), targets)


def platt(
    scores: np.ndarray,
    targets: np.ndarray,
    known: np.ndarray,
    base: np.ndarray | float = 0.0,
    offset_pull: float = PULL_TO_SHARED,
) -> tuple[np.ndarray, np.ndarray]:
    """A logistic fit for each label, pulled towards one that all share but for their `base`."""
    pulls = np.array([[PULL_TO_SHARED], [offset_pull]])
    doubt = 1 / (known.sum() + 2)
    smoothed = targets * (1 - 2 * doubt) + doubt

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        values = flat.reshape(2, -1)
        own = values[:, 1:]
        log_scales, offsets = values[:, :1] + own
        scaled = scores * np.exp(log_scales)
        logits = scaled + offsets + base
        loss = (known * (np.logaddexp(0, logits) - smoothed * logits)).sum()
        error = known * (special.expit(logits) - smoothed)
        by_label = np.stack([(error * scaled).sum(axis=0), error.sum(axis=0)])
        gradient = np.hstack([by_label.sum(axis=1, keepdims=True), by_label + 2 * pulls * own])
        return loss + (pulls * own**2).sum(), gradient.ravel()

    start = np.zeros(2 * (scores.shape[1] + 1))
    bounds = [(-4, 4)] * (len(start) // 2) + [(-20, 20)] * (len(start) // 2)
    values = optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds).x.reshape(2, -1)
    log_scales, offsets = values[:, :1] + values[:, 1:]
    return np.exp(log_scales), offsets + base


def best_thresholds(
    probabilities: np.ndarray, targets: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Each label's best for F1; a label with few positives takes the best for all together."""
    hits, sizes = [], []
    for threshold in _THRESHOLDS:
        given = (probabilities >= threshold) * known
        hits.append((given * targets).sum(axis=0))
        sizes.append((given + targets).sum(axis=0))
    # Of equally good thresholds, the one nearest a half.
    tie_break = 1e-6 * np.abs(_THRESHOLDS - 0.5)
    own = (np.divide(hits, np.maximum(sizes, 1)) - tie_break[:, None]).argmax(axis=0)
    shared = (np.sum(hits, 1) / np.maximum(np.sum(sizes, 1), 1) - tie_break).argmax()
    return _THRESHOLDS[np.where(targets.sum(axis=0) >= _POSITIVES_FOR_OWN_THRESHOLD, own, shared)]
