import numpy as np
import pytest

from nested_mil_tf.encoders.windows import windows


@pytest.mark.parametrize("grid", [1, 2, 3, 7, 14, 24])
@pytest.mark.parametrize("shapes", ["squares", "rectangles", "whole"])
def test_windows_of_every_shape_cover_the_photo(shapes, grid):
    corners = np.array(windows(shapes, grid))
    assert corners[-1].tolist() == [0, 0, grid, grid]
    assert corners.min() == 0
    assert corners.max() == grid
    sizes = corners[:, 2:] - corners[:, :2]
    assert sizes.min() >= 1
    for size in np.unique(sizes, axis=0):
        covered = np.zeros((grid, grid), bool)
        for top, left, bottom, right in corners[(sizes == size).all(axis=1)]:
            covered[top:bottom, left:right] = True
        assert covered.all()


@pytest.mark.parametrize(
    ("shapes", "sizes"),
    [
        ("squares", {(2, 2), (4, 4), (8, 8), (16, 16)}),
        ("rectangles", {(4, 4), (4, 8), (8, 4), (8, 8), (8, 16), (16, 8), (16, 16)}),
        ("whole", {(16, 16)}),
    ],
)
def test_the_windows_have_their_sizes(shapes, sizes):
    found = windows(shapes, 16)
    assert {(bottom - top, right - left) for top, left, bottom, right in found} == sizes
    assert len(found) == len(set(map(tuple, found)))
