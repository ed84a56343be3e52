"""The memory's file, which any number of processes on one machine share.

Whatever belongs together is written in one transaction, so a kill or a full disk loses at most
that. It uses SQLite's rollback journal: a write-ahead log would keep a forgotten case's bytes.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from tf_records import storage
from tf_records.errors import InputError

_FILE = "memory.sqlite"
_FORMAT_VERSION = 2
_MOST_WAIT_SECONDS = 300
# A name that is not UTF-8 reaches Python with lone surrogates in it.
_ANY_TEXT = "surrogatepass"

# Version 1 had only the first two tables. Creating the others is all the migration that it needs.
_TABLES = (
    # A small grey copy of each photo, and its fingerprints.
    "photos (number INTEGER PRIMARY KEY AUTOINCREMENT, bag_id BLOB, name BLOB, prints BLOB, "
    "picture BLOB)",
    # A row for each call of `forget`. A new row tells other processes to read the photos again.
    "forgettings (cases INTEGER)",
    # The photo that the one with the number `copy` was found to be a copy of.
    "originals (copy INTEGER PRIMARY KEY, bag_id BLOB, name BLOB, likeness REAL, picture BLOB)",
    # The revisions of records whose photos have been added.
    "records (fingerprint TEXT PRIMARY KEY)",
    "answers (number INTEGER PRIMARY KEY AUTOINCREMENT, bag_id BLOB, time REAL, reasons TEXT, "
    "content TEXT, cells TEXT)",
    # The other cases that an answer or its card names, for having had a photo first.
    "mentions (answer INTEGER, bag_id BLOB)",
    # What a reviewer is asked, for each model: a `Questionnaire`.
    "questionnaires (number INTEGER PRIMARY KEY, description TEXT UNIQUE)",
    # An answer that needs a person. Only this table's rows change, and they follow from the others.
    "queue (answer INTEGER PRIMARY KEY, bag_id BLOB, time REAL, questionnaire INTEGER, "
    "reasons TEXT, is_spot_check INTEGER, tier INTEGER, priority REAL, state TEXT, "
    "decision INTEGER, holder TEXT, reviewer TEXT, held_until REAL)",
    "cards (answer INTEGER PRIMARY KEY, saved_cells TEXT, card TEXT)",
    "kept_photos (answer INTEGER, position INTEGER, view BLOB, name BLOB, prepared BLOB, "
    "large BLOB, PRIMARY KEY (answer, position))",
    "decisions (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT, answer INTEGER, time REAL, "
    "reviewer TEXT, verdict TEXT, overrules INTEGER, answers TEXT, agreements TEXT, note TEXT)",
)
_INDEXES = (
    "photos_by_case ON photos (bag_id)",
    "answers_by_case ON answers (bag_id)",
    "queue_by_case ON queue (bag_id)",
    "queue_by_holder ON queue (holder) WHERE holder IS NOT NULL",
    "queue_in_order ON queue (state, is_spot_check, tier DESC, priority DESC, answer)",
    "decisions_by_answer ON decisions (answer)",
)


class MemoryFailure(InputError):
    """Says that the file can't be read or written, as on a full disk."""


class Database:
    """One connection to a memory. It is a context manager, which closes it."""

    def __init__(self, folder: str) -> None:
        """Opens the memory in this folder, and makes it if there is none."""
        if not folder or "://" in folder:
            raise InputError(f"--memory={folder} is not a folder on this machine. Give one.")
        os.makedirs(folder, exist_ok=True)
        self.path = os.path.join(folder, _FILE)
        with self._explained_failures():
            self._connection = sqlite3.connect(
                self.path, _MOST_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connection.row_factory = sqlite3.Row
            # In every writer, since adding a row can move others, and would leave their bytes.
            self.execute("PRAGMA secure_delete = ON")
            # Most openings need no write lock, and so wait for no other process's batch.
            if self._version() != _FORMAT_VERSION:
                self._create_or_convert()

    @classmethod
    def existing(cls, folder: str) -> Self:
        """Opens a memory, and refuses a folder that has none."""
        if not holds_memory(folder):
            raise InputError(
                f"--memory={folder} holds no memory. Give the folder that `predict`, `serve` or "
                "`records` had."
            )
        return cls(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def execute(self, statement: str, values: Sequence[object] = ()) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    def execute_for_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(statement, rows)

    def value(self, query: str, values: Sequence[object] = ()) -> Any:
        """Returns the first cell of a query's first row, or None if it has no row."""
        row = self.execute(query, values).fetchone()
        return None if row is None else row[0]

    def insert(self, table: str, **cells: object) -> int:
        """Adds a row, and returns its number."""
        marks = ", ".join("?" * len(cells))
        statement = f"INSERT INTO {table} ({', '.join(cells)}) VALUES ({marks})"
        number = self.execute(statement, list(cells.values())).lastrowid
        assert number
        return number

    @contextmanager
    def transaction(self, writes: bool = True) -> Iterator[None]:
        """Runs the block as one transaction. One that `writes` waits for the other writers."""
        with self._explained_failures():
            self.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            with self._connection:
                yield

    def _version(self) -> int:
        """Returns the file's format version, which is 0 for a new one."""
        return self.value("PRAGMA user_version")

    def _create_or_convert(self) -> None:
        with self.transaction():
            storage.check_format_version(self.path, self._version(), _FORMAT_VERSION)
            for table in _TABLES:
                self.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            for index in _INDEXES:
                self.execute(f"CREATE INDEX IF NOT EXISTS {index}")
            self.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")

    @contextmanager
    def _explained_failures(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise MemoryFailure(f"--memory: {self.path} can't be used ({error}).") from error


def holds_memory(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, _FILE))


def encoded(text: str) -> bytes:
    """Returns an id or a name as the tables hold it."""
    return text.encode(errors=_ANY_TEXT)


def decoded(stored: bytes) -> str:
    return stored.decode(errors=_ANY_TEXT)
