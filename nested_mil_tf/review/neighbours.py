"""The few earlier photos that are worth comparing with a new one."""

from typing import Any

import numpy as np
from usearch.index import Index

PRINT_WIDTH = 128
_NEIGHBOURS, _CANDIDATES = 16, 3
# Comparing pixels is dear, so a candidate must be this much nearer than the further neighbours,
_STANDS_OUT = 0.6
# or else be very near, as when many cases have the same photo.
_VERY_NEAR = 0.02


class Neighbours:
    """Prints by key, in a graph for approximate search. One thread keeps it repeatable."""

    def __init__(self, stored: np.ndarray | None = None) -> None:
        self._graph: Any = Index(ndim=PRINT_WIDTH, metric="cos", dtype="f16", expansion_search=96)
        if stored is not None:
            self._graph.load(stored.tobytes())

    def stored(self) -> np.ndarray:
        return np.frombuffer(self._graph.save(), np.uint8)

    def add(self, key: int, own_print: np.ndarray) -> None:
        self._graph.add(key, own_print, threads=1)

    def get(self, key: int) -> np.ndarray:
        return np.asarray(self._graph.get(key, np.float32))

    def standing_out(self, prints: list[np.ndarray], own_keys: set[int]) -> list[int]:
        """The keys nearest to any of one photo's `prints`, passing over its own case's."""
        if not len(self._graph):
            return []
        found = [self._graph.search(own, _NEIGHBOURS + len(own_keys), threads=1) for own in prints]
        # Rounded, so that of equally near ones the earliest comes first.
        others = sorted(
            (round(distance, 3), key)
            for nearest in found
            for key, distance in nearest.to_list()
            if key not in own_keys
        )[:_NEIGHBOURS]
        limit = np.inf
        if len(others) == _NEIGHBOURS:
            further = np.mean([distance for distance, _ in others[_CANDIDATES:]])
            limit = max(_STANDS_OUT * float(further), _VERY_NEAR)
        return [key for distance, key in others[:_CANDIDATES] if distance <= limit]
