"""Holds features by row for the length of a command, in temporary files and not in memory."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nested_mil_tf.storage import cache_folder
from tf_records.pipeline.batch_plans import CENTRE, BatchPlan, fill_rule
from tf_records.pipeline.loaded import LoadedBatch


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
        self._features_by_crop: dict[int, np.ndarray] = {}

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

    def _compute_all(self, crop: int) -> np.ndarray:
        """Returns one crop's features of all the rows, mapped from a temporary file."""
        os.makedirs(cache_folder(), exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            # The file is written first and mapped afterwards. On a full disk `write` raises an
            # error, whereas writing through a memory map would crash the process.
            for rows, features in self._compute(self._rows, crop):
                positions = np.searchsorted(self._rows, rows).tolist()
                for position, row_features in zip(positions, features, strict=True):
                    file.seek(position * row_features.nbytes)
                    file.write(row_features.tobytes())
            file.flush()
            shape = (len(self._rows), *features.shape[1:])
            return np.asarray(np.memmap(file, features.dtype, "r", shape=shape))
