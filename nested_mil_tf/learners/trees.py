"""Gradient-boosted trees for any task, as arrays that a graph can walk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.learners.base import Fit
from nested_mil_tf.learners.rows import Rows
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.learners.tree_growing import DEPTH, GrownTrees, grow_trees
from tf_records.splitting.folds import Fold

_LEARNING_RATE = 0.1
_TREES_A_ROUND = 15
_MOST_ROUNDS = 20


@dataclass(frozen=True)
class Trees:
    """Trees whose leaves' values are added up. Node 0 is a root, and a leaf is its own child."""

    features: np.ndarray
    """[trees, nodes]: the feature that each node tests."""
    thresholds: np.ndarray
    """[trees, nodes]."""
    children: np.ndarray
    """[trees, nodes, 2]: the node for a feature up to the threshold, and for one above it."""
    values: np.ndarray
    """[trees, nodes, outputs]."""
    bias: np.ndarray

    @classmethod
    def none(cls, outputs: int) -> Trees:
        """Returns a model of one leaf, whose scores are all zero."""
        return cls(
            features=np.zeros((1, 1), np.int32),
            thresholds=np.zeros((1, 1), np.float32),
            children=np.zeros((1, 1, 2), np.int32),
            values=np.zeros((1, 1, outputs), np.float32),
            bias=np.zeros(outputs, np.float32),
        )

    @cached_property
    def _depth(self) -> int:
        """Returns the most steps from a root to a leaf. A child comes after its parent."""
        depths = np.zeros(self.features.shape, int)
        trees = np.arange(len(depths))[:, None]
        for node in range(self.features.shape[1]):
            children = self.children[:, node]
            depths[trees, children] = depths[:, node, None] + (children != node)
        return int(depths.max())

    def __call__(self, features: Array) -> Array:
        """Returns the scores [rows, outputs] of features [rows, width]."""
        xp = namespace_of(features)
        row_count = xp.shape(features)[0]
        # With no features, the trees were fitted on one column of zeros.
        if features.shape[1] == 0:
            features = xp.zeros([row_count, 1], np.float32)
        tree_count, node_count = self.features.shape
        # Nodes are numbered on through all the trees, so that each step is a gather.
        roots = np.arange(tree_count, dtype=np.int32) * node_count
        children = (self.children + roots[:, None, None]).ravel()
        nodes = xp.tile(roots[None], [row_count, 1])
        for _ in range(self._depth):
            tested = xp.take_by_row(features, xp.take(self.features.ravel(), nodes, axis=0))
            is_above = tested > xp.take(self.thresholds.ravel(), nodes, axis=0)
            # In the flat array, node n has its lower child at 2n, and its upper one at 2n + 1.
            nodes = xp.take(children, 2 * nodes + xp.astype(is_above, np.int32), axis=0)
        leaves = xp.take(self.values.reshape(tree_count * node_count, -1), nodes, axis=0)
        return xp.sum(leaves, axis=1) + self.bias

    def scaled(self, factor: np.float32, offsets: np.ndarray) -> Trees:
        """Returns the model whose scores are this one's times `factor`, plus `offsets`."""
        return replace(self, values=self.values * factor, bias=self.bias * factor + offsets)


@dataclass(frozen=True)
class TreeLearner:
    """Fits boosted trees, and stops early by the out-of-fold loss."""

    seed: int = 0

    def fit(self, features: Rows, targets: Targets, folds: Sequence[Fold]) -> Fit[Trees]:
        """Grows the folds' trees and the served model's in step, and keeps the best number."""
        features = features[np.arange(len(features))]
        if features.shape[1] == 0:  # Text gives trees no feature, and a tree needs one.
            features = np.zeros((len(features), 1), np.float32)
        return boost(_Booster(features, targets, folds, self.seed), targets, _MOST_ROUNDS)


class Booster(Protocol):
    """Grows trees for each fold's model and for the served one, some at a time."""

    def add_round(self) -> None:
        """Adds a few trees to each model."""

    def out_of_fold(self) -> OutOfFoldScores:
        """Returns the held-out rows' scores by all the trees so far."""

    def served_model(self, rounds: int) -> Trees:
        """Returns the trees that learnt from all rows in the first so many rounds."""


def boost(booster: Booster, targets: Targets, most_rounds: int) -> Fit[Trees]:
    """Returns the fit at the best round. It gives up after two rounds without a gain."""
    booster.add_round()
    best_rounds, best = 1, booster.out_of_fold()
    if len(best.bags):
        held_out = targets.of_rows(best.bags)
        best_loss = held_out.validation_loss(best.scores)
        for rounds in range(2, most_rounds + 1):
            booster.add_round()
            out_of_fold = booster.out_of_fold()
            loss = held_out.validation_loss(out_of_fold.scores)
            if loss < best_loss:
                best_loss, best_rounds, best = loss, rounds, out_of_fold
            elif rounds > best_rounds + 1:
                break
    return Fit(booster.served_model(best_rounds), best)


class _Booster:
    """Adds trees to each model, each a short step down the loss that those before it left."""

    def __init__(
        self,
        features: np.ndarray,
        targets: Targets,
        folds: Sequence[Fold],
        seed: int,
    ) -> None:
        self._prior = prior = targets.prior()
        self._trees: list[GrownTrees] = []
        self._columns = np.ascontiguousarray(features.T, np.float32)
        self._folds = folds
        self._targets = targets.for_each_model(folds)
        self._random = np.random.default_rng(seed)
        self._step_size = _LEARNING_RATE / targets.curvature(np.tile(prior, (len(features), 1)))
        by_output = np.tile(prior[:, None].astype(np.float32), (len(folds) + 1, 1, len(features)))
        self._scores = by_output.swapaxes(1, 2)

    def add_round(self) -> None:
        weights = self._targets.weights
        unweighted = replace(self._targets, weights=np.ones_like(weights))
        for _ in range(_TREES_A_ROUND):
            # A rare class has almost no curvature, and would otherwise take huge steps.
            steps = np.clip(-self._step_size * unweighted.gradient(self._scores), -1, 1)
            trees, scores = grow_trees(self._columns, steps, weights, self._random)
            self._trees.append(trees)
            self._scores += scores

    def out_of_fold(self) -> OutOfFoldScores:
        return OutOfFoldScores.of_models(self._scores, self._folds)

    def served_model(self, rounds: int) -> Trees:
        return _served_model(self._trees[: rounds * _TREES_A_ROUND], self._prior)


def _served_model(trees: Sequence[GrownTrees], prior: np.ndarray) -> Trees:
    """Returns the trees of the last model, which learnt from all rows."""
    leaf_count = 2**DEPTH
    inner_nodes = np.arange(leaf_count - 1, dtype=np.int32)[:, None]
    leaves = np.arange(leaf_count - 1, 2 * leaf_count - 1, dtype=np.int32)[:, None]
    children = np.vstack([2 * inner_nodes + np.array([1, 2], np.int32), np.tile(leaves, 2)])
    features, thresholds, values = (np.stack(parts)[:, -1] for parts in zip(*trees, strict=True))
    return Trees(
        features=np.pad(features, [(0, 0), (0, leaf_count)]).astype(np.int32),
        thresholds=np.pad(thresholds, [(0, 0), (0, leaf_count)]),
        children=np.tile(children, (len(trees), 1, 1)),
        values=np.pad(values, [(0, 0), (leaf_count - 1, 0), (0, 0)]),
        bias=prior.astype(np.float32),
    )
