"""Keeps a frozen encoder's features on disk from one command to the next.

They are found by the encoder's key, the crop and the photo's content, so any records share them.
A crop is a number that picks which square is cut from the scaled photo, such as `CENTRE`.
"""

import hashlib
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nested_mil_tf.encoders.cache_files import CacheFiles
from nested_mil_tf.encoders.feature_store import RowFeatures
from nested_mil_tf.storage import cache_folder
from tf_records.errors import InputError
from tf_records.pipeline.batch_plans import CENTRE
from tf_records.records import Records

if TYPE_CHECKING:
    from nested_mil_tf.encoders.photo_encoder import PhotoEncoder

_DEFAULT_GIGABYTES = 20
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
    missing_keys = _keys_by_row(records, encoder, rows)
    # Rows that hold the same photo have the same key.
    rows_by_key = defaultdict(list)
    for row, key in missing_keys.items():
        rows_by_key[key].append(row)

    for key, content in files.read(rows_by_key):
        features = np.frombuffer(content, encoder.dtype).reshape(1, *encoder.shape)
        for row in rows_by_key[key]:
            del missing_keys[row]
            yield RowFeatures(np.array([row]), features)
    if not missing_keys:
        return

    try:
        for batch in encoder.compute_features(records, np.array(list(missing_keys)), crop, devices):
            for row, row_features in zip(batch.rows.tolist(), batch.features, strict=True):
                files.add(missing_keys[row], row_features.tobytes())
            yield batch
    finally:
        files.flush()


def count_uncached(records: Records, encoder: "PhotoEncoder", rows: np.ndarray) -> int:
    """Returns how many different photos of these rows have no centre crop in the cache."""
    keys = set(_keys_by_row(records, encoder, rows).values())
    cached_count = sum(1 for _ in _cache_files(encoder, CENTRE).read(keys))
    return len(keys) - cached_count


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


def _keys_by_row(records: Records, encoder: "PhotoEncoder", rows: np.ndarray) -> dict[int, str]:
    """Returns each row's key: its photo's hash, and its proposals' if the encoder takes them."""
    proposals = encoder.proposals(records)
    keys = {}
    for row in rows.tolist():
        keys[row] = records.photo_hashes[row]
        if proposals is not None:
            keys[row] += "/" + hashlib.sha256(proposals[row]).hexdigest()
    return keys


def _cache_files(encoder: "PhotoEncoder", crop: int) -> CacheFiles:
    return CacheFiles(Path(cache_folder(), "packs"), f"{encoder.key}/{crop}", _size_limit())


def _size_limit() -> int:
    """Returns the most bytes that the cached features may take."""
    gigabytes = os.environ.get("NESTED_MIL_CACHE_GB") or _DEFAULT_GIGABYTES
    try:
        return int(float(gigabytes) * 2**30)
    except (OverflowError, ValueError):
        raise InputError(f"NESTED_MIL_CACHE_GB={gigabytes} is not a number. Try 20.") from None
