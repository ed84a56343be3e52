"""The learning curve: a simple model's figure at several numbers of labelled cases.

It tells the user what more labels would bring.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nested_mil_tf.learners.targets import Targets
from tf_records.splitting.folds import Fold

# The points of the curve learn from an eighth, a quarter, a half and all of each fold's cases.
_DIVISORS = (8, 4, 2, 1)
_FEWEST_CASES = 8
_PENALTIES_A_FEATURE = np.logspace(-1, 1.5, 4) / 10
# The best penalty hardly depends on the number of cases, so it is chosen once, on few of them.
_CASES_TO_CHOOSE_THE_PENALTY_ON = 160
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
    products = (features @ features.T).astype(np.float64)
    answers = targets.truth.targets
    truth = targets.truth.of_bags(np.concatenate([held_out for _, held_out in folds]))

    def scores(sizes: Sequence[int], penalty: float) -> np.ndarray:
        """Returns the held-out scores, where each fold learns from so many of its cases."""
        by_fold = [
            ridge_scores(products, answers, (train[:size], held_out), penalty)
            for size, (train, held_out) in zip(sizes, folds, strict=True)
        ]
        return np.concatenate(by_fold).astype(np.float32)

    few_cases = [_CASES_TO_CHOOSE_THE_PENALTY_ON] * len(folds)
    penalty = min(
        _PENALTIES_A_FEATURE * features.shape[1],
        key=lambda penalty: np.square(scores(few_cases, penalty) - truth.targets).sum(),
    )
    curve = []
    for divisor in _DIVISORS:
        sizes = [len(train) // divisor for train, _ in folds]
        if min(sizes) >= _FEWEST_CASES:
            figures = targets.task.figures(scores(sizes, penalty), truth, {})
            curve.append(CurvePoint(round(np.mean(sizes)), figures[targets.task.headline]))
    return curve


def ridge_scores(
    products: np.ndarray, answers: np.ndarray, fold: Fold, penalty: float
) -> np.ndarray:
    """Returns ridge regression's scores [held-out cases, outputs], with an intercept.

    `products` [cases, cases] are those of the cases' features, and `answers` is [cases, outputs].
    """
    train, held_out = fold
    system = products[np.ix_(train, train)] + penalty * np.eye(len(train))
    solved = np.linalg.solve(system, np.column_stack([answers[train], np.ones(len(train))]))
    for_answers, for_ones = solved[:, :-1], solved[:, -1:]
    intercept = for_answers.sum(axis=0) / for_ones.sum()
    return products[np.ix_(held_out, train)] @ (for_answers - for_ones * intercept) + intercept
