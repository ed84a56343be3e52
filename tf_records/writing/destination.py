"""The folder that records are written to: whether it may be used, and replacing what it holds.

New records are built in a hidden folder inside it, so the folder itself stays: it may be a link,
a mount point or the current folder.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from tf_records import storage
from tf_records.errors import InputError
from tf_records.inspection.contact_sheet import is_contact_sheet
from tf_records.inspection.data_warnings import WARNINGS_FILE, WARNINGS_HEADER
from tf_records.records import (
    CONTACT_SHEET_FILE,
    DESCRIPTION_FILE,
    INDEX_FILE,
    REJECTIONS_FILE,
    TABLE_FILE,
    Records,
    added_name,
)
from tf_records.sources.left_out import LEFT_OUT_FILE, LEFT_OUT_HEADER
from tf_records.tables.write import REJECTIONS_HEADER, has_header
from tf_records.writing.shards import SHARD_NAME

_TABLES = {
    REJECTIONS_FILE: REJECTIONS_HEADER,
    LEFT_OUT_FILE: LEFT_OUT_HEADER,
    WARNINGS_FILE: WARNINGS_HEADER,
}
# Keys in the first line of an index, and in a description. Either file marks a records folder.
_SIGNS = {
    INDEX_FILE: (b'{"id": ', b'"unsure_labels": '),
    DESCRIPTION_FILE: (b'"format_version": ', b'"source": ', b'"method": ', b'"classes": '),
}
_SIGNS_WITHIN_BYTES = 2**16


def check_destination(folder: str) -> None:
    """Refuses what would stop `replacing`, and makes nothing."""
    if not folder:
        raise InputError("--out is empty. Give the records folder to write.")
    _earlier_files(folder)
    storage.check_writable(folder)
    if storage.exists(folder):
        with storage.locked(folder, _taken(folder)):
            pass


@contextmanager
def replacing(folder: str) -> Iterator[str]:
    """Gives a folder to build in. If the block ends well, its files replace those of `folder`."""
    with (
        storage.locked(folder, _taken(folder)),
        storage.explained_failures(folder),
        storage.scratch(storage.join(folder, "new")) as building,
        storage.scratch(storage.join(folder, "old")) as aside,
    ):
        storage.make_folder(building)
        yield building
        storage.make_folder(aside)
        with ExitStack() as undo:
            _move(_in_order(_earlier_files(folder))[::-1], folder, aside, undo)
            _move(_in_order(storage.names_in(building)), building, folder, undo)
            undo.pop_all()


@contextmanager
def adding(folder: str) -> Iterator[tuple[Records, str]]:
    """Gives the records, which no one else can now change, and a folder to build in."""
    Records(folder)  # Refuses a folder without records, before the lock would make one.
    with (
        storage.locked(folder, _taken(folder)),
        storage.explained_failures(folder),
        storage.scratch(storage.join(folder, "new")) as building,
    ):
        records = Records(folder)
        unfinished = added_name(len(records.earlier) + 1, "")
        for name in storage.names_in(folder):
            if name.startswith(unfinished) and is_added(name):
                storage.remove(storage.join(folder, name))
        storage.make_folder(building)
        yield records, building


def is_added(name: str) -> bool:
    number, _, own = name.removeprefix("added-").partition(".")
    is_ours = SHARD_NAME.fullmatch(own) or own in (INDEX_FILE, TABLE_FILE, *_TABLES)
    return bool(is_ours and number.isdecimal() and name == added_name(int(number), own))


def _in_order(names: Sequence[str]) -> list[str]:
    """The index first, since it marks the others as ours; last the sign that they are whole."""
    return sorted(names, key=lambda name: (name != INDEX_FILE, name == DESCRIPTION_FILE))


def _move(names: Sequence[str], source: str, target: str, undo: ExitStack) -> None:
    for name in names:
        before, after = storage.join(source, name), storage.join(target, name)
        undo.callback(_move_back, after, before)
        storage.move(before, after)


def _move_back(after: str, before: str) -> None:
    if not storage.exists(before):
        storage.move(after, before)


def _earlier_files(folder: str) -> list[str]:
    """All that the folder holds, if `records` and `inspect` wrote it all."""
    names = storage.names_in(folder)
    holds_records = any(_has_signs(folder, name) for name in _SIGNS)
    shards = _shards(folder, names) if holds_records else set()
    for name in names:
        if not (name in shards or (holds_records and _accompanies_shards(folder, name))):
            raise InputError(
                f"{folder} holds {name!r}, which `records` did not make, so it is left alone. "
                "Move that away, or give --out a new or empty folder."
            )
    return names


def _has_signs(folder: str, name: str) -> bool:
    path = storage.join(folder, name)
    start = storage.read_range(path, 0, _SIGNS_WITHIN_BYTES) if storage.is_file(path) else b""
    return all(sign in start for sign in _SIGNS[name])


def _shards(folder: str, names: Sequence[str]) -> set[str]:
    # Damaged records can be made again, and then the shards' names are all there is to go by.
    with suppress(Exception):
        return {entry.shard for entry in Records(folder).as_first_written().entries}
    return set(filter(SHARD_NAME.fullmatch, names))


def _accompanies_shards(folder: str, name: str) -> bool:
    path = storage.join(folder, name)
    if is_added(name):
        return True
    if name in _TABLES:
        return has_header(path, _TABLES[name])
    return is_contact_sheet(path) if name == CONTACT_SHEET_FILE else name in _SIGNS


def _taken(folder: str) -> str:
    return f"Another process is writing to {folder}. Wait for it, stop it, or give another --out."
