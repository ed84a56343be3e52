"""Keeps a frozen encoder's features on disk from one command to the next.

They are found by the encoder's key, the crop and the photo's content, so any records share them.
A crop is a number that picks which square is cut from the scaled photo, such as `CENTRE`.
"""

import hashlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nested_mil_tf.encoders.cache_files import CacheFiles
from nested_mil_tf.encoders.cache_limit import size_limit
from nested_mil_tf.encoders.feature_store import RowFeatures
from nested_mil_tf.storage import cache_folder
from tf_records.pipeline.batch_plans import CENTRE
from tf_records.records import Records

if TYPE_CHECKING:
    from nested_mil_tf.encoders.photo_encoder import PhotoEncoder

_TIMED_SECONDS = 1.0
_MOST_TIMED_BATCHES = 6


def cached_features(
    records: Records,
    encoder: "PhotoEncoder",
    devices: Sequence[str | None],
    rows: np.ndarray,
    crop: int,
) -> Iterator[RowFeatures]:
    """Yields the features of one crop of all the rows, and computes those that the cache lacks."""
    files = _cache_files(encoder, crop)
    photos = _DistinctPhotos(rows, _keys(records, encoder, rows))
    is_missing = np.ones(len(photos.keys), bool)
    for found, values in files.read(photos.keys):
        is_missing[found] = False
        features = values.view(encoder.dtype).reshape(len(found), *encoder.shape)
        yield from photos.by_row(found, features)
    if not is_missing.any():
        return

    # The records are read in their own order.
    missing = np.flatnonzero(is_missing)
    missing = missing[np.argsort(photos.first_rows[missing])]
    missing_rows = photos.first_rows[missing]
    try:
        for batch in encoder.compute_features(records, missing_rows, crop, devices):
            computed = missing[np.searchsorted(missing_rows, batch.rows)]
            for key, features in zip(photos.keys[computed], batch.features, strict=True):
                files.add(key, features.tobytes())
            yield from photos.by_row(computed, batch.features)
    finally:
        files.flush()


class _DistinctPhotos:
    """Numbers the different photos of some rows, so that each is read or computed once."""

    def __init__(self, rows: np.ndarray, keys_of_rows: np.ndarray) -> None:
        self.keys, photo_of_row, self._row_counts = np.unique(
            keys_of_rows, return_inverse=True, return_counts=True
        )
        self._rows_by_photo = rows[np.argsort(photo_of_row, kind="stable")]
        self._starts = np.cumsum(self._row_counts) - self._row_counts
        self.first_rows = self._rows_by_photo[self._starts]

    def by_row(self, photos: np.ndarray, features: np.ndarray) -> Iterator[RowFeatures]:
        """Yields the features of these photos for every row that holds one of them."""
        yield RowFeatures(self.first_rows[photos], features)
        for position in np.flatnonzero(self._row_counts[photos] > 1):
            start = self._starts[photos[position]]
            later_rows = self._rows_by_photo[start + 1 : start + self._row_counts[photos[position]]]
            repeated = np.broadcast_to(features[position], (len(later_rows), *features.shape[1:]))
            yield RowFeatures(later_rows, repeated)


def count_uncached(records: Records, encoder: "PhotoEncoder", rows: np.ndarray) -> int:
    """Returns how many different photos of these rows have no centre crop in the cache."""
    keys = np.unique(_keys(records, encoder, rows))
    return len(keys) - sum(len(found) for found, _ in _cache_files(encoder, CENTRE).read(keys))


def seconds_a_photo(records: Records, encoder: "PhotoEncoder", rows: np.ndarray) -> float:
    """Measures the seconds that it takes to encode one photo, on a few batches of these rows.

    It does not use the cache. The first batch does not count, since it also waits for the graph to
    be built.
    """
    sample = np.resize(rows, _MOST_TIMED_BATCHES * encoder.batch_size)
    end_times = []
    for _ in encoder.compute_features(records, sample, CENTRE, [None], show_progress=False):
        end_times.append(time.perf_counter())
        if end_times[-1] - end_times[0] > _TIMED_SECONDS:
            break
    return float(np.median(np.diff(end_times))) / encoder.batch_size


def _keys(records: Records, encoder: "PhotoEncoder", rows: np.ndarray) -> np.ndarray:
    """Returns each row's key: its photo's hash, and its proposals' if the encoder takes them."""
    photo_hashes = records.photo_hashes
    proposals = encoder.proposals(records)
    if proposals is None:
        return np.array([photo_hashes[row] for row in rows], bytes)
    keys = [f"{photo_hashes[row]}/{hashlib.sha256(proposals[row]).hexdigest()}" for row in rows]
    return np.array(keys, bytes)


def _cache_files(encoder: "PhotoEncoder", crop: int) -> CacheFiles:
    return CacheFiles(Path(cache_folder()), f"{encoder.key}/{crop}", size_limit())
