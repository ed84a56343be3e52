"""The files of a records folder, and records.json, which lists the folder's revisions.

The first source makes revision 0, and each append makes one more. An append only adds files, so
every revision can still be opened. Only erasing a case changes an earlier one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tf_records import storage
from tf_records.errors import InputError
from tf_records.migrations.records import records_json
from tf_records.schema import RecordsInfo, Schema

FORMAT_VERSION = 4

DESCRIPTION_FILE = "records.json"
CONTACT_SHEET_FILE = "contact_sheet.png"
# Each revision has its own of these, named by `revision_file`.
INDEX_FILE = "index.jsonl"
TABLE_FILE = "table.json"
REJECTIONS_FILE = "rejections.csv"


@dataclass(frozen=True)
class Revision:
    """The records as they were after their first source, or after one append."""

    info: RecordsInfo
    schema: Schema
    index_version: int = FORMAT_VERSION
    """The format of the index that this revision wrote, which no later one rewrites."""
    leaking_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By a target's name, the input columns that give it away. Earlier formats kept none."""
    erased_positions: Sequence[int] = field(default_factory=list)
    """Where the cases that have been erased since were, among those that it had when written."""
    erasing: Sequence[str] = field(default_factory=list)
    """The ids of erased cases that its files may still hold. They are not read."""

    @property
    def stored_positions(self) -> np.ndarray:
        """Returns [bags]: each case's position before any was erased, by which a run knows it."""
        count = self.info.bag_count + len(self.erased_positions)
        return np.delete(np.arange(count), list(self.erased_positions))


@dataclass(frozen=True)
class _Header:
    """What records.json has in every version."""

    format_version: int


@dataclass(frozen=True)
class _DescriptionFile(_Header):
    """The content of records.json."""

    revisions: list[Revision]


def revision_file(number: int, name: str) -> str:
    """Returns what a revision calls a file: `name` in revision 0, and added-1.`name` in 1."""
    return f"added-{number}.{name}" if number else name


def read_revisions(folder: str) -> list[Revision]:
    """Returns the folder's revisions, the oldest first, without reading any index."""
    path = storage.join(folder, DESCRIPTION_FILE)
    if not storage.exists(path):
        raise InputError(
            f"{folder} holds no finished records ({DESCRIPTION_FILE} is missing). Make them "
            f"with: nested-mil records --source=PATH --out={folder}"
        )
    stored = storage.read_json(path)
    version = storage.from_json(stored, _Header, path).format_version
    storage.check_format_version(path, version, FORMAT_VERSION)
    if version < FORMAT_VERSION:
        stored = records_json(stored, path, storage.join(folder, INDEX_FILE))
    revisions = storage.from_json(stored, _DescriptionFile, path).revisions
    if not revisions:
        raise storage.damaged(path, "it lists no revision")
    return revisions


def write_revisions(folder: str, revisions: Sequence[Revision]) -> None:
    """Writes records.json, which makes a new revision take effect. Write its other files first."""
    content = _DescriptionFile(FORMAT_VERSION, list(revisions))
    storage.write_json(storage.join(folder, DESCRIPTION_FILE), storage.to_json(content))
