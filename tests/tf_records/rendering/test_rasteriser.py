import numpy as np
import pytest

from tf_records.rendering import rasteriser
from tf_records.rendering.rasteriser import BACKGROUND, visible_faces


def nearest_by_brute_force(triangles, side):
    rows, columns = np.mgrid[:side, :side].reshape(2, -1)
    pixels = np.stack([columns, rows, np.ones_like(rows)])
    depths = []
    for corners in triangles:
        weights = np.linalg.solve(np.vstack([corners[:, :2].T, np.ones(3)]), pixels)
        depths.append(np.where((weights >= 0).all(axis=0), corners[:, 2] @ weights, np.inf))
    nearest = np.where(np.isinf(depths).all(axis=0), BACKGROUND, np.argmin(depths, axis=0))
    return nearest.reshape(side, side)


@pytest.mark.parametrize("pixels_at_once", [100, 2**22])
@pytest.mark.parametrize("seed", range(3))
def test_crossing_and_clipped_triangles_match_brute_force(seed, pixels_at_once, monkeypatch):
    monkeypatch.setattr(rasteriser, "_PIXELS_AT_ONCE", pixels_at_once)
    triangles = np.random.default_rng(seed).uniform([-8, -8, 0], [40, 40, 1], (12, 3, 3))
    expected = nearest_by_brute_force(triangles, 32)
    assert len(np.unique(expected)) > 6
    np.testing.assert_array_equal(visible_faces(triangles, 32), expected)


def test_a_shared_edge_through_pixel_centres_leaves_no_gap():
    corners = np.array([[1, 1, 0.5], [7, 1, 0.5], [7, 7, 0.5], [1, 7, 0.5]])
    covered = visible_faces(corners[[[0, 1, 2], [0, 2, 3]]], 8) != BACKGROUND
    np.testing.assert_array_equal(covered, np.pad(np.ones((6, 6), bool), 1))


def test_faces_seen_edge_on_draw_nothing():
    edge_on = np.array([[[1, 1, 0], [5, 5, 0], [5, 5, 1.0]]])
    assert (visible_faces(edge_on, 8) == BACKGROUND).all()
