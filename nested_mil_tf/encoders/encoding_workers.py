"""Sharing a frozen encoder's work among devices and among machines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nested_mil_tf.encoders.feature_store import Computer, FeatureStore
from tf_records.pipeline.batch_plans import row_plan
from tf_records.pipeline.filling import CENTRE

_VALUES_PER_EXCHANGE = 2**24


@dataclass(frozen=True)
class EncodingWorkers:
    devices: Sequence[str | None] = (None,)
    """Of this machine; None leaves the choice to TensorFlow."""
    worker: int = 0
    workers: int = 1
    summed: Callable[[np.ndarray], np.ndarray] = np.asarray
    """Over all workers, each of which must call it."""

    def store(self, rows: np.ndarray, compute: Computer) -> FeatureStore:
        """Workers share the centre crops, at once. Another crop may be wanted by one alone."""
        if not 1 < self.workers <= len(rows):
            return FeatureStore(rows, compute)
        store = FeatureStore(rows, partial(self._shared, compute))
        store.fetch(row_plan(rows[:1]))
        return store

    def _shared(
        self, compute: Computer, rows: np.ndarray, crop: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if crop != CENTRE:
            yield from compute(rows, crop)
            return
        own_rows = rows[self.worker :: self.workers]
        own = FeatureStore(own_rows, compute)
        (one,) = own.fetch(row_plan(own_rows[:1]))
        count = max(_VALUES_PER_EXCHANGE // one.size, 1)
        for part in np.split(rows, range(count, len(rows), count)):
            features, is_own = (
                np.zeros((len(part), *one.shape), np.float32),
                np.isin(part, own_rows),
            )
            if is_own.any():
                features[is_own] = own.fetch(row_plan(part[is_own]))
            yield part, self.summed(features).astype(one.dtype)
