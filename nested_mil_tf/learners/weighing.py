"""How much each expert counts, from their scores of held-out cases."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nested_mil_tf.learners.objective import Objective, minimised
from tf_records.splitting.folds import Fold

_PULL_TO_EQUAL = 0.5


class Weighed(NamedTuple):
    weights: np.ndarray
    """[experts]."""
    offsets: np.ndarray
    """[outputs]."""
    scores: np.ndarray
    """Each row's, by weights that were fitted without it."""
    loss: float


def weigh(
    experts: np.ndarray,
    used: Sequence[int],
    prior: np.ndarray,
    objective: Objective,
    folds: Sequence[Fold],
) -> Weighed:
    """Of the scores [experts, rows, outputs], only those `used` get a weight.

    Offsets, where they help other rows, make up for an expert that did not learn the prior.
    """
    options = (_weighed(experts, used, prior, objective, folds, free) for free in (False, True))
    return min(options, key=lambda option: option.loss)


def _weighed(
    experts: np.ndarray,
    used: Sequence[int],
    prior: np.ndarray,
    objective: Objective,
    folds: Sequence[Fold],
    with_offsets: bool,
) -> Weighed:
    evidence, rows, count = experts[used] - prior, np.arange(experts.shape[1]), len(used)
    equal = np.append(np.full(count, 1 / count), np.zeros(len(prior)))
    least = np.append(np.zeros(count), np.full(len(prior), -np.inf))

    def added(values: np.ndarray, own_evidence: np.ndarray) -> np.ndarray:
        return prior + np.tensordot(values[:count], own_evidence, 1) + values[count:]

    def fitted(own: np.ndarray) -> np.ndarray:
        own_evidence, own_objective = evidence[:, own], objective.of_rows(own)

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            value, by_score = own_objective(added(values, own_evidence))
            pull = _PULL_TO_EQUAL * (values - equal)
            by_offset = by_score.sum(axis=0) * with_offsets
            gradient = np.append(np.tensordot(own_evidence, by_score, 2), by_offset) + pull
            return value + pull @ (values - equal) / 2, gradient

        return minimised(loss, equal, least) if len(own) else equal

    scores = added(equal, evidence).astype(np.float32)
    for others, own in folds:
        scores[own] = added(fitted(others), evidence[:, own])
    weights = np.zeros(len(experts), np.float32)
    weights[used], offsets = np.split(fitted(rows).astype(np.float32), [count])
    return Weighed(weights, offsets, scores, objective.judged(scores) if len(rows) else 1.0)
