"""Boosted trees whose splits LightGBM searches for, as the same arrays that `trees.py` gives.

They find sharp thresholds and interactions that random splits blur, most of all among thousands of
cases. Only fitting needs LightGBM, whose import takes longer than all of a small run's other fits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.learners.base import Fit
from nested_mil_tf.learners.rows import Rows
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.learners.trees import Trees, boost
from tf_records.splitting.folds import Fold

MOST_OUTPUTS = 10
"""The most classes or labels for which `auto` tries LightGBM. Each takes trees of its own."""

_LEAVES = 16
_TREES_A_ROUND = 20
_MOST_ROUNDS = 30
_LEARNING_RATE = 0.06
_SETTINGS = {
    "objective": "none",  # The task gives the gradients.
    "learning_rate": 1.0,
    "num_leaves": _LEAVES,
    "max_depth": 7,
    "min_data_in_leaf": 20,  # A case has two rows.
    "feature_fraction": 0.6,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "use_missing": False,
    "feature_pre_filter": False,
    "force_col_wise": True,
    "num_threads": 1,  # OpenMP's threads can hang a forked process.
    "verbose": -1,
}


@dataclass(frozen=True)
class GreedyTreeLearner:
    """Fits LightGBM to any task's loss, and stops early by the out-of-fold loss."""

    seed: int = 0

    def fit(self, features: Rows, targets: Targets, folds: Sequence[Fold]) -> Fit[Trees]:
        """Grows the folds' trees and the served model's in step."""
        booster = _Booster(features[np.arange(len(features))], targets, folds, self.seed)
        return boost(booster, targets, _MOST_ROUNDS)


class _Booster:
    """Holds a LightGBM model for each fold, and last the one that learns from all rows."""

    def __init__(
        self, features: np.ndarray, targets: Targets, folds: Sequence[Fold], seed: int
    ) -> None:
        import lightgbm

        self._features = features
        self._folds = folds
        self._prior = targets.prior().astype(np.float32)
        self._step_size = _LEARNING_RATE / targets.curvature(
            np.tile(self._prior, (len(features), 1))
        )
        settings = _SETTINGS | {"num_class": len(self._prior), "seed": seed}
        rows_by_model = [*(train for train, _ in folds), np.arange(len(features))]
        self._targets = [targets.of_rows(rows) for rows in rows_by_model]
        self._models = []
        self._can_split = []
        for rows in rows_by_model:
            dataset = lightgbm.Dataset(features[rows], np.zeros(len(rows)), params=settings)
            self._models.append(lightgbm.Booster(settings, dataset))
            self._can_split.append(any(map(dataset.feature_num_bin, range(features.shape[1]))))
        self._held_out_scores = [np.tile(self._prior, (len(rows), 1)) for _, rows in folds]
        self._served_trees_by_round: list[int] = []

    def add_round(self) -> None:
        # LightGBM fails if no feature varies. Such a model stays at the prior.
        for number in np.flatnonzero(self._can_split).tolist():
            self._add_round_to(number)
        self._served_trees_by_round.append(self._models[-1].current_iteration())

    def _add_round_to(self, number: int) -> None:
        """Adds trees to one model, and their scores to those of the rows that it holds out."""
        model, targets = self._models[number], self._targets[number]
        unweighted = replace(targets, weights=np.ones_like(targets.weights))
        weights = np.tile(targets.weights[:, None], len(self._prior))

        def gradients_and_weights(scores: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
            gradients = unweighted.gradient(self._prior + scores.reshape(weights.shape))
            # A rare class has almost no curvature, and would otherwise take huge steps.
            steps = np.clip(self._step_size * gradients, -1, 1)
            return (weights * steps).reshape(scores.shape), weights.reshape(scores.shape)

        start = model.current_iteration()
        for _ in range(_TREES_A_ROUND):
            model.update(fobj=gradients_and_weights)
        if number < len(self._folds) and model.current_iteration() > start:
            held_out = self._features[self._folds[number][1]]
            if len(held_out):
                added = model.predict(held_out, start, raw_score=True, num_threads=1)
                self._held_out_scores[number] += np.reshape(added, (len(held_out), -1))

    def out_of_fold(self) -> OutOfFoldScores:
        by_fold = [
            OutOfFoldScores(rows, scores)
            for (_, rows), scores in zip(self._folds, self._held_out_scores, strict=True)
        ]
        return OutOfFoldScores.from_folds(by_fold, len(self._prior))

    def served_model(self, rounds: int) -> Trees:
        """Returns the last model's trees of so many rounds, which take the outputs in turn."""
        dumped = self._models[-1].dump_model(self._served_trees_by_round[rounds - 1])["tree_info"]
        outputs = len(self._prior)
        shape = max(len(dumped), 1), 2 * _LEAVES - 1
        trees = Trees(
            features=np.zeros(shape, np.int32),
            thresholds=np.zeros(shape, np.float32),
            children=np.tile(np.arange(shape[1], dtype=np.int32)[:, None], (shape[0], 1, 2)),
            values=np.zeros((*shape, outputs), np.float32),
            bias=self._prior,
        )
        for number, tree in enumerate(dumped):
            _copy_tree(tree["tree_structure"], trees, number, output=number % outputs)
        return trees


def _copy_tree(root: Mapping[str, Any], trees: Trees, number: int, output: int) -> None:
    """Fills in the arrays of one tree, whose nodes are numbered breadth first."""
    nodes = [root]
    for position, node in enumerate(nodes):
        if "leaf_value" in node:
            trees.values[number, position, output] = node["leaf_value"]
        else:
            trees.features[number, position] = node["split_feature"]
            trees.thresholds[number, position] = node["threshold"]
            trees.children[number, position] = len(nodes), len(nodes) + 1
            nodes += [node["left_child"], node["right_child"]]
