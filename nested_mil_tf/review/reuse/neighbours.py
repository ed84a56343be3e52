"""Nearest-neighbour search over fingerprints, for the few photos that are worth comparing.

Thousands of fingerprints are searched exactly, by a matrix product. More are sorted into cells by
k-means (an inverted file), and a query reads only the nearest cells. Cells keep their size as the
fingerprints grow in number, so a query costs much the same among millions.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from nested_mil_tf.review.reuse.fingerprints import FINGERPRINT_WIDTH

_NEIGHBOURS = 16
_MOST_CANDIDATES = 3
# Comparing pixels is slow, so a neighbour is a candidate only if its distance is at most this share
# of the other neighbours' mean distance.
_STANDS_OUT = 0.6
# The nearest is the likeliest if its distance is at most this share.
_STANDS_FAR_OUT = 0.55
# A cosine distance that only a copy, or a look-alike, comes within.
_VERY_NEAR = 0.02

_MOST_WITHOUT_A_CELL = 8192
# Once there are cells, joining them costs little, and every query reads all that have not.
_MOST_WAITING_FOR_A_CELL = 1024
_CELL_SIZE = 512
_CELLS_A_QUERY = 32
_K_MEANS_SAMPLE_A_CELL = 32
_K_MEANS_STEPS = 4
# No table of cosines has more entries than this, so that it stays in the processor's cache.
_MOST_COSINES = 2**19
_ADDED_AT_ONCE = 1024
_NO_KEY = np.iinfo(np.int64).max


class Queries(NamedTuple):
    """Photos to look up, and which keys each of them must not find."""

    fingerprints: np.ndarray
    """[queries, variants, FINGERPRINT_WIDTH], of length 1. The nearest variant counts."""
    excluded: np.ndarray
    """[queries, any number]: keys, padded with `_NO_KEY`."""
    ends: np.ndarray
    """[queries]: the keys from this one on are excluded too."""

    @classmethod
    def of(
        cls, fingerprints: np.ndarray, excluded: Sequence[Sequence[int]], ends: Sequence[int]
    ) -> Self:
        """Takes fingerprints of any length, and any number of excluded keys for each query."""
        padded = np.full((len(excluded), max(map(len, excluded))), _NO_KEY)
        for row, keys in zip(padded, excluded, strict=True):
            row[: len(keys)] = keys
        return cls(_of_length_one(fingerprints), padded, np.array(ends))


class Found(NamedTuple):
    """A query's candidates."""

    keys: set[int]
    likeliest: int | None
    """The nearest of them, if it stands out even further than a candidate must."""


class _Nearest(NamedTuple):
    """What some queries found among some of the fingerprints."""

    cosines: np.ndarray
    """[queries, _NEIGHBOURS], the highest first, and -inf where there were too few."""
    keys: np.ndarray
    """[queries, _MOST_CANDIDATES]: those of the first cosines."""
    earliest: np.ndarray
    """[queries]: the lowest key of all that are very near, which the others may be copies of."""


