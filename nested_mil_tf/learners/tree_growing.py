"""Growing one regression tree for each of several models at once, a level at a time.

The trees are extremely randomised (Geurts et al., 2006): a node takes the best of a few random
splits, which keeps their sum smooth. All of a level's nodes try the same splits, so one product of
matrices tries them all. scikit-learn's trees take longer to import than these take to grow.
"""

from typing import NamedTuple

import numpy as np

DEPTH = 5
_LEAST_ROWS_IN_LEAF = 10
_FEATURE_SHARE = 0.7
# With more rows than this, each tree chooses its splits on a sample of its own.
_MOST_ROWS_FOR_SPLITS = 2048
# The threshold of a node that is not split: all its rows go to its lower child.
_ABOVE_ALL = np.finfo(np.float32).max
_TINY = 1e-12


class GrownTrees(NamedTuple):
    """Holds a full tree for each model. Node n has the children 2n + 1 and 2n + 2."""

    features: np.ndarray
    """[models, inner nodes]: the feature that each tests."""
    thresholds: np.ndarray
    """[models, inner nodes]."""
    values: np.ndarray
    """[models, leaves, outputs]."""


def grow_trees(
    columns: np.ndarray, steps: np.ndarray, weights: np.ndarray, random: np.random.Generator
) -> tuple[GrownTrees, np.ndarray]:
    """Returns trees that predict `steps` [models, rows, outputs] from `columns` [width, rows].

    Their predictions for all the rows come with them. `weights` [models, rows] is zero where a
    model may not learn from a row.
    """
    models, row_count = weights.shape
    # [models, 2 + outputs, rows]: what a node adds up, which is its rows, weights and steps.
    parts = [weights[:, None] > 0, weights[:, None], weights[:, None] * steps.swapaxes(1, 2)]
    terms = np.concatenate(parts, axis=1, dtype=np.float32)
    sample = np.sort(random.permutation(row_count)[:_MOST_ROWS_FOR_SPLITS])
    sampled_terms = terms.take(sample, axis=2)
    sampled_columns = columns.take(sample, axis=1)
    lows, highs = sampled_columns.min(axis=1), sampled_columns.max(axis=1)

    nodes = np.zeros((models, row_count), np.intp)  # Each row's, counted within the level.
    features, thresholds = [], []
    for level in range(DEPTH):
        cuts = random.uniform(lows, highs).astype(np.float32)
        is_in_node = nodes.take(sample, axis=1)[:, None] == np.arange(2**level)[:, None]
        gains = _gains(sampled_terms, is_in_node, sampled_columns > cuts[:, None])
        gains *= random.random(gains.shape[1:]) < _FEATURE_SHARE
        best = gains.argmax(axis=2)
        is_split = gains.max(axis=2) > 0
        features.append(best)
        thresholds.append(np.where(is_split, cuts[best], _ABOVE_ALL))
        flat_nodes = nodes + 2**level * np.arange(models)[:, None]
        tested = columns.take(best.take(flat_nodes) * row_count + np.arange(row_count))
        nodes = 2 * nodes + (tested > thresholds[-1].take(flat_nodes))

    is_in_leaf = (nodes[:, None] == np.arange(2**DEPTH)[:, None]).astype(np.float32)
    totals = is_in_leaf @ terms.swapaxes(1, 2)
    values = totals[..., 2:] / np.maximum(totals[..., 1:2], _TINY)
    scores = (values.swapaxes(1, 2) @ is_in_leaf).swapaxes(1, 2)
    return GrownTrees(np.hstack(features), np.hstack(thresholds), values), scores


def _gains(terms: np.ndarray, is_in_node: np.ndarray, is_above: np.ndarray) -> np.ndarray:
    """Returns [models, nodes, splits]: how far each split lowers a node's squared error.

    It is zero where a side would have too few rows. `terms` is [models, 2 + outputs, rows],
    `is_in_node` [models, nodes, rows], and `is_above` [splits, rows].
    """
    by_node = terms.swapaxes(0, 1)[:, :, None] * is_in_node.astype(np.float32)
    sides = np.vstack([is_above, np.ones(is_above.shape[1], bool)]).astype(np.float32)
    sums = (by_node.reshape(-1, sides.shape[1]) @ sides.T).reshape(*by_node.shape[:3], -1)
    above, whole = sums[..., :-1], sums[..., -1:]
    below = whole - above

    def explained(side: np.ndarray) -> np.ndarray:
        return np.square(side[2:]).sum(axis=0) / np.maximum(side[1], _TINY)

    has_enough_rows = np.minimum(above[0], below[0]) >= _LEAST_ROWS_IN_LEAF
    return np.where(has_enough_rows, explained(above) + explained(below) - explained(whole), 0)
