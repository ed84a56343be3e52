import numpy as np
import pytest

from nested_mil_tf.review.reuse import neighbours
from nested_mil_tf.review.reuse.fingerprints import FINGERPRINT_WIDTH
from nested_mil_tf.review.reuse.neighbours import Neighbours, Queries


def by_brute_force(fingerprints, variants, excluded, end):
    distances = 1 - (variants @ fingerprints.T).max(axis=0)
    allowed = np.setdiff1d(np.arange(end), excluded)
    nearest = allowed[np.argsort(distances[allowed])][:16]
    limit = 0.6 * distances[nearest[3:]].mean() if len(nearest) == 16 else np.inf
    return {key for key in nearest[:3] if distances[key] <= limit}


@pytest.mark.parametrize("in_cells", [False, True])
def test_candidates_are_those_that_brute_force_finds(in_cells, monkeypatch):
    if in_cells:
        monkeypatch.setattr(neighbours, "_MOST_WITHOUT_A_CELL", 100)
        monkeypatch.setattr(neighbours, "_MOST_WAITING_FOR_A_CELL", 100)
        monkeypatch.setattr(neighbours, "_CELL_SIZE", 40)
    random = np.random.default_rng(0)
    fingerprints = random.normal(size=(1000, FINGERPRINT_WIDTH))
    index = Neighbours()
    for batch in np.split(fingerprints, [300, 450, 800]):
        index = Neighbours(index.to_arrays())
        index.add(batch[:-30])
        index.prepare()
        index.add(batch[-30:])

    originals = random.integers(1000, size=200)
    variants = random.normal(size=(200, 2, FINGERPRINT_WIDTH))
    variants[:, 1] = 0.4 * variants[:, 1] + fingerprints[originals]
    excluded = [[key, 5][: number % 3] for number, key in enumerate(originals)]
    ends = [0, 2, *random.integers(500, 1001, size=198)]
    queries = Queries.of(variants, excluded, ends)
    fingerprints /= np.linalg.norm(fingerprints, axis=1, keepdims=True)
    each_query = zip(queries.fingerprints, excluded, ends, strict=True)
    expected = [by_brute_force(fingerprints, *query) for query in each_query]
    assert sum(map(bool, expected)) > 40
    assert [found.keys for found in index.candidates(queries)] == expected
    assert bool(len(index.to_arrays()["centres"])) == in_cells


def test_only_a_neighbour_that_is_far_nearer_than_the_rest_is_the_likeliest():
    axes = np.eye(FINGERPRINT_WIDTH)
    index = Neighbours()
    index.add(axes[:20])
    cosines = np.array([0.9, 0.43, 0.2])[:, None]
    photos = cosines * axes[7] + np.sqrt(1 - cosines**2) * axes[-1]
    found = index.candidates(Queries.of(photos[:, None], [[]] * 3, [20] * 3))
    assert found == [({7}, 7), ({7}, None), (set(), None)]
