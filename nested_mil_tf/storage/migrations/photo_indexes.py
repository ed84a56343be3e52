"""The photo indexes of versions 2 and 3, which kept the fingerprints in two graphs of usearch."""

import json

import numpy as np


def current_index(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the arrays of an index.safetensors in today's form, from those on disk."""
    if "entries" not in arrays:
        return arrays
    entries = json.loads(arrays["entries"].tobytes())
    cases_and_names = json.dumps([entries["cases"], entries["names"]]).encode()
    ends = np.array(entries["ends"], np.int64)
    converted: dict[str, np.ndarray] = {
        "cases_and_names": np.frombuffer(cases_and_names, np.uint8),
        "hashes": np.zeros(len(entries["cases"]), np.uint64),  # Unknown.
        "ood_scores": np.array(entries["oddness"], np.float32),
        "ranges": np.column_stack([ends[:-1], np.diff(ends)]),
    }
    if entries["cases"]:
        for name, graph in (("content", arrays["prints"]), ("outline", arrays["outlines"])):
            vectors = _vectors_in(graph)
            codes = np.rint(vectors * (127 / np.abs(vectors).max(axis=1, keepdims=True)))
            converted[f"{name}/codes"] = codes.astype(np.int8)
            converted[f"{name}/scales"] = 1 / np.linalg.norm(codes, axis=1)
    return converted


def _vectors_in(graph: np.ndarray) -> np.ndarray:
    """Returns the vectors of a saved graph, in the order in which they were added.

    Its bytes start with their count and the size of one, and then the vectors follow in float16.
    """
    count, size = graph[:8].view("<u4").tolist()
    return graph[8 : 8 + count * size].view("<f2").reshape(count, -1).astype(np.float32)
