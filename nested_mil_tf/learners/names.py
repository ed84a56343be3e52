"""A linear model that starts from what the classes' names say, as far as the folds reward it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from nested_mil_tf.learners.base import Fit
from nested_mil_tf.learners.linear import Linear, fit_linear
from nested_mil_tf.learners.objective import Objective
from nested_mil_tf.storage import FEWEST_CASES
from tf_records.splitting.folds import Fold

# Of the names' scores, in logits. The first is used until labels speak against it.
_SPREADS = (2.0, 0.0, 1.0)
_NATS_OF_TRUST = 2.0
_ROUNDS, _PULL = 10, 2
_OUT_OF_PLAY = -30.0


def names_model(directions: np.ndarray, pool: np.ndarray) -> Linear:
    """From `directions` [features, classes], with scores of mean 0 and spread 1 over the `pool`.

    Without that mean, one name tends to win every case. Each direction is then drawn towards the
    cases that it wins, which finds classes that stand apart in the pool. No label is used.
    """
    centred = pool - pool.mean(axis=0)

    def standardised(kernel: np.ndarray) -> np.ndarray:
        kernel = kernel - kernel.mean(axis=1, keepdims=True)
        spread = np.sqrt((centred @ kernel).var(axis=0).mean())
        return (kernel / (spread if spread > 1e-6 else 1)).astype(np.float32)

    named = kernel = standardised(directions)
    # A smaller pool would leave its cases' own features in the model.
    for _ in range(_ROUNDS * (len(pool) >= 2 * FEWEST_CASES * kernel.shape[1])):
        shares = special.softmax(_SPREADS[0] * centred @ kernel, axis=1)
        kernel = standardised(named + _PULL * standardised(centred.T @ shares / shares.sum(axis=0)))
    return Linear(kernel, -pool.mean(axis=0) @ kernel)


def fit_with_names(
    names: Linear,
    keeps_unseen: bool,
    features: np.ndarray,
    objective: Objective,
    folds: Sequence[Fold],
) -> Fit[Linear]:
    """If it `keeps_unseen`, a class without an example is scored by its name alone."""
    classes = names.kernel.shape[1]
    is_unseen = np.asarray(objective.truth.targets.sum(axis=0) == 0) & keeps_unseen
    # Of several labels, most are absent.
    base = np.full(classes, -np.log(classes), np.float32)

    def fitted(spread: float) -> Fit[Linear]:
        weights = np.where(is_unseen, _SPREADS[0], spread).astype(np.float32)
        start = Linear(names.kernel * weights, names.bias * weights + base)
        offsets = features @ start.kernel + start.bias
        if not len(features):
            return Fit(start, offsets)
        fit = fit_linear(features, _on_top_of(offsets, objective, is_unseen), folds)
        whole, *by_fold = (
            Linear(own.kernel + start.kernel, own.bias + start.bias)
            for own in (fit.model, *fit.by_fold)
        )
        return Fit(whole, fit.scores + offsets, by_fold)

    if not folds:
        return fitted(_SPREADS[0])
    fits, rows = list(map(fitted, _SPREADS)), np.concatenate([own for _, own in folds])
    held_out = replace(objective.of_rows(rows), weights=np.ones(len(rows)))
    losses = np.array([held_out(own.scores[rows])[0] for own in fits])
    losses[0] -= _NATS_OF_TRUST
    return fits[losses.argmin()]


def _on_top_of(offsets: np.ndarray, objective: Objective, is_unseen: np.ndarray) -> Objective:
    """Unseen classes are out of play, so nothing is learnt against them; but not where the loss
    gives them a share, as it does an ordered class's neighbours."""
    hidden = np.where(is_unseen, _OUT_OF_PLAY, offsets)
    has_no_share = np.abs(objective(hidden)[1]).sum(axis=0) < 1e-3
    return replace(objective, offsets=np.where(has_no_share, hidden, offsets))
