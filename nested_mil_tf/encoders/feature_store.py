"""Features held by row for the length of a command, in temporary files and not in memory."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from nested_mil_tf.storage.cache_folder import cache_folder
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.pipeline.dataset import Loaded
from tf_records.pipeline.plan_stage import filled_plans

Computer = Callable[[np.ndarray, int], Iterable[tuple[np.ndarray, np.ndarray]]]
"""Takes rows and a crop, and yields (some of the rows, their features) until all are done."""


class FeatureStore:
    """Computes a crop for all its rows when one is first asked for, so that what a row's
    features are never depends on the order of the asking."""

    def __init__(self, rows: np.ndarray, compute: Computer) -> None:
        self._rows = np.sort(rows)
        self._compute = compute
        self._crops: dict[int, np.ndarray] = {}

    def __call__(self, layouts: Sequence[BatchPlan]) -> Iterator[Loaded]:
        return (Loaded(self.fetch(layout), layout.slots) for layout in filled_plans(layouts))

    def fetch(self, layout: BatchPlan) -> np.ndarray:
        places = np.searchsorted(self._rows, layout.rows)
        features = self._of_crop(int(layout.crops[0]))[places]
        for crop in set(layout.crops.tolist()) - {layout.crops[0]}:
            chosen = layout.crops == crop
            features[chosen] = self._of_crop(crop)[places[chosen]]
        return features

    def _of_crop(self, crop: int) -> np.ndarray:
        if crop not in self._crops:
            self._crops[crop] = self._filled(crop)
        return self._crops[crop]

    def _filled(self, crop: int) -> np.ndarray:
        os.makedirs(cache_folder(), exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            # Written, and only then mapped: a full disk is an error here, and a crash in a map.
            for rows, features in self._compute(self._rows, crop):
                for place, own in zip(np.searchsorted(self._rows, rows), features, strict=True):
                    file.seek(int(place) * own.nbytes)
                    file.write(own.tobytes())
            file.flush()
            shape = (len(self._rows), *features.shape[1:])
            return np.asarray(np.memmap(file, features.dtype, "r", shape=shape))
