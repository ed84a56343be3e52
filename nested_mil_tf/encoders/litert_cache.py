"""Keeps a frozen backbone's LiteRT file in the cache, so that later commands need no TensorFlow.

A file's name holds its encoder's key and its own checksum. One that is damaged is made again.
"""

import logging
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
from nested_mil_tf.encoders.litert_files import convert_part
from nested_mil_tf.encoders.quantised import in_int8
from nested_mil_tf.storage import cache_folder
from tf_records import storage

# Raise it when the same encoder would be converted to another file.
_CONVERSION_VERSION = 2
_BYTES_A_READ = 2**20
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
    cache = Path(cache_folder())
    stem = cache / LITERT_FOLDER / f"{encoder.key}-{_CONVERSION_VERSION}"
    if runtime := _open_sound_file(encoder, cache, stem):
        return runtime
    try:
        storage.check_writable(str(stem))
        with _turn_to_convert(stem):
            # Another process or thread may have converted it while this one waited.
            return _open_sound_file(encoder, cache, stem) or _convert(encoder, cache, stem)
    except OSError as error:
        if in_int8(encoder.config):
            raise OSError(f"{error} NESTED_MIL_CACHE moves the cache.") from error
        return None


def _open_sound_file(encoder: Encoder, cache: Path, stem: Path) -> LiteRtRuntime | None:
    """Opens a file of this stem that has the checksum in its name, and deletes any that has not."""
    for path in counted_files(cache, LITERT_FOLDER, prefix=f"{stem.name}-"):
        with suppress(OSError):
            if path != _path(stem, _checksum_of_file(path)):
                path.unlink()
                continue
            with suppress(OSError):
                path.touch()  # The files that were used longest ago are dropped first.
            return _open(encoder, str(path))
    return None


def _open(encoder: Encoder, path: str) -> LiteRtRuntime:
    if in_int8(encoder.config):
        return LiteRtRuntime({WHOLE_PHOTO_PART: path})
    return LiteRtRuntime({WHOLE_PHOTO_PART: path}, OUTPUTS_WITH_LAST_MAP)


def _convert(encoder: Encoder, cache: Path, stem: Path) -> LiteRtRuntime | None:
    """Converts the encoder, keeps its file, and opens it. Returns None if Keras must run it."""
    quantised = in_int8(encoder.config)
    failure_note = Path(f"{stem}.unconvertible")
    if failure_note.exists():
        return None
    limit = size_limit()
    # The copy builds blocks of its own, whose memory is free again after this.
    in_float32 = replace(encoder, config=replace(encoder.config, precision="float32"))
    part = in_float32.parts()[WHOLE_PHOTO_PART]
    try:
        content = convert_part(part, encoder.config, quantised, with_last_map=not quantised)
        path = str(_path(stem, zlib.crc32(content)))
        with storage.atomic_write(path) as draft:
            Path(draft).write_bytes(content)
            if not quantised:
                _check_agrees(_open(encoder, draft), part)
    except Exception as error:  # The converter's type of error is not public.
        if quantised or isinstance(error, MemoryError | OSError):
            raise
        _log.info("LiteRT can't convert %s, so TensorFlow runs it.", encoder.config.backbone)
        storage.write_bytes(str(failure_note), str(error).encode(errors="replace"))
        return None
    runtime = _open(encoder, path)
    drop_oldest(cache, limit)
    return runtime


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
