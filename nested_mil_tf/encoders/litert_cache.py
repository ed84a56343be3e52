"""Keeps a frozen backbone's LiteRT file in the cache, so that later commands need no TensorFlow.

A file's name holds its encoder's key and its own checksum. One that is damaged is made again.
The int8 file is made from the float32 one, which takes no TensorFlow either.
"""

import logging
import os
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np

from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.encoders.cache_limit import LITERT_FOLDER, counted_files, drop_oldest, size_limit
from nested_mil_tf.encoders.embedders import (
    OUTPUTS_WITH_LAST_MAP,
    WHOLE_PHOTO_PART,
    LiteRtRuntime,
    Part,
)
from nested_mil_tf.encoders.litert_files import convert_part, quantise_part
from nested_mil_tf.encoders.quantised import float32_config, in_int8
from nested_mil_tf.layers.threads import core_count
from nested_mil_tf.storage import cache_folder
from tf_records import storage
from tf_records.errors import InputError

# Raise it when the same encoder would be converted to another file.
_CONVERSION_VERSION = 2
_BYTES_A_READ = 2**20
_MOST_BYTES_IN_COPIES = 2**28
_MOST_SECONDS_TO_WAIT = 120
_TOLERANCE = 1e-3
# A conversion redirects the whole process's error output, and then puts back what it found. Two at
# once could leave it redirected for good.
_ONE_CONVERSION = threading.Lock()

_log = logging.getLogger(__name__)


def cached_runtime(encoder: Encoder) -> LiteRtRuntime | None:
    """Returns a runtime of a whole-photo encoder's file, and converts it if the cache has none.

    It returns None if the cache can't be written or LiteRT can't convert the backbone, since Keras
    gives the same features. Only LiteRT gives those in int8, so for them it raises the error.
    """
    if runtime := _open_sound_file(encoder):
        return runtime
    limit = size_limit()
    try:
        storage.check_writable(str(_stem(encoder)))
        with _turn_to_convert(_stem(encoder)):
            # Another process or thread may have converted it while this one waited.
            if runtime := _open_sound_file(encoder):
                return runtime
            path = _quantise(encoder) if in_int8(encoder.config) else _convert(encoder)
            runtime = open_runtime(path) if path else None
            drop_oldest(Path(cache_folder()), limit)
            return runtime
    except OSError as error:
        if in_int8(encoder.config):
            raise OSError(f"{error} NESTED_MIL_CACHE moves the cache.") from error
        return None


def _stem(encoder: Encoder) -> Path:
    return Path(cache_folder(), LITERT_FOLDER, f"{encoder.key}-{_CONVERSION_VERSION}")


def _sound_file(encoder: Encoder) -> Path | None:
    """Returns a file of the encoder that has the checksum in its name. Deletes any that has not."""
    stem = _stem(encoder)
    for path in counted_files(Path(cache_folder()), LITERT_FOLDER, prefix=f"{stem.name}-"):
        with suppress(OSError):
            if path != _path(stem, _checksum_of_file(path)):
                path.unlink()
                continue
            with suppress(OSError):
                path.touch()  # The files that were used longest ago are dropped first.
            return path
    return None


def _open_sound_file(encoder: Encoder) -> LiteRtRuntime | None:
    with suppress(OSError):  # Another process may drop it at any time.
        if path := _sound_file(encoder):
            return open_runtime(path)
    return None


def open_runtime(path: Path | str) -> LiteRtRuntime:
    """Opens as many copies of the file as share the cores evenly, and fit in memory.

    Cores that each have photos of their own never wait for one another.
    """
    most = max(_MOST_BYTES_IN_COPIES // os.path.getsize(path), 1)
    copies = max(
        count for count in range(1, min(most, core_count()) + 1) if core_count() % count == 0
    )
    return LiteRtRuntime({WHOLE_PHOTO_PART: str(path)}, OUTPUTS_WITH_LAST_MAP, copies)


def _convert(encoder: Encoder) -> Path | None:
    """Converts a float32 encoder, and returns its file's path, or None if Keras must run it."""
    stem = _stem(encoder)
    failure_note = Path(f"{stem}.unconvertible")
    if failure_note.exists():
        return None
    # The copy builds blocks of its own, whose memory is free again after this.
    part = replace(encoder).parts()[WHOLE_PHOTO_PART]
    try:
        content = convert_part(part, with_last_map=True)
        path = _path(stem, zlib.crc32(content))
        with storage.atomic_write(str(path)) as draft:
            Path(draft).write_bytes(content)
            _check_agrees(open_runtime(draft), part)
    except Exception as error:  # The converter's type of error is not public.
        if isinstance(error, MemoryError | OSError):
            raise
        _log.info("LiteRT can't convert %s, so TensorFlow runs it.", encoder.config.backbone)
        storage.write_bytes(str(failure_note), str(error).encode(errors="replace"))
        return None
    return path


def _quantise(encoder: Encoder) -> Path:
    """Makes an int8 encoder's file from its float32 file, and returns its path."""
    in_float32 = replace(encoder, config=float32_config(encoder.config))
    float_file = _sound_file(in_float32) or _convert(in_float32)
    if float_file is None:
        raise InputError(
            f"LiteRT can't convert {encoder.config.backbone} here, so it can't compute in int8. "
            "Give --precision=float32."
        )
    assert encoder.backbone
    content = quantise_part(float_file.read_bytes(), encoder.backbone.image_size)
    path = _path(_stem(encoder), zlib.crc32(content))
    storage.write_bytes(str(path), content)
    return path


def _check_agrees(runtime: LiteRtRuntime, part: Part) -> None:
    """Raises an error unless the runtime gives the part's own features of a made-up photo."""
    shape = np.array([1, *part.photo_shape])
    pixels = np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)
    expected = np.asarray(part.function(pixels, {}))
    error = np.linalg.norm(runtime.run(WHOLE_PHOTO_PART, pixels, None) - expected)
    if not error <= _TOLERANCE * np.linalg.norm(expected):
        raise ValueError(f"Its features are off by {error}.")


@contextmanager
def _turn_to_convert(stem: Path) -> Iterator[None]:
    """Waits for other processes that convert the same file, since each takes much memory.

    Nothing depends on their lock, which a network folder may refuse or never release.
    """
    with _ONE_CONVERSION, ExitStack() as held:
        with suppress(OSError):
            held.enter_context(filelock.FileLock(f"{stem}.lock", timeout=_MOST_SECONDS_TO_WAIT))
        yield


def _path(stem: Path, checksum: int) -> Path:
    return Path(f"{stem}-{checksum:08x}.tflite")


def _checksum_of_file(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(_BYTES_A_READ):
            checksum = zlib.crc32(piece, checksum)
    return checksum
