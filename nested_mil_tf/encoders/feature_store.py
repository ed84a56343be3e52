"""Holds features by row for the length of a command, in temporary files unless they are few."""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from nested_mil_tf.storage import cache_folder
from tf_records.pipeline.batch_plans import CENTRE, BatchPlan, fill_rule
from tf_records.pipeline.loaded import LoadedBatch

_MOST_BYTES_IN_MEMORY = 2**26
_BYTES_A_WRITE = 2**24


class RowFeatures(NamedTuple):
    """Holds the features [rows, ...] of some rows of the records."""

    rows: np.ndarray
    features: np.ndarray


ComputeFeatures = Callable[[np.ndarray, int], Iterable[tuple[np.ndarray, np.ndarray]]]
"""Takes rows and a crop's number, and yields `RowFeatures` in any order until all are done."""


class FeatureStore:
    """Gives the features of any of a fixed set of rows.

    When a crop is first asked for, it is computed for all the rows. So a row's features never
    depend on the order of the asking.
    """

    def __init__(self, rows: np.ndarray, compute: ComputeFeatures) -> None:
        self._rows = np.sort(rows)
        self._compute = compute
        self._features_by_crop: dict[int, np.ndarray | _FileOfRows] = {}

    def features(self, rows: np.ndarray, crop: int = CENTRE) -> np.ndarray:
        """Returns a new array [rows, ...] of one crop of each of these rows."""
        if crop not in self._features_by_crop:
            self._features_by_crop[crop] = self._compute_all(crop)
        return self._features_by_crop[crop][np.searchsorted(self._rows, rows)]

    def fetch(self, plan: BatchPlan) -> np.ndarray:
        """Returns the features of a planned batch's rows, each in its planned crop."""
        first_crop = int(plan.crops[0])
        features = self.features(plan.rows, first_crop)
        for crop in set(plan.crops.tolist()) - {first_crop}:
            has_crop = plan.crops == crop
            features[has_crop] = self.features(plan.rows[has_crop], crop)
        return features

    def __call__(self, plans: Sequence[BatchPlan]) -> Iterator[LoadedBatch]:
        """Yields each planned batch's features and slots. This makes a store an `InstanceLoader`.

        The slots that a view's instances leave open are filled first, by `filled_plans`.
        """
        filled: Iterable[BatchPlan] = plans
        if fill_rule(plans):
            from tf_records.pipeline.fill import filled_plans  # It imports TensorFlow.

            filled = filled_plans(plans)
        return (LoadedBatch(self.fetch(plan), plan.slots) for plan in filled)

    def _compute_all(self, crop: int) -> np.ndarray | _FileOfRows:
        """Returns one crop's features of all the rows."""
        batches = iter(self._compute(self._rows, crop))
        first_batch = next(batches)
        _, examples = first_batch
        shape = (len(self._rows), *examples.shape[1:])
        is_small = math.prod(shape) * examples.itemsize <= _MOST_BYTES_IN_MEMORY
        all_features = (np.empty if is_small else _FileOfRows)(shape, examples.dtype)
        for rows, features in chain([first_batch], batches):
            all_features[np.searchsorted(self._rows, rows)] = features
        return all_features


class _FileOfRows:
    """Is an array in a temporary file, whose rows are each set once and then read by position."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        os.makedirs(cache_folder(), exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115 (closed below)
        weakref.finalize(self, self._file.close)
        self._shape = shape
        self._dtype = dtype
        # Rows lie in the file in the order in which they came.
        self._places = np.zeros(shape[0], np.int64)
        self._written_count = 0
        self._rows_a_write = max(_BYTES_A_WRITE // (math.prod(shape[1:]) * dtype.itemsize), 1)

    def __setitem__(self, positions: np.ndarray, rows: np.ndarray) -> None:
        # On a full disk `write` raises an error, whereas writing through a map would crash.
        for start in range(0, len(rows), self._rows_a_write):
            self._file.write(rows[start : start + self._rows_a_write].tobytes())
        self._file.flush()
        self._places[positions] = self._written_count + np.arange(len(positions))
        self._written_count += len(positions)

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        # What has been read through a map counts as the process's memory until the map is closed.
        mapped = np.memmap(self._file, self._dtype, "r", shape=self._shape)
        return np.asarray(mapped)[self._places[positions]]
