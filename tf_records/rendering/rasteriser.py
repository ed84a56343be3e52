"""Finds the triangle that each pixel shows: scanline rasterisation with a z-buffer, in NumPy."""

from typing import NamedTuple

import numpy as np

BACKGROUND = -1

# The coordinates of a corner.
_COLUMN, _ROW, _DEPTH = 0, 1, 2
# The z-buffer packs a depth above a face's index in one integer, so one minimum picks the winner.
_DEPTH_LEVELS = 2**28
_FACE_BITS = 32
_NOTHING_DRAWN = np.iinfo(np.int64).max
_PIXELS_AT_ONCE = 2**22
_LEAST_VISIBLE_AREA = 1e-9


def visible_faces(triangles: np.ndarray, side: int) -> np.ndarray:
    """Returns the index of the nearest triangle at each pixel, [side, side], or `BACKGROUND`.

    Args:
        triangles: [faces, 3, 3]. A corner is a column and a row, with pixel centres at whole
            numbers, and a depth from 0 (near) to 1. Either side of a triangle can be seen.
        side: the picture's width and height.
    """
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    not_edge_on = np.flatnonzero(np.abs(normals[:, _DEPTH]) > _LEAST_VISIBLE_AREA)
    z_buffer = np.full(side * side, _NOTHING_DRAWN)
    for faces in _in_groups(not_edge_on, triangles, side):
        covering, rows, columns = _covered_pixels(triangles[faces], side)

        # A face is a plane: depth = origin_depth + column_slope * column + row_slope * row.
        column_slope = -normals[faces, _COLUMN] / normals[faces, _DEPTH]
        row_slope = -normals[faces, _ROW] / normals[faces, _DEPTH]
        corner = triangles[faces, 0]
        origin_depth = (
            corner[:, _DEPTH] - column_slope * corner[:, _COLUMN] - row_slope * corner[:, _ROW]
        )
        depth = (
            origin_depth[covering] + column_slope[covering] * columns + row_slope[covering] * rows
        )

        packed = (depth * _DEPTH_LEVELS).astype(np.int64) << _FACE_BITS | faces[covering]
        np.minimum.at(z_buffer, rows * side + columns, packed)
    nearest_faces = np.where(z_buffer == _NOTHING_DRAWN, BACKGROUND, z_buffer % 2**_FACE_BITS)
    return nearest_faces.reshape(side, side)


def _in_groups(faces: np.ndarray, triangles: np.ndarray, side: int) -> list[np.ndarray]:
    """Splits `faces` into groups whose bounding boxes cover about `_PIXELS_AT_ONCE` in all.

    This bounds the memory, for meshes may stack thousands of large faces.
    """
    extents = np.minimum(np.ptp(triangles[faces, :, :_DEPTH], axis=1) + 1, side)
    group_of_face = np.cumsum(extents.prod(axis=1)) // _PIXELS_AT_ONCE
    return np.split(faces, np.flatnonzero(np.diff(group_of_face)) + 1)


class _CoveredPixels(NamedTuple):
    """Three arrays [pixels]. A pixel is listed once for each triangle that covers it."""

    triangles: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


def _covered_pixels(triangles: np.ndarray, side: int) -> _CoveredPixels:
    """Returns every pixel centre that lies inside one of the triangles [faces, 3, 3]."""
    corner_order = np.argsort(triangles[:, :, _ROW])
    top_down = np.take_along_axis(triangles, corner_order[..., None], axis=1)
    faces, rows = _whole_numbers_between(top_down[:, 0, _ROW], top_down[:, 2, _ROW], side)

    # Each row crosses the edge from top to bottom, and one of the two shorter edges.
    top, middle, bottom = top_down[faces].transpose(1, 0, 2)
    is_above_middle = (rows < middle[:, _ROW])[:, None]
    long_edge = _crossing_columns(top, bottom, rows)
    short_edge = _crossing_columns(
        np.where(is_above_middle, top, middle), np.where(is_above_middle, middle, bottom), rows
    )
    spans, columns = _whole_numbers_between(
        np.minimum(long_edge, short_edge), np.maximum(long_edge, short_edge), side
    )
    return _CoveredPixels(faces[spans], rows[spans], columns)


def _crossing_columns(upper: np.ndarray, lower: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the column at which each edge, from corner `upper` to `lower`, crosses its row."""
    slope = (lower[:, _COLUMN] - upper[:, _COLUMN]) / (lower[:, _ROW] - upper[:, _ROW])
    return upper[:, _COLUMN] + (rows - upper[:, _ROW]) * slope


def _whole_numbers_between(
    low: np.ndarray, high: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Lists the whole numbers of each range [low, high) that are also in [0, limit).

    Returns two arrays of one length: the index of each number's range, and the number.
    """
    first, stop = np.clip(np.ceil([low, high]), 0, limit).astype(np.int64)
    counts = stop - first
    ranges = np.repeat(np.arange(len(counts)), counts)
    listed_before = np.cumsum(counts) - counts
    steps_into_range = np.arange(len(ranges)) - listed_before[ranges]
    return ranges, first[ranges] + steps_into_range
