"""The numbered folders that exports of either format lie in. Imports no TensorFlow."""

from collections.abc import Iterator
from contextlib import contextmanager

from tf_records import storage
from tf_records.errors import InputError

SAVED_MODEL_FILE = "saved_model.pb"
LITE_FILE = "nested_mil_lite.json"


def check_destination(folder: str) -> None:
    """Raises an InputError if an export can't be written into this folder. Creates nothing."""
    if not folder:
        raise InputError("--out is empty. Give the folder to export to.")
    if _is_export(folder):
        kind = "light export" if is_lite(folder) else "SavedModel"
        raise InputError(f"{folder} is itself a {kind}. Give --out the folder above it.")
    storage.check_writable(folder)


@contextmanager
def draft_folder(folder: str) -> Iterator[str]:
    """Gives a hidden folder inside `folder` to write an export in.

    Unless it has been moved away by the end, as a finished export is, it is deleted.
    """
    with storage.explained_failures(folder), storage.scratch(storage.join(folder, "new")) as draft:
        yield draft


def move_to_next_version(draft: str, folder: str) -> str:
    """Makes the draft the next numbered version in `folder`, and returns its path.

    Two exports may run at once and pick the same number. A folder can't be moved onto one that has
    files, so the second move fails, and that export tries the next number.
    """
    while True:
        latest = max(map(int, _versions(folder)), default=0)
        path = storage.join(folder, str(latest + 1))
        try:
            storage.move(draft, path)
        except OSError:
            if not _is_export(path):
                raise
        else:
            return path


def newest_export(folder: str) -> str:
    """Returns the newest version in `folder`, or `folder` if it is an export or holds none."""
    if _is_export(folder):
        return folder
    for version in reversed(_versions(folder)):
        path = storage.join(folder, version)
        if storage.is_folder(path):
            return path
    return folder


def is_lite(folder: str) -> bool:
    """Whether `folder`, or the newest version in it, is a light export."""
    return storage.exists(storage.join(newest_export(folder), LITE_FILE))


def holds_export(folder: str) -> bool:
    """Whether `folder`, or the newest version in it, is an export of either format."""
    return _is_export(newest_export(folder))


def _is_export(folder: str) -> bool:
    names = storage.names_in(folder)
    return SAVED_MODEL_FILE in names or LITE_FILE in names


def _versions(folder: str) -> list[str]:
    """Returns the names in `folder` that are numbers, oldest first."""
    return sorted(filter(str.isdecimal, storage.names_in(folder)), key=int)
