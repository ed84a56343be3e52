"""`--memory`: the photos that `predict` and `serve` have seen, whatever model they used.

It is one SQLite file. A case is checked and added in one transaction, so a kill loses at most
that case, and of two writers with the same photo, the later finds the earlier.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from nested_mil_tf.checks.palette import palette
from nested_mil_tf.checks.photo_index import Described, PhotoIndex, Reuse
from tf_records import storage
from tf_records.bag import Bag, Photo
from tf_records.errors import InputError
from tf_records.sources.names import listing

_FILE, _FORMAT_VERSION = "memory.sqlite", 1
_MOST_WAIT_SECONDS = 300
_TABLES = (
    "CREATE TABLE IF NOT EXISTS photos (number INTEGER PRIMARY KEY AUTOINCREMENT, bag_id BLOB, "
    "name BLOB, prints BLOB, picture BLOB)",
    "CREATE TABLE IF NOT EXISTS forgettings (cases INTEGER)",
)
# A name that is not UTF-8 reaches Python with lone surrogates in it.
_ANY_TEXT = "surrogatepass"


class Memory(PhotoIndex):
    def __init__(self, folder: str) -> None:
        super().__init__()
        if not folder or "://" in folder:
            raise InputError(f"--memory={folder} is not a folder on this machine. Give one.")
        os.makedirs(folder, exist_ok=True)
        self._path = os.path.join(folder, _FILE)
        self._file = sqlite3.connect(
            self._path, _MOST_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._numbers, self._forgettings = list[int](), 0
        with self._alone():
            (version,) = self._file.execute("PRAGMA user_version").fetchone()
            storage.check_format_version(self._path, version or 1, _FORMAT_VERSION)
            for statement in (*_TABLES, f"PRAGMA user_version = {_FORMAT_VERSION}"):
                self._file.execute(statement)

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._file.close()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        try:
            self._file.execute("BEGIN IMMEDIATE")
            with self._file:
                yield
        except sqlite3.Error as error:
            raise InputError(f"--memory: {self._path} can't be used ({error}).") from error

    def check_and_add(self, bag: Bag, bar: float) -> list[Reuse]:
        """A case that comes again is no reuse of itself, nor of the cases that came after it."""
        photos = [(own, own.content) for own in bag.photos if isinstance(own.content, bytes)]
        described = Described(np.array([palette(own) for _, own in photos]), np.zeros(len(photos)))
        with self._alone():
            self._catch_up()
            own_keys = self._own_keys(bag, described)
            is_known = [any(self._holds(key, photo) for key in own_keys) for photo, _ in photos]
            later = set(self._entries.cases[min(own_keys) :]) if own_keys else set()
            found = self.reuses(bag, described, bar)
            for at, (photo, content) in enumerate(photos):
                if not is_known[at]:
                    sketch = self._sketch(content)
                    prints = np.array([described.prints[at], sketch.outlines[0]], "f2").tobytes()
                    names = [own.encode(errors=_ANY_TEXT) for own in (bag.id, photo.name)]
                    self._file.execute(
                        "INSERT INTO photos VALUES (NULL, ?, ?, ?, ?)",
                        (*names, prints, sketch.encoded),
                    )
        return [own for own in found if not (is_known[own.position] and own.case in later)]

    def forget(self, cases: Sequence[str]) -> int:
        """Returns how many photos are gone. Their bytes are overwritten."""
        self._file.execute("PRAGMA secure_delete = ON")
        with self._alone():
            delete = "DELETE FROM photos WHERE bag_id = ?"
            counts = {
                c: self._file.execute(delete, [c.encode(errors=_ANY_TEXT)]).rowcount for c in cases
            }
            if unknown := [case for case, count in counts.items() if not count]:
                raise InputError(
                    f"{self._path} has no case {listing(unknown)}, so none is forgotten."
                )
            self._file.execute("INSERT INTO forgettings VALUES (?)", [len(counts)])
        return sum(counts.values())

    @staticmethod
    def exists(folder: str) -> bool:
        return os.path.isfile(os.path.join(folder, _FILE))

    def _catch_up(self) -> None:
        """With what any writer has added or forgotten."""
        (forgettings,) = self._file.execute("SELECT count(*) FROM forgettings").fetchone()
        if forgettings != self._forgettings:
            super().__exit__()
            super().__init__()
            self._numbers, self._forgettings = [], forgettings
        newer = "SELECT number, bag_id, name, prints FROM photos WHERE number > ? ORDER BY number"
        for number, case, name, prints in self._file.execute(newer, self._numbers[-1:] or [0]):
            its_print, outline = np.frombuffer(prints, np.float16).astype(np.float32).reshape(2, -1)
            self._list(
                case.decode(errors=_ANY_TEXT), name.decode(errors=_ANY_TEXT), its_print, outline
            )
            self._numbers.append(number)

    def picture(self, key: int) -> bytes:
        asked = "SELECT picture FROM photos WHERE number = ?"
        return self._file.execute(asked, [self._numbers[key]]).fetchone()[0]

    def _holds(self, key: int, photo: Photo) -> bool:
        return self._sketch(photo.content).is_kept_as(self.picture(key))
