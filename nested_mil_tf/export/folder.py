"""The numbered folders that exports of either format lie in. Imports no TensorFlow."""

from tf_records import storage
from tf_records.errors import InputError

GRAPH_FILE, LITE_FILE = "saved_model.pb", "nested_mil_lite.json"
INTERFACE_FILE = ("assets.extra", "nested_mil.json")


def check_destination(folder: str) -> None:
    """Refuses what would stop an export, and makes nothing."""
    if not folder:
        raise InputError("--out is empty. Give the folder to export to.")
    if _is_export(folder):
        kind = "light export" if is_lite(folder) else "SavedModel"
        raise InputError(f"{folder} is itself a {kind}. Give --out the folder above it.")
    storage.check_writable(folder)


def move_to_next_version(building: str, folder: str) -> str:
    """A folder can't be moved onto a full one, so of two exports only one gets each number."""
    while True:
        path = storage.join(folder, str(max(map(int, _numbered(folder)), default=0) + 1))
        try:
            storage.move(building, path)
        except OSError:
            if not _is_export(path):
                raise
        else:
            return path


def newest(folder: str) -> str:
    """An export's own folder, or the last of those in it."""
    numbered = (storage.join(folder, name) for name in _numbered(folder)[::-1])
    return folder if _is_export(folder) else next(filter(storage.is_folder, numbered), folder)


def is_lite(folder: str) -> bool:
    return storage.exists(storage.join(newest(folder), LITE_FILE))


def _is_export(folder: str) -> bool:
    return not {GRAPH_FILE, LITE_FILE}.isdisjoint(storage.names_in(folder))


def _numbered(folder: str) -> list[str]:
    """The names that are versions, oldest first."""
    return sorted(filter(str.isdecimal, storage.names_in(folder)), key=int)
