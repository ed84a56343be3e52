"""Features that are made a block of rows at a time, where all at once would not fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

MOST_FLOATS = 2**27
"""The most features, half a gigabyte of them, that are held as one array."""
_FLOATS_A_BLOCK = 2**21


@dataclass(frozen=True)
class LazyRows:
    """Stands in for an array [rows, width], and computes the rows that are asked for."""

    shape: tuple[int, int]
    compute: Callable[[np.ndarray], np.ndarray]
    """Takes row numbers, and returns those rows as float32."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.compute(rows)


Rows: TypeAlias = np.ndarray | LazyRows


def computed_rows(count: int, compute: Callable[[np.ndarray], np.ndarray]) -> Rows:
    """Returns the `count` rows that `compute` gives if they are few enough, or their stand-in."""
    lazy = LazyRows((count, compute(np.arange(min(count, 1))).shape[1]), compute)
    if count * lazy.shape[1] > MOST_FLOATS:
        return lazy
    return map_blocks(lambda block: block, lazy)


def some_rows(features: Rows, rows: np.ndarray) -> Rows:
    """Returns these rows, and computes none that were not computed yet."""
    if isinstance(features, np.ndarray):
        return features[rows]
    return LazyRows((len(rows), features.shape[1]), lambda wanted: features[rows[wanted]])


def sample_rows(features: Rows, most: int) -> np.ndarray:
    """Returns all the rows, or `most` of them at random, in their order."""
    shuffled = np.random.default_rng(0).permutation(len(features))
    return features[np.sort(shuffled[:most])]


def blocks_of(features: Rows) -> Iterator[np.ndarray]:
    """Yields all the rows in order, in blocks that a processor's cache can hold."""
    size = _FLOATS_A_BLOCK // max(features.shape[1], 1) + 1
    for start in range(0, max(len(features), 1), size):
        yield features[np.arange(start, min(start + size, len(features)))]


def map_blocks(function: Callable[[np.ndarray], np.ndarray], features: Rows) -> np.ndarray:
    """Returns the result for all rows of a function that treats each by itself, as a model does."""
    return np.concatenate([function(block) for block in blocks_of(features)])
