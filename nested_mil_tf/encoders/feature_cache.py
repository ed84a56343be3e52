"""A frozen encoder's features, kept on disk from one command to the next."""

import hashlib
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nested_mil_tf.encoders.cache_files import CacheFiles
from nested_mil_tf.layers.devices import together
from nested_mil_tf.storage.cache_folder import cache_folder
from tf_records.errors import InputError
from tf_records.pipeline.batch_plans import row_plan
from tf_records.pipeline.filling import CENTRE
from tf_records.progress import progress
from tf_records.records import Records

if TYPE_CHECKING:
    from nested_mil_tf.encoders.photo_encoder import PhotoEncoder

_DEFAULT_GIGABYTES = 20
_TIMED_SECONDS, _MOST_TIMED_BATCHES = 1.0, 6


def _cap_in_bytes() -> int:
    gigabytes = os.environ.get("NESTED_MIL_CACHE_GB") or _DEFAULT_GIGABYTES
    try:
        return int(float(gigabytes) * 2**30)
    except (OverflowError, ValueError):
        raise InputError(f"NESTED_MIL_CACHE_GB={gigabytes} is not a number. Try 20.") from None


def cached_features(
    records: Records,
    encoder: "PhotoEncoder",
    proposals: np.ndarray | None,
    devices: Sequence[str | None],
    rows: np.ndarray,
    crop: int,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields (some of `rows`, their features), and computes only what the cache lacks."""
    keys, files = _keys(records, proposals, rows), _files(encoder, crop)
    rows_by_key = defaultdict(list)
    for row, key in keys.items():
        rows_by_key[key].append(row)
    for key, content in files.read(rows_by_key):
        features = np.frombuffer(content, encoder.dtype).reshape(1, *encoder.shape)
        for row in rows_by_key[key]:
            del keys[row]
            yield np.array([row]), features
    try:
        for part, features in _computed(records, encoder, proposals, devices, list(keys), crop):
            for row, own in zip(part.tolist(), features, strict=True):
                files.add(keys[row], own.tobytes())
            yield part, features
    finally:
        files.flush()


def lacking(records: Records, encoder: "PhotoEncoder", rows: np.ndarray) -> int:
    """How many of these rows the cache has no features for."""
    keys = set(_keys(records, encoder.proposals(records), rows).values())
    return len(keys) - sum(1 for _ in _files(encoder, CENTRE).read(keys))


def seconds_a_photo(records: Records, encoder: "PhotoEncoder", rows: np.ndarray) -> float:
    """Timed on some of these rows, after a batch that also waits for the graph to be built."""
    sample = np.resize(rows, _MOST_TIMED_BATCHES * encoder.batch_size).tolist()
    ends: list[float] = []
    for _ in _computed(records, encoder, encoder.proposals(records), [None], sample, CENTRE, False):
        ends.append(time.perf_counter())
        if ends[-1] - ends[0] > _TIMED_SECONDS:
            break
    return float(np.median(np.diff(ends))) / encoder.batch_size


def _keys(records: Records, proposals: np.ndarray | None, rows: np.ndarray) -> dict[int, str]:
    keys = {row: records.photo_hashes[row] for row in rows.tolist()}
    if proposals is None:
        return keys
    return {r: f"{key}/{hashlib.sha256(proposals[r]).hexdigest()}" for r, key in keys.items()}


def _files(encoder: "PhotoEncoder", crop: int) -> CacheFiles:
    return CacheFiles(Path(cache_folder(), "packs"), f"{encoder.key}/{crop}", _cap_in_bytes())


def _computed(
    records: Records,
    encoder: "PhotoEncoder",
    proposals: np.ndarray | None,
    devices: Sequence[str | None],
    rows: Sequence[int],
    crop: int,
    is_shown: bool = True,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if not rows:
        return
    size = encoder.batch_size
    parts = np.split(np.array(rows), range(size, len(rows), size))
    # Every batch is full, so that a photo's features do not depend on its company.
    padded = [row_plan(np.resize(part, size), crop) for part in parts]
    title = f"Features ({encoder.backbone.name}, {encoder.largest_side} px)"
    shown = progress(parts, title, len(parts), "batches") if is_shown else parts
    batches = zip(shown, padded, encoder.raw(records, np.array(rows))(padded), strict=True)
    encoders = [encoder.compiled(device) for device in devices]
    while turn := list(islice(batches, len(encoders))):
        jobs = [
            partial(encode, batch.instances, None if proposals is None else proposals[layout.rows])
            for encode, (_, layout, batch) in zip(encoders, turn, strict=False)
        ]
        for (part, _, _), features in zip(turn, together(jobs), strict=True):
            yield part, features[: len(part)]
