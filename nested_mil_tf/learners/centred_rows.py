"""The features as the linear learner's solver holds them: centred, and compact if they are many."""

from collections.abc import Iterator

import numpy as np

from nested_mil_tf.learners.rows import MOST_FLOATS, Rows, blocks_of

_LARGEST_BYTE = 127


class CentredRows:
    """Holds features [rows, width] less a centre, and multiplies by them.

    A solver reads them dozens of times, so they are computed once and kept. Too many for one array
    are kept in a byte each, scaled by block and feature. That moves a feature by about a hundredth
    of its spread.
    """

    def __init__(self, features: Rows, centre: np.ndarray) -> None:
        self.centre = centre
        if len(features) * len(centre) <= MOST_FLOATS:
            centred = np.asarray(features[np.arange(len(features))], np.float32)
            centred -= centre
            self._blocks = [(centred, np.ones_like(centre))]
        else:
            self._blocks = [_in_bytes(block - centre) for block in blocks_of(features)]

    def blocks(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yields each block's rows, its values, and the units [width] to multiply those by."""
        start = 0
        for values, units in self._blocks:
            yield slice(start, start + len(values)), np.asarray(values, np.float32), units
            start += len(values)

    def times(self, kernel: np.ndarray) -> np.ndarray:
        """Returns their product [rows, n] with a kernel [width, n]."""
        products = [values @ (units[:, None] * kernel) for _, values, units in self.blocks()]
        return np.concatenate(products)


def _in_bytes(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a block as int8, and the units [width] that it is then in."""
    largest = np.abs(block).max(axis=0)
    units = np.where(largest > 0, largest / _LARGEST_BYTE, 1).astype(np.float32)
    return np.rint(block / units).astype(np.int8), units
