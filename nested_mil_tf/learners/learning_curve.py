"""The learning curve: a simple model's figure at several numbers of labelled cases.

It tells the user what more labels would bring.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import RidgeCV

from nested_mil_tf.learners.targets import Targets
from tf_records.splitting.folds import Fold

# The points of the curve learn from an eighth, a quarter, a half and all of each fold's cases.
_DIVISORS = (8, 4, 2, 1)
_FEWEST_CASES = 8
_PENALTIES_A_FEATURE = np.logspace(-1, 1.5, 4) / 10
_LEAST_DEVIATION = 1e-6


class CurvePoint(NamedTuple):
    """One point of a learning curve."""

    labelled_cases: int
    figure: float
    """The task's headline figure, out of fold."""


def learning_curve(
    features: np.ndarray, targets: Targets, folds: Sequence[Fold], random: np.random.Generator
) -> list[CurvePoint]:
    """Returns the figures of ridge regression on features [cases, width], by count of labels.

    Each point has twice the cases of the last. There are none if too few cases are held out.
    """
    # Forward in time, the early folds have too few cases to stand for the whole.
    largest = max((len(train) for train, _ in folds), default=0)
    folds = [(train, held_out) for train, held_out in folds if len(train) > largest / 2]
    folds = [(random.permutation(train), held_out) for train, held_out in folds]
    folds = [(train, held_out) for train, held_out in folds if len(held_out)]
    if sum(len(held_out) for _, held_out in folds) < _FEWEST_CASES:
        return []
    deviation = features.std(axis=0, ddof=1) + _LEAST_DEVIATION
    features = (features - features.mean(axis=0)) / deviation
    curve = []
    for divisor in _DIVISORS:
        smaller_folds = [(train[: len(train) // divisor], held_out) for train, held_out in folds]
        sizes = [len(train) for train, _ in smaller_folds]
        if min(sizes) >= _FEWEST_CASES:
            figure = _ridge_figure(features, targets, smaller_folds)
            curve.append(CurvePoint(round(np.mean(sizes)), figure))
    return curve


def _ridge_figure(features: np.ndarray, targets: Targets, folds: Sequence[Fold]) -> float:
    """Returns the task's headline figure for ridge regression's out-of-fold scores."""
    ridge = RidgeCV(_PENALTIES_A_FEATURE * features.shape[1])
    fold_scores = []
    for train, held_out in folds:
        ridge.fit(features[train], targets.truth.targets[train])
        fold_scores.append(ridge.predict(features[held_out]).reshape(len(held_out), -1))
    scores = np.concatenate(fold_scores).astype(np.float32)
    truth = targets.truth.of_bags(np.concatenate([held_out for _, held_out in folds]))
    return targets.task.figures(scores, truth, {})[targets.task.headline]