class Neighbours:
    """Fingerprints, whose keys are their numbers in the order of arrival. Each takes 128 bytes."""

    def __init__(self, stored: Mapping[str, np.ndarray] | None = None) -> None:
        """Starts empty, or from what `to_arrays` returned."""
        stored = stored or {}
        self._codes = stored.get("codes", np.zeros((0, FINGERPRINT_WIDTH), np.int8))
        """Each fingerprint, scaled to fill int8. Rows past the last are room to grow into."""
        self._scales = stored.get("scales", np.zeros(0, np.float32))
        """What each code is multiplied by to have length 1."""
        self._count = len(self._codes)
        self._centres = stored.get("centres", np.zeros((0, FINGERPRINT_WIDTH), np.float32))
        self._set_cells(stored.get("cells", np.zeros(0, np.int32)))

    def __len__(self) -> int:
        return self._count

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns all that it holds, with the cells made, so that opening it takes no work."""
        if self._count > _MOST_WITHOUT_A_CELL:
            self._sort_into_cells()
        return {
            "codes": self._codes[: self._count],
            "scales": self._scales[: self._count],
            "centres": self._centres,
            "cells": self._cells,
        }

    def only(self, keys: np.ndarray) -> "Neighbours":
        """Returns those with these sorted keys, which are numbered anew and keep their cells."""
        return Neighbours(
            {
                "codes": self._codes[keys],
                "scales": self._scales[keys],
                "centres": self._centres,
                "cells": self._cells[keys[keys < len(self._cells)]],
            }
        )

    def add(self, fingerprints: np.ndarray) -> None:
        """Gives the next keys to [photos, FINGERPRINT_WIDTH], of which none may be all zeros."""
        start, end = self._count, self._count + len(fingerprints)
        if end > len(self._codes):
            room = end + end // 4 - start
            self._codes = np.pad(self._codes[:start], [(0, room), (0, 0)])
            self._scales = np.pad(self._scales[:start], (0, room))
        for rows in _slices(len(fingerprints), _ADDED_AT_ONCE):
            values = fingerprints[rows].astype(np.float32)
            codes = np.rint(values * (127 / np.abs(values).max(axis=1, keepdims=True)))
            self._codes[start:end][rows] = codes
            self._scales[start:end][rows] = 1 / np.sqrt(np.einsum("ij,ij->i", codes, codes))
        self._count = end

    def get(self, keys: np.ndarray | Sequence[int]) -> np.ndarray:
        """Returns [keys, FINGERPRINT_WIDTH]: these fingerprints, of length 1."""
        fingerprints = self._codes.take(keys, axis=0).astype(np.float32)
        fingerprints *= self._scales.take(keys)[:, None]
        return fingerprints

    def prepare(self) -> None:
        """Sorts the latest fingerprints into cells, if they have become too many to search all."""
        most = _MOST_WAITING_FOR_A_CELL if len(self._cells) else _MOST_WITHOUT_A_CELL
        if self._count - len(self._cells) > most:
            self._sort_into_cells()

    def candidates(self, queries: Queries, or_very_near: bool = False) -> list[Found]:
        """Returns, for each query, the few keys that are clearly nearer to it than the rest.

        When many cases have the same photo, all neighbours are near and none stands out.
        `or_very_near` is for that, and also adds the earliest of them.
        """
        self.prepare()
        query_count = len(queries.ends)
        without_a_cell = np.arange(len(self._cells), self._count)
        nearest = self._search(without_a_cell, queries)
        if len(self._cells):
            nearest = _merged([nearest, self._search_cells(queries)], query_count)

        distances = 1 - nearest.cosines
        # With too few neighbours to say what is usual, this is infinite.
        usual = distances[:, _MOST_CANDIDATES:].mean(axis=1, keepdims=True)
        first = distances[:, :_MOST_CANDIDATES]
        limit = np.maximum(_STANDS_OUT * usual, _VERY_NEAR if or_very_near else 0)
        is_candidate = np.isfinite(first) & (first <= limit)
        found = np.where(is_candidate, nearest.keys, _NO_KEY)
        if or_very_near:
            found = np.column_stack([found, nearest.earliest])
        stands_far_out = is_candidate[:, 0] & (first[:, 0] <= _STANDS_FAR_OUT * usual[:, 0])
        return [
            Found(set(keys) - {_NO_KEY}, keys[0] if has_likeliest else None)
            for keys, has_likeliest in zip(found.tolist(), stands_far_out.tolist(), strict=True)
        ]

    def _search(self, keys: np.ndarray, queries: Queries) -> _Nearest:
        """Compares every query with each of these keys, which must be sorted."""
        query_count, variant_count, _ = queries.fingerprints.shape
        nearest = _nothing_found(query_count)
        if not len(keys):
            return nearest
        fingerprints = self.get(keys)
        for rows in _slices(query_count, _MOST_COSINES // (variant_count * len(keys))):
            variants = queries.fingerprints[rows].reshape(-1, FINGERPRINT_WIDTH)
            cosines = variants @ fingerprints.T
            if variant_count > 1:
                cosines = cosines.reshape(-1, variant_count, len(keys)).max(axis=1)
            _hide_excluded(cosines, keys, queries.excluded[rows], queries.ends[rows])
            is_very_near = cosines >= 1 - _VERY_NEAR
            earliest = keys[is_very_near.argmax(axis=1)]
            nearest.earliest[rows] = np.where(is_very_near.any(axis=1), earliest, _NO_KEY)
            for rank in range(min(_MOST_CANDIDATES, len(keys))):
                best = np.arange(len(cosines)), cosines.argmax(axis=1)
                nearest.keys[rows, rank] = keys[best[1]]
                nearest.cosines[rows, rank] = cosines[best]
                cosines[best] = -np.inf
            others = _highest(cosines, _NEIGHBOURS - _MOST_CANDIDATES)
            nearest.cosines[rows, _MOST_CANDIDATES:][:, : others.shape[1]] = others
        return nearest

    def _search_cells(self, queries: Queries) -> _Nearest:
        """Searches the cells that are nearest to each query. A cell is read once for all."""
        query_count = len(queries.ends)
        variants, cells = np.divmod(self._nearest_cells(queries.fingerprints), len(self._centres))
        # A visit is one variant of one query in one cell.
        query_of_visit = np.repeat(np.arange(query_count), cells.shape[1])
        found = _nothing_found(cells.size)
        for cell, visits in enumerate(_positions_by_cell(cells.ravel(), len(self._centres))):
            if not len(visits):
                continue
            rows = query_of_visit[visits]
            fingerprints = queries.fingerprints[rows, variants.flat[visits], None]
            visitors = Queries(fingerprints, queries.excluded[rows], queries.ends[rows])
            in_cell = self._search(self._members[cell], visitors)
            for of_all_visits, of_these in zip(found, in_cell, strict=True):
                of_all_visits[visits] = of_these
        return _merged([found], query_count)

    def _nearest_cells(self, fingerprints: np.ndarray) -> np.ndarray:
        """Returns [queries, cells to read]: positions in a flattened table [variants, cells]."""
        query_count, variant_count, _ = fingerprints.shape
        choices = variant_count * len(self._centres)
        count = min(_CELLS_A_QUERY, choices)
        nearest = np.empty((query_count, count), int)
        for rows in _slices(query_count, _MOST_COSINES // choices):
            variants = fingerprints[rows].reshape(-1, FINGERPRINT_WIDTH)
            cosines = (variants @ self._centres.T).reshape(-1, choices)
            nearest[rows] = np.argpartition(cosines, -count, axis=1)[:, -count:]
        return nearest

    def _sort_into_cells(self) -> None:
        """Gives every fingerprint a cell. Cells that have grown to twice their size are remade."""
        cells = self._cells
        if self._count > 2 * _CELL_SIZE * len(self._centres):
            cell_count = self._count // _CELL_SIZE
            sample_size = _K_MEANS_SAMPLE_A_CELL * cell_count
            sample = np.random.default_rng(0).choice(self._count, sample_size, replace=False)
            self._centres = self._k_means(sample, cell_count)
            cells = cells[:0]
        new_cells = self._cells_of(np.arange(len(cells), self._count), self._centres)
        self._set_cells(np.concatenate([cells, new_cells]))

    def _k_means(self, keys: np.ndarray, count: int) -> np.ndarray:
        """Returns [count, FINGERPRINT_WIDTH]: centres of length 1, among these fingerprints."""
        sample = self.get(keys)
        centres = sample[:count]
        for _ in range(_K_MEANS_STEPS):
            members = _positions_by_cell(self._cells_of(keys, centres), count)
            sums = np.stack([sample[rows].sum(axis=0) for rows in members])
            # A centre without members stays where it is.
            centres = _of_length_one(np.where(sums.any(axis=1, keepdims=True), sums, centres))
        return centres

    def _cells_of(self, keys: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Returns [keys]: the position of each one's nearest centre."""
        cells = np.empty(len(keys), np.int32)
        for rows in _slices(len(keys), _MOST_COSINES // len(centres)):
            cells[rows] = (self.get(keys[rows]) @ centres.T).argmax(axis=1)
        return cells

    def _set_cells(self, cells: np.ndarray) -> None:
        """Takes the cell of each of the first fingerprints."""
        self._cells = cells
        self._members = _positions_by_cell(cells, len(self._centres))


def _positions_by_cell(cells: np.ndarray, cell_count: int) -> list[np.ndarray]:
    """Returns, for each cell, the sorted positions at which `cells` names it."""
    # NumPy sorts small integers by their digits, which takes linear time.
    order = np.argsort(cells.astype(np.min_scalar_type(cell_count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(cells, minlength=cell_count))[:-1])


def _hide_excluded(
    cosines: np.ndarray, keys: np.ndarray, excluded: np.ndarray, ends: np.ndarray
) -> None:
    """Puts -inf into `cosines` [queries, keys] where a query must not find a key."""
    if excluded.size:
        columns = np.minimum(keys.searchsorted(excluded), len(keys) - 1)
        rows, places = np.nonzero(keys[columns] == excluded)
        cosines[rows, columns[rows, places]] = -np.inf
    first = keys.searchsorted(ends.min())
    if first < len(keys):
        cosines[:, first:][keys[first:] >= ends[:, None]] = -np.inf


def _nothing_found(query_count: int) -> _Nearest:
    return _Nearest(
        np.full((query_count, _NEIGHBOURS), -np.inf, np.float32),
        np.full((query_count, _MOST_CANDIDATES), _NO_KEY),
        np.full(query_count, _NO_KEY),
    )


def _merged(parts: Sequence[_Nearest], query_count: int) -> _Nearest:
    """Returns the nearest of all that was found. A part may have several rows for each query."""
    cosines = np.hstack([part.cosines.reshape(query_count, -1, _NEIGHBOURS) for part in parts])
    keys = np.hstack([part.keys.reshape(query_count, -1) for part in parts])
    of_keys = cosines[:, :, :_MOST_CANDIDATES].reshape(keys.shape)
    order = np.argsort(-of_keys, axis=1)[:, :_MOST_CANDIDATES]
    earliest = np.hstack([part.earliest.reshape(query_count, -1) for part in parts]).min(axis=1)
    highest = _highest(cosines.reshape(query_count, -1), _NEIGHBOURS)
    return _Nearest(highest, np.take_along_axis(keys, order, axis=1), earliest)


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    """Returns up to `count` of each row's highest values, the highest first. It reorders them."""
    if values.shape[1] > count:
        values.partition(-count, axis=1)
    return np.sort(values[:, -count:], axis=1)[:, ::-1]


def _slices(count: int, size: int) -> list[slice]:
    """Returns slices of this size, or of 1 at least, that cover `count` rows."""
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def _of_length_one(vectors: np.ndarray) -> np.ndarray:
    vectors = np.asarray(vectors, np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
