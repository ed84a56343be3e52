"""Approximate nearest-neighbour search over fingerprints, for the few photos worth comparing."""

from typing import Any

import numpy as np
from usearch.index import Index

from nested_mil_tf.review.reuse.fingerprints import FINGERPRINT_WIDTH

_NEIGHBOURS = 16
_MOST_CANDIDATES = 3
# Comparing pixels is slow, so a neighbour is a candidate only if its distance is at most this share
# of the other neighbours' mean distance,
_STANDS_OUT = 0.6
# or at most this. When many cases have the same photo, all neighbours are near and none stands out.
_VERY_NEAR = 0.02


class Neighbours:
    """Fingerprints by key, in an HNSW graph. It uses one thread, which keeps it repeatable."""

    def __init__(self, stored: np.ndarray | None = None) -> None:
        """Starts empty, or from what `to_array` returned."""
        self._graph: Any = Index(
            ndim=FINGERPRINT_WIDTH, metric="cos", dtype="f16", expansion_search=96
        )
        if stored is not None:
            self._graph.load(stored.tobytes())

    def to_array(self) -> np.ndarray:
        """Returns the graph's serialised bytes, as an array that safetensors can store."""
        return np.frombuffer(self._graph.save(), np.uint8)

    def add(self, key: int, fingerprint: np.ndarray) -> None:
        self._graph.add(key, fingerprint, threads=1)

    def get(self, key: int) -> np.ndarray:
        return np.asarray(self._graph.get(key, np.float32))

    def candidates(self, queries: list[np.ndarray], excluded: set[int]) -> list[int]:
        """Returns the few keys that are clearly nearer than the rest to any of the `queries`."""
        if not len(self._graph):
            return []
        neighbours = []
        for query in queries:
            found = self._graph.search(query, _NEIGHBOURS + len(excluded), threads=1)
            for key, distance in found.to_list():
                if key not in excluded:
                    # Rounded, so that of equally near ones the earliest comes first.
                    neighbours.append((round(distance, 3), key))
        neighbours = sorted(neighbours)[:_NEIGHBOURS]

        limit = np.inf
        if len(neighbours) == _NEIGHBOURS:
            usual_distance = np.mean([distance for distance, _ in neighbours[_MOST_CANDIDATES:]])
            limit = max(_STANDS_OUT * float(usual_distance), _VERY_NEAR)
        return [key for distance, key in neighbours[:_MOST_CANDIDATES] if distance <= limit]
