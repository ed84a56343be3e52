"""Finds a keras-hub preset's files, in the local cache when they are there.

Given an hf:// name, keras-hub asks the hub about every file on every load, and without a network
each question waits out its retries. Given a folder, it asks nothing.

The hub's client is slow to import, and a light install lacks it, so it is imported where used.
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

_HUB_SCHEME = "hf://"
_READ_BY_KERAS_HUB = ["*.json", "*.txt", "*.model", "*.safetensors", "*.weights.h5", "assets/*"]
_PATIENCE_SECONDS = 3
_FEWEST_ANNOUNCED_BYTES = 10**8

_log = logging.getLogger(__name__)


def local_preset(preset: str, revision: str | None = None) -> str:
    """Returns what to give `from_preset`: an hf:// preset's local folder, or any other as it is.

    It downloads only what the cache lacks, and passes on the errors of the hub's client. Given a
    `revision`, the files have that one's checksums, whichever branch they came from.
    """
    if not preset.startswith(_HUB_SCHEME):
        return preset
    repository = preset.removeprefix(_HUB_SCHEME)
    folder = _snapshot(repository, revision, _READ_BY_KERAS_HUB)
    if revision and wrong_files(folder, revision):
        return _repair(repository, revision, folder)
    return folder


def preset_json(preset: str, file_name: str) -> dict[str, Any] | None:
    """Returns one of a preset's JSON files, or None if it has no such file. Fetches no weights."""
    if preset.startswith(_HUB_SCHEME):
        preset = _snapshot(preset.removeprefix(_HUB_SCHEME), None, ["*.json"])
    try:
        if os.path.isdir(preset):
            path = os.path.join(preset, file_name)
        else:
            from keras_hub.src.utils.preset_utils import get_file

            path = get_file(preset, file_name)
        return json.loads(Path(path).read_bytes())
    except FileNotFoundError:
        return None


def _snapshot(repository: str, revision: str | None, patterns: list[str]) -> str:
    """Returns a folder with the files that match `patterns`, and asks the hub only if it must."""
    folder = _cached_folder(repository, revision, patterns)
    if folder and _has_file_list(repository, revision):
        return folder
    # Without that list a cached folder may lack files, and the main branch's may be of another
    # revision. Such a folder is used only if the hub can't be reached.
    folder = folder or _cached_folder(repository, None, patterns)
    if folder and not _hub_answers(repository):
        return folder
    _announce_large_download(repository, revision, patterns)
    return _download(repository, revision, patterns)


def _repair(repository: str, revision: str, folder: str) -> str:
    """Downloads the files whose checksums are wrong again, and returns their folder.

    Deleting them would not do: the hub's client would link its shared copy of them back.
    """
    import huggingface_hub as hub

    wrong_names = wrong_files(folder, revision)
    problem = f"{Path(folder, wrong_names[0])} does not have the checksum of revision {revision}"
    if not _hub_answers(repository):
        raise ValueError(f"{problem}; run this again where the hub can be reached, to replace it")
    _log.warning("%s, so it is downloaded again.", problem)
    folder = _download(repository, revision, wrong_names, force=True)
    if wrong_files(folder, revision):
        raise ValueError(
            f"{problem}, even when downloaded again from {hub.constants.ENDPOINT}; set "
            "HF_ENDPOINT to a hub or mirror that has that revision"
        )
    return folder


def _download(
    repository: str, revision: str | None, patterns: list[str], force: bool = False
) -> str:
    """Downloads the files that match `patterns`, cached ones too if `force`, to a folder."""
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


def _cached_folder(repository: str, revision: str | None, patterns: list[str]) -> str | None:
    """Returns the local cache's folder of these files, without asking the hub.

    It is None if the cache has nothing, or if its list of the repository's files shows that a
    wanted one is missing.
    """
    import huggingface_hub as hub

    try:
        return hub.snapshot_download(
            repository, revision=revision, allow_patterns=patterns, local_files_only=True
        )
    except hub.errors.LocalEntryNotFoundError:
        return None


def _has_file_list(repository: str, revision: str | None) -> bool:
    """Whether the cache has the list of the repository's files, which shows if any is missing.

    A cache that was filled file by file has no such list.
    """
    import huggingface_hub as hub

    try:
        return bool(hub.get_cached_repo_tree(repository, revision=revision))
    except hub.errors.CachedRepoTreeNotFoundError:
        return False


def _hub_answers(repository: str) -> bool:
    """Whether the hub can be reached within a few seconds, and knows the repository."""
    import huggingface_hub as hub

    try:
        hub.HfApi().model_info(repository, timeout=_PATIENCE_SECONDS)
    except Exception:  # The HTTP library's errors share no base with the hub's.
        return False
    return True


def _announce_large_download(repository: str, revision: str | None, patterns: list[str]) -> None:
    """Logs the size of the files that match `patterns`, if the user will notice the wait."""
    import huggingface_hub as hub

    with suppress(Exception):  # The download itself will say what is wrong.
        info = hub.HfApi().model_info(
            repository, revision=revision, files_metadata=True, timeout=_PATIENCE_SECONDS
        )
        size = 0
        for file in info.siblings or ():
            if any(fnmatch(file.rfilename, pattern) for pattern in patterns):
                size += file.size or 0
        if size >= _FEWEST_ANNOUNCED_BYTES:
            _log.info(
                "Downloading %s from the Hugging Face hub, once: %.1f GB.", repository, size / 2**30
            )
