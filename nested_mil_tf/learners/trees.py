"""Boosted trees for any task, as arrays that a graph can walk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import tensorflow as tf
from sklearn.tree import ExtraTreeRegressor

from nested_mil_tf.learners.base import Fit
from nested_mil_tf.learners.objective import Objective
from tf_records.splitting.folds import Fold, held_out_rows

_DEPTH = 5
_NODES = 2 ** (_DEPTH + 1) - 1
_LEAST_ROWS_IN_LEAF = 10
_RATE = 0.1
_ROUND_TREES, _MOST_ROUNDS = 15, 20


@dataclass(frozen=True)
class Trees:
    """Arrays are [trees, nodes, ...]. A leaf's children are itself."""

    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    """[trees, nodes, 2]: for a feature up to the threshold, and for one above it."""
    values: np.ndarray
    """[trees, nodes, outputs]."""
    bias: np.ndarray

    @classmethod
    def none(cls, outputs: int) -> "Trees":
        """One leaf, which scores nothing."""
        leaf, zeros = np.zeros((1, 1), np.int32), np.zeros(outputs, np.float32)
        return cls(
            leaf, leaf.astype(np.float32), np.stack([leaf, leaf], -1), zeros[None, None], zeros
        )

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        features = _at_least_one(features)
        count, nodes, depth = *self.features.shape, self.features.shape[1].bit_length() - 1
        roots = np.arange(count, dtype=np.int32) * nodes
        children = (self.children + roots[:, None, None]).ravel()
        at = tf.tile(roots[None], [tf.shape(features)[0], 1])
        for _ in range(depth):
            tested = tf.gather(features, tf.gather(self.features.ravel(), at), batch_dims=1)
            above = tested > tf.gather(self.thresholds.ravel(), at)
            at = tf.gather(children, 2 * at + tf.cast(above, tf.int32))
        leaves = tf.gather(self.values.reshape(count * nodes, -1), at)
        return tf.reduce_sum(leaves, axis=1) + self.bias

    def scaled(self, factor: np.float32, offsets: np.ndarray) -> "Trees":
        return replace(self, values=self.values * factor, bias=self.bias * factor + offsets)


def fit_trees(
    features: np.ndarray, objective: Objective, folds: Sequence[Fold], seed: int = 0
) -> Fit[Trees]:
    """Trees are added while the held-out rows gain."""
    features, prior = _at_least_one(features).numpy(), objective.prior()
    scores = np.tile(prior, (len(features), 1))
    held_out = held_out_rows(folds)
    growing = [_boosted(features[own], objective.of_rows(own), prior, seed) for own, _ in folds]
    best_loss, best_rounds, best_scores = np.inf, 1, scores.copy()
    for rounds in range(1, _MOST_ROUNDS + 1) if folds else ():
        for trees, (_, scored) in zip(growing, folds, strict=True):
            for tree in islice(trees, _ROUND_TREES):
                scores[scored] += _steps(tree, features[scored])
        loss = objective.of_rows(held_out).judged(scores[held_out])
        if loss < best_loss:
            best_loss, best_rounds, best_scores = loss, rounds, scores.copy()
        elif rounds > best_rounds + 1:
            break
    final = islice(_boosted(features, objective, prior, seed), best_rounds * _ROUND_TREES)
    tested, thresholds, children, values = map(np.stack, zip(*map(_as_arrays, final), strict=True))
    model = Trees(tested, thresholds, children, values, prior.astype(np.float32))
    return Fit(model, best_scores.astype(np.float32))


def _at_least_one(features: tf.Tensor) -> tf.Tensor:
    """Text gives trees no feature, and a tree needs one."""
    return tf.pad(features, [[0, 0], [0, int(features.shape[1] == 0)]])


def _boosted(
    features: np.ndarray, objective: Objective, prior: np.ndarray, seed: int
) -> Iterator[ExtraTreeRegressor]:
    """Each tree takes a short step down the loss. Random thresholds keep the sum smooth."""
    random = np.random.RandomState(seed)
    scores = np.tile(prior, (len(features), 1))
    step = _RATE / objective.curvature(scores)
    while True:
        downhill = -step * objective(scores)[1] / objective.weights[:, None]
        tree = ExtraTreeRegressor(
            max_depth=_DEPTH,
            min_samples_leaf=_LEAST_ROWS_IN_LEAF,
            max_features=0.7,
            random_state=random,
        )
        # A rare class has almost no curvature, and would otherwise take huge steps.
        tree.fit(features, downhill.clip(-1, 1), sample_weight=objective.weights)
        scores += _steps(tree, features)
        yield tree


def _steps(tree: ExtraTreeRegressor, features: np.ndarray) -> np.ndarray:
    return tree.predict(features).reshape(len(features), -1)


def _as_arrays(tree: ExtraTreeRegressor) -> list[np.ndarray]:
    nodes = tree.tree_
    is_leaf = nodes.children_left < 0
    children = np.column_stack([nodes.children_left, nodes.children_right])
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    arrays = [
        np.where(is_leaf, 0, nodes.feature).astype(np.int32),
        nodes.threshold.astype(np.float32),
        children.astype(np.int32),
        nodes.value[..., 0].astype(np.float32),
    ]
    return [np.pad(a, [(0, _NODES - len(a)), *[(0, 0)] * (a.ndim - 1)]) for a in arrays]
