"""Shares a frozen encoder's work among devices and among machines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nested_mil_tf.encoders.feature_store import ComputeFeatures, FeatureStore
from tf_records.pipeline.batch_plans import CENTRE

_VALUES_PER_EXCHANGE = 2**24


@dataclass(frozen=True)
class EncodingWorkers:
    """Says which devices and machines (workers) compute features: by default, this one alone."""

    devices: Sequence[str | None] = (None,)
    """This machine's devices. None leaves the choice to TensorFlow."""
    worker_index: int = 0
    worker_count: int = 1
    sum_over_workers: Callable[[np.ndarray], np.ndarray] = np.asarray
    """Adds up an array from each worker. Every one of them must call it."""

    def store(self, rows: np.ndarray, compute: ComputeFeatures) -> FeatureStore:
        """Returns a store of these rows' features.

        Several workers divide the centre crops among them, and compute them before this returns,
        since all must join in the exchange. Each computes any other crop for itself, because the
        others may never ask for that one.
        """
        if not 1 < self.worker_count <= len(rows):
            return FeatureStore(rows, compute)
        store = FeatureStore(rows, partial(self._compute_together, compute))
        store.features(rows[:1], CENTRE)  # Asking for one row computes them all.
        return store

    def _compute_together(
        self, compute: ComputeFeatures, rows: np.ndarray, crop: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Computes this worker's share of the centre crops, and gets the rest from the others.

        Each worker fills in its rows of an array of zeros, so the sum of these arrays has them all.
        """
        if crop != CENTRE:
            yield from compute(rows, crop)
            return
        local_rows = rows[self.worker_index :: self.worker_count]
        local_store = FeatureStore(local_rows, compute)
        (example,) = local_store.features(local_rows[:1])
        rows_per_exchange = max(_VALUES_PER_EXCHANGE // example.size, 1)
        for start in range(0, len(rows), rows_per_exchange):
            exchanged_rows = rows[start : start + rows_per_exchange]
            features = np.zeros((len(exchanged_rows), *example.shape), np.float32)
            is_local = np.isin(exchanged_rows, local_rows)
            features[is_local] = local_store.features(exchanged_rows[is_local])
            yield exchanged_rows, self.sum_over_workers(features).astype(example.dtype)
