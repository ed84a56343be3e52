"""The directions in which rows vary most, by randomised subspace iteration (Halko et al., 2011).

It takes NumPy alone, since importing scikit-learn's takes longer than all of a small run's fits.
"""

from typing import NamedTuple

import numpy as np

# An axis with less than this share of the widest one's sum of squares is rounding error.
_LEAST_SHARE = 1e-6
_TINY = 1e-12


class PrincipalAxes(NamedTuple):
    """Holds orthonormal axes, the widest first."""

    axes: np.ndarray
    """[width, axes]."""
    squares: np.ndarray
    """[axes]: the rows' sum of squares along each."""


def principal_axes(centred: np.ndarray, count: int, rounds: int) -> PrincipalAxes:
    """Returns up to `count` axes of the rows [rows, width], and none in which they don't vary.

    The last few are rough. Each of the `rounds` takes two products, and makes more of them exact.
    """
    if count >= centred.shape[1]:
        return _decomposed(centred)
    mixtures = np.random.default_rng(0).standard_normal((len(centred), count), np.float32)
    basis = _orthonormal(centred.T @ mixtures)
    for _ in range(rounds):
        basis = _orthonormal(centred.T @ _orthonormal(centred @ basis))
    rotation, squares = _decomposed(centred @ basis)
    return PrincipalAxes(basis @ rotation, squares)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """Returns orthonormal columns that span these. It is several times as fast as QR."""
    rotation, squares = _decomposed(columns)
    return columns @ (rotation / np.sqrt(squares))


def _decomposed(rows: np.ndarray) -> PrincipalAxes:
    """Returns all the exact axes of rows that are few features wide."""
    precise = rows.astype(np.float64)
    squares, axes = np.linalg.eigh(precise.T @ precise)
    kept = np.flatnonzero(squares > max(_LEAST_SHARE * squares.max(initial=0), _TINY))[::-1]
    return PrincipalAxes(axes[:, kept].astype(np.float32), squares[kept].astype(np.float32))
