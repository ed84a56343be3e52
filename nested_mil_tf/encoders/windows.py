"""Sliding windows, which stand in for the proposal network of the MIML-FCN+ paper.

A window is four corners, (top, left, bottom, right), in the positions of a square map.
"""

import math
from itertools import product

import numpy as np

from nested_mil_tf.config import WindowShapes

Window = list[int]

# A rectangle's height and width, as shares of the photo's. It is at most twice as long as wide.
_RECTANGLES = (
    (1 / 4, 1 / 4),
    (1 / 4, 1 / 2),
    (1 / 2, 1 / 4),
    (1 / 2, 1 / 2),
    (1 / 2, 1),
    (1, 1 / 2),
)


def windows(shapes: WindowShapes, grid: int) -> list[Window]:
    """Returns the windows on a map of side `grid`. The last is the whole map."""
    parts = {"squares": _squares(grid), "rectangles": _rectangles(grid), "whole": []}
    return [*parts[shapes], [0, 0, grid, grid]]


def _squares(grid: int) -> list[Window]:
    """Returns squares of side 2, 4, 8 and so on that overlap by half. Most suit small marks."""
    corners = []
    size = 2
    while size < grid:
        starts = sorted({*range(0, grid - size + 1, size // 2), grid - size})
        corners += [[top, left, top + size, left + size] for top in starts for left in starts]
        size *= 2
    return corners


def _rectangles(grid: int) -> list[Window]:
    """Returns the `_RECTANGLES`, which are fewer than the squares, and fit more objects."""
    corners = []
    for shares in _RECTANGLES:
        height, width = (math.ceil(share * grid) for share in shares)
        for top, left in product(_even_starts(grid, height), _even_starts(grid, width)):
            corners.append([top, left, top + height, left + width])
    return corners


def _even_starts(grid: int, length: int) -> list[int]:
    """Returns where windows of this length begin, from edge to edge, to overlap by about half."""
    last = grid - length
    steps = math.ceil(2 * last / length)
    return np.unique(np.linspace(0, last, steps + 1).round().astype(int)).tolist()
