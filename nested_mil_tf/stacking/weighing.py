"""How much each expert counts, from their scores of held-out cases."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nested_mil_tf.stacking.objective import Objective, minimised

_FOLDS = 5
_PULL_TO_EQUAL = 0.5


class Weighed(NamedTuple):
    weights: np.ndarray
    """[experts]."""
    scores: np.ndarray
    """Each row's, by weights that were fitted without it."""
    loss: float


def weigh(
    experts: np.ndarray, used: Sequence[int], prior: np.ndarray, objective: Objective
) -> Weighed:
    """Of the scores [experts, rows, outputs], only those `used` get a weight."""
    evidence, rows = experts[used] - prior, np.arange(experts.shape[1])
    equal = np.full(len(used), 1 / len(used))

    def fitted(own: np.ndarray) -> np.ndarray:
        own_evidence, own_objective = evidence[:, own], objective.of_rows(own)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            value, by_score = own_objective(prior + np.tensordot(weights, own_evidence, 1))
            pull = _PULL_TO_EQUAL * (weights - equal)
            gradient = np.tensordot(own_evidence, by_score, 2) + pull
            return value + pull @ (weights - equal) / 2, gradient

        return minimised(loss, equal, least=0) if len(own) else equal

    scores = np.zeros(experts.shape[1:], np.float32)
    for fold in range(min(_FOLDS, len(rows))):
        scored = rows % _FOLDS == fold
        scores[scored] = prior + np.tensordot(fitted(rows[~scored]), evidence[:, scored], 1)
    weights = np.zeros(len(experts), np.float32)
    weights[used] = fitted(rows)
    return Weighed(weights, scores, objective.judged(scores) if len(rows) else 1.0)
