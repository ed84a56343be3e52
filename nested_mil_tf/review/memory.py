"""`--memory`: the photos that `predict` and `serve` have seen, whatever model they used.

It is one SQLite file. A case is checked and added in one transaction, so a kill loses at most
that case, and of two writers with the same photo, the later finds the earlier.

It keeps the order in which cases brought their photos, and the original of each photo that was
found to be a copy. So a case that is asked about again gets the same answer.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from nested_mil_tf.review.palette import described_by_colours
from nested_mil_tf.review.photo_index import PhotoIndex, Reuse, content_of, one_for_each_photo
from tf_records import storage
from tf_records.bag import Bag, Photo
from tf_records.errors import InputError
from tf_records.sources.names import listing

_FILE, _FORMAT_VERSION = "memory.sqlite", 2
_MOST_WAIT_SECONDS = 300
_TABLES = (
    "CREATE TABLE IF NOT EXISTS photos (number INTEGER PRIMARY KEY AUTOINCREMENT, bag_id BLOB, "
    "name BLOB, prints BLOB, picture BLOB)",
    "CREATE TABLE IF NOT EXISTS forgettings (cases INTEGER)",
    # Version 1 lacks this table, and gains it when it is opened. `copy` is a photo's number.
    "CREATE TABLE IF NOT EXISTS originals (copy INTEGER PRIMARY KEY, bag_id BLOB, name BLOB, "
    "likeness REAL, picture BLOB)",
)
# A name that is not UTF-8 reaches Python with lone surrogates in it.
_ANY_TEXT = "surrogatepass"


class _Original(NamedTuple):
    """The photo that a remembered one was copied from."""

    case: str
    photo: str
    likeness: float
    picture: bytes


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

    def check_and_add(
        self, bag: Bag, bar: float, found_elsewhere: Sequence[Reuse] = ()
    ) -> list[Reuse]:
        """Keeps the case's photos, and returns the original of each that is a copy.

        `found_elsewhere` are the matches of other indices, which the memory may know to be later.
        """
        described = described_by_colours(bag)
        with self._alone():
            self._catch_up()
            matches = [*self.matches(bag, described, bar), *found_elsewhere]
            matches.sort(key=lambda match: not match.in_records)
            numbers = [
                self._number_of(bag.id, content_of(photo)) or self._insert(bag.id, photo, its_print)
                for photo, its_print in zip(bag.photos, described.prints, strict=True)
            ]
            reuses = []
            for position, number in enumerate(numbers):
                if not self._original_of(number):
                    for match in matches:
                        if match.position == position and self._came_first(match, bag.id, number):
                            self._note_original(number, match)
                            break
                if original := self._original_of(number):
                    reuses.append(Reuse(position, *original))
        return one_for_each_photo(reuses)

    def _number_of(self, case: str, content: bytes) -> int | None:
        """Returns the number under which this case first brought this very photo, if it has."""
        for key in self._keys.get(case, ()):
            if self._holds(key, content):
                return self._numbers[key]
        return None

    def _insert(self, case: str, photo: Photo, its_print: np.ndarray) -> int:
        """Adds a photo to the file, and returns its number."""
        sketch = self._sketch(content_of(photo))
        prints = np.array([its_print, sketch.outlines[0]], np.float16).tobytes()
        row = (_encoded(case), _encoded(photo.name), prints, sketch.encoded)
        number = self._file.execute("INSERT INTO photos VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
        assert number
        return number

    def _came_first(self, match: Reuse, case: str, number: int) -> bool:
        """Whether the matched photo may have been there before the photo `number` of `case`."""
        matched_number = self._number_of(match.case, match.picture)
        if matched_number is None:
            return True
        arrived_first = matched_number < number
        original = self._original_of(matched_number)
        was_copied_from_case = original is not None and original.case == case
        if match.in_records:
            # The records may have had their photo long before it reached the memory.
            return arrived_first or not was_copied_from_case
        return arrived_first and not was_copied_from_case

    def _original_of(self, number: int) -> _Original | None:
        query = "SELECT bag_id, name, likeness, picture FROM originals WHERE copy = ?"
        row = self._file.execute(query, [number]).fetchone()
        if row is None:
            return None
        case, name, likeness, picture = row
        return _Original(_decoded(case), _decoded(name), likeness, picture)

    def _note_original(self, number: int, match: Reuse) -> None:
        picture = self._sketch(match.picture).encoded
        row = (number, _encoded(match.case), _encoded(match.photo), match.likeness, picture)
        self._file.execute("INSERT INTO originals VALUES (?, ?, ?, ?, ?)", row)

    def forget(self, cases: Sequence[str]) -> int:
        """Returns how many photos are gone. Their bytes are overwritten."""
        self._file.execute("PRAGMA secure_delete = ON")
        with self._alone():
            photo_count, unknown = 0, []
            for case in cases:
                named = {"case": _encoded(case)}
                originals = self._file.execute(
                    "DELETE FROM originals WHERE bag_id = :case "
                    "OR copy IN (SELECT number FROM photos WHERE bag_id = :case)",
                    named,
                )
                photos = self._file.execute("DELETE FROM photos WHERE bag_id = :case", named)
                photo_count += photos.rowcount
                if not (photos.rowcount or originals.rowcount):
                    unknown.append(case)
            if unknown:
                raise InputError(
                    f"{self._path} has no case {listing(unknown)}, so none is forgotten."
                )
            self._file.execute("INSERT INTO forgettings VALUES (?)", [len(cases)])
        return photo_count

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
            self._list(_decoded(case), _decoded(name), its_print, outline)
            self._numbers.append(number)

    def picture(self, key: int) -> bytes:
        asked = "SELECT picture FROM photos WHERE number = ?"
        return self._file.execute(asked, [self._numbers[key]]).fetchone()[0]

    def _holds(self, key: int, content: bytes) -> bool:
        kept = self.picture(key)
        return content == kept or self._sketch(content).is_kept_as(kept)


def _encoded(text: str) -> bytes:
    return text.encode(errors=_ANY_TEXT)


def _decoded(stored: bytes) -> str:
    return stored.decode(errors=_ANY_TEXT)
