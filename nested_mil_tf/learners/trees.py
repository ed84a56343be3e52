"""Gradient-boosted trees for any task, as arrays that a graph can walk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.learners.base import Fit
from nested_mil_tf.learners.targets import Targets
from tf_records.splitting.folds import Fold, held_out_rows

_DEPTH = 5
_NODES = 2 ** (_DEPTH + 1) - 1
_LEAST_ROWS_IN_LEAF = 10
_FEATURE_SHARE = 0.7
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

    def __call__(self, features: Array) -> Array:
        """Returns the scores [rows, outputs] of features [rows, width]."""
        xp = namespace_of(features)
        row_count = xp.shape(features)[0]
        # With no features, the trees were fitted on one column of zeros.
        if features.shape[1] == 0:
            features = xp.zeros([row_count, 1], np.float32)
        tree_count, node_count = self.features.shape
        depth = node_count.bit_length() - 1  # A full tree has 2 ** (depth + 1) - 1 nodes.
        # Nodes are numbered on through all the trees, so that each step is a gather.
        roots = np.arange(tree_count, dtype=np.int32) * node_count
        children = (self.children + roots[:, None, None]).ravel()
        nodes = xp.tile(roots[None], [row_count, 1])
        for _ in range(depth):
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

    def fit(self, features: np.ndarray, targets: Targets, folds: Sequence[Fold]) -> Fit[Trees]:
        """Finds the best number of trees on the folds, and grows as many on all rows."""
        if features.shape[1] == 0:  # Text gives trees no feature, and a tree needs one.
            features = np.zeros((len(features), 1), np.float32)
        prior = targets.prior()
        rounds, out_of_fold = _choose_rounds(features, targets, folds, prior, self.seed)
        trees = islice(_boost(features, targets, prior, self.seed), rounds * _TREES_A_ROUND)
        return Fit(_as_arrays(list(trees), prior), out_of_fold)


def _choose_rounds(
    features: np.ndarray, targets: Targets, folds: Sequence[Fold], prior: np.ndarray, seed: int
) -> tuple[int, OutOfFoldScores]:
    """Returns the number of rounds with the least out-of-fold loss, and the scores after them.

    A round adds `_TREES_A_ROUND` trees to each fold. It gives up after two rounds without a gain.
    """
    held_out = held_out_rows(folds)
    scores = np.tile(prior, (len(features), 1))
    best_loss = np.inf
    best_rounds = 1
    best = OutOfFoldScores(held_out, scores[held_out].astype(np.float32))
    if not folds:
        return best_rounds, best
    boosters = [_boost(features[train], targets.of_rows(train), prior, seed) for train, _ in folds]
    for rounds in range(1, _MOST_ROUNDS + 1):
        for booster, (_, rows) in zip(boosters, folds, strict=True):
            for tree in islice(booster, _TREES_A_ROUND):
                scores[rows] += _predict(tree, features[rows])
        loss = targets.of_rows(held_out).validation_loss(scores[held_out])
        if loss < best_loss:
            best_loss, best_rounds = loss, rounds
            best = OutOfFoldScores(held_out, scores[held_out].astype(np.float32))
        elif rounds > best_rounds + 1:
            break
    return best_rounds, best


def _boost(
    features: np.ndarray, targets: Targets, prior: np.ndarray, seed: int
) -> Iterator[ExtraTreeRegressor]:
    """Yields trees without end, each a short step down the loss that those before it left.

    Their thresholds are drawn at random, which keeps the sum smooth.
    """
    random = np.random.RandomState(seed)
    scores = np.tile(prior, (len(features), 1))
    step_size = _LEARNING_RATE / targets.curvature(scores)
    while True:
        steps = -step_size * targets.gradient(scores) / targets.weights[:, None]
        tree = ExtraTreeRegressor(
            max_depth=_DEPTH,
            min_samples_leaf=_LEAST_ROWS_IN_LEAF,
            max_features=_FEATURE_SHARE,
            random_state=random,
        )
        # A rare class has almost no curvature, and would otherwise take huge steps.
        tree.fit(features, steps.clip(-1, 1), sample_weight=targets.weights)
        scores += _predict(tree, features)
        yield tree


def _predict(tree: ExtraTreeRegressor, features: np.ndarray) -> np.ndarray:
    """Returns [rows, outputs], even for one output."""
    return tree.predict(features).reshape(len(features), -1)


def _as_arrays(trees: Sequence[ExtraTreeRegressor], prior: np.ndarray) -> Trees:
    """Returns scikit-learn's trees as arrays, each padded with zeros to the same count of nodes."""
    model = Trees(
        features=np.zeros((len(trees), _NODES), np.int32),
        thresholds=np.zeros((len(trees), _NODES), np.float32),
        children=np.zeros((len(trees), _NODES, 2), np.int32),
        values=np.zeros((len(trees), _NODES, len(prior)), np.float32),
        bias=prior.astype(np.float32),
    )
    for number, tree in enumerate(trees):
        nodes = tree.tree_
        is_leaf = nodes.children_left < 0
        children = np.column_stack([nodes.children_left, nodes.children_right])
        children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
        model.features[number, : nodes.node_count] = np.where(is_leaf, 0, nodes.feature)
        model.thresholds[number, : nodes.node_count] = nodes.threshold
        model.children[number, : nodes.node_count] = children
        model.values[number, : nodes.node_count] = nodes.value[..., 0]
    return model
