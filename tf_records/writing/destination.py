"""The folder that records are written to: whether it may be used, its lock, and replacing it.

New files are built in a hidden folder inside it, so the folder itself stays: it may be a link, a
mount point or the current folder.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from tf_records import storage
from tf_records.errors import InputError
from tf_records.inspection.contact_sheet import is_contact_sheet
from tf_records.inspection.data_warnings import WARNINGS_FILE, WARNINGS_HEADER
from tf_records.records import Records
from tf_records.records.revisions import (
    CONTACT_SHEET_FILE,
    DESCRIPTION_FILE,
    INDEX_FILE,
    REJECTIONS_FILE,
    TABLE_FILE,
    read_revisions,
    revision_file,
)
from tf_records.sources.left_out import LEFT_OUT_FILE, LEFT_OUT_HEADER, REJECTIONS_HEADER
from tf_records.tables.write import has_header
from tf_records.writing.shards import SHARD_NAME

_TABLE_HEADERS = {
    REJECTIONS_FILE: REJECTIONS_HEADER,
    LEFT_OUT_FILE: LEFT_OUT_HEADER,
    WARNINGS_FILE: WARNINGS_HEADER,
}
# Keys near the start of these files. Either file with its keys marks a folder as one of records.
_IDENTIFYING_KEYS = {
    INDEX_FILE: (b'{"id": ', b'"unsure_labels": '),
    DESCRIPTION_FILE: (b'"format_version": ', b'"source": ', b'"classes": '),
}
_KEYS_WITHIN_BYTES = 2**16
_APPENDED_NAME = re.compile(r"added-[1-9][0-9]*\.(?P<name>.+)")


def check_destination(folder: str) -> None:
    """Raises for anything that would stop `replacing`, and makes nothing."""
    if not folder:
        raise InputError("--out is empty. Give the records folder to write.")
    _replaceable_files(folder)
    storage.check_writable(folder)
    if storage.exists(folder):
        with _locked(folder):  # Raises if another process is writing there.
            pass


@contextmanager
def replacing(folder: str) -> Iterator[str]:
    """Gives a folder to build in. If the block ends well, its files replace those of `folder`."""
    with (
        _locked(folder),
        storage.explained_failures(folder),
        storage.scratch(storage.join(folder, "new")) as building,
        storage.scratch(storage.join(folder, "old")) as set_aside,
    ):
        storage.make_folder(building)
        yield building
        storage.make_folder(set_aside)
        old_files = _in_order_of_arrival(_replaceable_files(folder))
        new_files = _in_order_of_arrival(storage.names_in(building))
        with ExitStack() as undo:
            _move_files(old_files[::-1], folder, set_aside, undo)
            _move_files(new_files, building, folder, undo)
            undo.pop_all()  # Every move succeeded, so none is undone.


@contextmanager
def locked_records(folder: str) -> Iterator[Records]:
    """Gives the folder's records, which no other process can change during the block."""
    read_revisions(folder)  # Refuses a folder without records, before the lock would make one.
    with _locked(folder):
        yield Records(folder)


@contextmanager
def building_revision(records: Records) -> Iterator[str]:
    """Gives a folder to build the next revision's files in. The records must be locked.

    It first removes what an append that was killed left of that revision.
    """
    folder = records.folder
    with (
        storage.explained_failures(folder),
        storage.scratch(storage.join(folder, "new")) as building,
    ):
        prefix = revision_file(len(records.revisions), "")
        for name in storage.names_in(folder):
            if name.startswith(prefix) and is_appended_file(name):
                storage.remove(storage.join(folder, name))
        storage.make_folder(building)
        yield building


def is_appended_file(name: str) -> bool:
    """Whether an append would give one of its files this name."""
    match = _APPENDED_NAME.fullmatch(name)
    if not match:
        return False
    is_shard = SHARD_NAME.fullmatch(match["name"]) is not None
    return is_shard or match["name"] in (INDEX_FILE, TABLE_FILE, *_TABLE_HEADERS)


def _locked(folder: str) -> AbstractContextManager[None]:
    """Locks the folder for the block, or raises InputError if another process has it."""
    message = (
        f"Another process is writing to {folder}. Wait for it, stop it, or give another --out."
    )
    return storage.locked(folder, message)


def _in_order_of_arrival(names: Sequence[str]) -> list[str]:
    """Returns the names in the order to move them in: the index first, and records.json last.

    The index marks a folder as ours, and records.json marks it as complete. So a folder that a kill
    leaves half filled can be replaced, and is never read. Files leave in the reverse order.
    """
    return sorted(names, key=lambda name: (name != INDEX_FILE, name == DESCRIPTION_FILE))


def _move_files(names: Sequence[str], source: str, target: str, undo: ExitStack) -> None:
    """Moves files between two folders in order, and tells `undo` how to move each back."""
    for name in names:
        before = storage.join(source, name)
        after = storage.join(target, name)
        undo.callback(_move_back, after, before)
        storage.move(before, after)


def _move_back(after: str, before: str) -> None:
    """Undoes a move from `before` to `after`, unless the file never left."""
    if not storage.exists(before):
        storage.move(after, before)


def _replaceable_files(folder: str) -> list[str]:
    """Returns the names in the folder. Raises if one was not written by `records` or `inspect`."""
    names = storage.names_in(folder)
    holds_records = any(_has_identifying_keys(folder, name) for name in _IDENTIFYING_KEYS)
    shards = _first_shards(folder, names) if holds_records else set()
    for name in names:
        is_ours = name in shards or (holds_records and _is_other_file_of_records(folder, name))
        if not is_ours:
            raise InputError(
                f"{folder} holds {name!r}, which `records` did not make, so it is left alone. "
                "Move that away, or give --out a new or empty folder."
            )
    return names


def _has_identifying_keys(folder: str, name: str) -> bool:
    """Whether the folder has this file, with the keys that ours would start with."""
    path = storage.join(folder, name)
    if not storage.is_file(path):
        return False
    start = storage.read_range(path, 0, _KEYS_WITHIN_BYTES)
    return all(key in start for key in _IDENTIFYING_KEYS[name])


def _first_shards(folder: str, names: Sequence[str]) -> set[str]:
    """Returns the names of the shards of revision 0, among the `names` that the folder holds."""
    # Damaged records can be made again, and then the shards' names are all there is to go by.
    with suppress(Exception):
        first = Records(folder, read_revisions(folder)[0].info.fingerprint)
        return {entry.shard for entry in first.entries}
    return set(filter(SHARD_NAME.fullmatch, names))


def _is_other_file_of_records(folder: str, name: str) -> bool:
    """Whether a file is an append's, or a table, picture or index that records come with."""
    path = storage.join(folder, name)
    if name in _TABLE_HEADERS:
        return has_header(path, _TABLE_HEADERS[name])
    if name == CONTACT_SHEET_FILE:
        return is_contact_sheet(path)
    return name in (INDEX_FILE, DESCRIPTION_FILE) or is_appended_file(name)
