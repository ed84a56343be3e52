"""A keras-hub preset's files, from the local cache when they are there.

Given an hf:// name, keras-hub asks the hub about every file on every load, and without a network
each question waits out its retries. Given a folder, it asks nothing.
"""

import json
import logging
import os
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from nested_mil_tf.backbones.checksums import wrong_files

_HUB = "hf://"
_READ_BY_KERAS_HUB = ["*.json", "*.txt", "*.model", "*.safetensors", "*.weights.h5", "assets/*"]
_PATIENCE_SECONDS = 3
_ANNOUNCED_BYTES = 10**8

_log = logging.getLogger(__name__)


def local_preset(preset: str, revision: str | None = None) -> str:
    """What to give `from_preset`: an hf:// preset's folder in the cache, or any other as it is.

    Downloads only what the cache lacks, and raises the hub client's own errors. With a
    `revision`, the files have that one's checksums, whichever branch they came from.
    """
    if not preset.startswith(_HUB):
        return preset
    repository = preset.removeprefix(_HUB)
    folder = _snapshot(repository, revision, _READ_BY_KERAS_HUB)
    if revision and wrong_files(folder, revision):
        return _repaired(repository, revision, folder)
    return folder


def _repaired(repository: str, revision: str, folder: str) -> str:
    """Downloads the files whose checksums are wrong again, and returns their folder.

    Deleting them would not do: the hub's client would link its shared copy of them back.
    """
    import huggingface_hub as hub

    wrong = wrong_files(folder, revision)
    problem = f"{Path(folder, wrong[0])} does not have the checksum of revision {revision}"
    if not _hub_answers(repository):
        raise ValueError(f"{problem}; run this again where the hub can be reached, to replace it")
    _log.warning("%s, so it is downloaded again.", problem)
    folder = _downloaded(repository, revision, wrong, force=True)
    if wrong_files(folder, revision):
        raise ValueError(
            f"{problem}, even when downloaded again from {hub.constants.ENDPOINT}; set "
            "HF_ENDPOINT to a hub or mirror that has that revision"
        )
    return folder


def preset_json(preset: str, file: str) -> dict[str, Any] | None:
    """One of a preset's descriptions, or None if it has no such file. Fetches no weights."""
    if preset.startswith(_HUB):
        preset = _snapshot(preset.removeprefix(_HUB), None, ["*.json"])
    try:
        path = os.path.join(preset, file) if os.path.isdir(preset) else _fetched(preset, file)
        return json.loads(Path(path).read_bytes())
    except FileNotFoundError:
        return None


def _fetched(preset: str, file: str) -> str:
    from keras_hub.src.utils.preset_utils import get_file

    return get_file(preset, file)


def _snapshot(repository: str, revision: str | None, patterns: list[str]) -> str:
    cached = _cached(repository, revision, patterns)
    if cached and _has_file_list(repository, revision):
        return cached
    # What is left may lack files, or be another revision: the hub knows, if it can be reached.
    cached = cached or _cached(repository, None, patterns)
    if cached and not _hub_answers(repository):
        return cached
    _announce(repository, revision, patterns)
    return _downloaded(repository, revision, patterns)


def _downloaded(
    repository: str, revision: str | None, patterns: list[str], force: bool = False
) -> str:
    import huggingface_hub as hub

    download = partial(
        hub.snapshot_download, repository, allow_patterns=patterns, force_download=force
    )
    try:
        return download(revision=revision)
    except (hub.errors.RevisionNotFoundError, hub.errors.LocalEntryNotFoundError):
        if revision is None:
            raise
        # A mirror may hold only the main branch, which will do if it has the same files.
        return download()


def _cached(repository: str, revision: str | None, patterns: list[str]) -> str | None:
    """None if the cache has nothing, or its list of the repository's files shows a gap."""
    import huggingface_hub as hub

    try:
        return hub.snapshot_download(
            repository, revision=revision, allow_patterns=patterns, local_files_only=True
        )
    except hub.errors.LocalEntryNotFoundError:
        return None


def _has_file_list(repository: str, revision: str | None) -> bool:
    """A cache that was filled one file at a time has none."""
    import huggingface_hub as hub

    try:
        return bool(hub.get_cached_repo_tree(repository, revision=revision))
    except hub.errors.CachedRepoTreeNotFoundError:
        return False


def _hub_answers(repository: str) -> bool:
    import huggingface_hub as hub

    try:
        hub.HfApi().model_info(repository, timeout=_PATIENCE_SECONDS)
    except Exception:  # The HTTP library's errors share no base with the hub's.
        return False
    return True


def _announce(repository: str, revision: str | None, patterns: list[str]) -> None:
    import huggingface_hub as hub

    with suppress(Exception):  # The download itself will say what is wrong.
        info = hub.HfApi().model_info(
            repository, revision=revision, files_metadata=True, timeout=_PATIENCE_SECONDS
        )
        files = [f for f in info.siblings or () if any(fnmatch(f.rfilename, p) for p in patterns)]
        if (size := sum(file.size or 0 for file in files)) >= _ANNOUNCED_BYTES:
            _log.info(
                "Downloading %s from the Hugging Face hub, once: %.1f GB.", repository, size / 2**30
            )
