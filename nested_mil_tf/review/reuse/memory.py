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

from nested_mil_tf.review.reuse.fingerprints import describe_by_colours, photo_bytes
from nested_mil_tf.review.reuse.photo_index import (
    IndexedPhoto,
    PhotoIndex,
    Reuse,
    one_for_each_photo,
)
from tf_records import storage
from tf_records.bag import Bag, Photo
from tf_records.errors import InputError, listing

_FILE = "memory.sqlite"
_FORMAT_VERSION = 2
_MOST_WAIT_SECONDS = 300
_TABLES = (
    "CREATE TABLE IF NOT EXISTS photos (number INTEGER PRIMARY KEY AUTOINCREMENT, bag_id BLOB, "
    "name BLOB, prints BLOB, picture BLOB)",
    # A row for each call of `forget`. A new row tells other processes to rebuild their index.
    "CREATE TABLE IF NOT EXISTS forgettings (cases INTEGER)",
    # `copy` is a photo's number. Creating this table is all the migration that version 1 needs.
    "CREATE TABLE IF NOT EXISTS originals (copy INTEGER PRIMARY KEY, bag_id BLOB, name BLOB, "
    "likeness REAL, picture BLOB)",
)
# A name that is not UTF-8 reaches Python with lone surrogates in it.
_ANY_TEXT = "surrogatepass"


class _Original(NamedTuple):
    """The photo that a remembered one was copied from."""

    case: str
    photo: str
    similarity: float
    picture: bytes


class Memory(PhotoIndex):
    """A photo index whose photos are in the database, and which any number of processes share."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        if not folder or "://" in folder:
            raise InputError(f"--memory={folder} is not a folder on this machine. Give one.")
        os.makedirs(folder, exist_ok=True)
        self._path = os.path.join(folder, _FILE)
        self._database = sqlite3.connect(
            self._path, _MOST_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._numbers: list[int] = []
        """By key, each photo's number in the database."""
        self._forgettings = 0
        """How often cases had been forgotten when the index last caught up."""
        with self._transaction():
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            # A new database has version 0.
            storage.check_format_version(self._path, version or 1, _FORMAT_VERSION)
            for statement in (*_TABLES, f"PRAGMA user_version = {_FORMAT_VERSION}"):
                self._database.execute(statement)

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._database.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Runs the block as one write transaction, once other writers have finished."""
        try:
            self._database.execute("BEGIN IMMEDIATE")
            with self._database:
                yield
        except sqlite3.Error as error:
            raise InputError(f"--memory: {self._path} can't be used ({error}).") from error

    def check_and_add(
        self, bag: Bag, threshold: float, found_elsewhere: Sequence[Reuse] = ()
    ) -> list[Reuse]:
        """Keeps the case's photos, and returns the original of each that is a copy.

        `found_elsewhere` are the matches from other indices. Like the memory's own, one is passed
        over if the memory shows that the matched photo is the later of the two.
        """
        descriptors = describe_by_colours(bag)
        with self._transaction():
            self._catch_up()
            matches = [*self.matches(bag, descriptors, threshold), *found_elsewhere]
            matches.sort(key=lambda match: not match.in_records)
            reuses = []
            for position, photo in enumerate(bag.photos):
                number = self._number_of(bag.id, photo_bytes(photo))
                if number is None:
                    number = self._insert(bag.id, photo, descriptors.fingerprints[position])
                of_photo = [match for match in matches if match.position == position]
                if original := self._settle_original(bag.id, number, of_photo):
                    reuses.append(Reuse(position, *original))
        return one_for_each_photo(reuses)

    def _settle_original(self, case: str, number: int, matches: list[Reuse]) -> _Original | None:
        """Returns the photo's original: one noted before, or else the first match that is older."""
        if not self._original_of(number):
            for match in matches:
                if self._came_first(match, case, number):
                    self._note_original(number, match)
                    break
        return self._original_of(number)

    def _number_of(self, case: str, content: bytes) -> int | None:
        """Returns the number under which this case first brought this very photo, if it has."""
        for key in self._keys_by_case.get(case, ()):
            if self._is_same_photo(key, content):
                return self._numbers[key]
        return None

    def _insert(self, case: str, photo: Photo, fingerprint: np.ndarray) -> int:
        """Adds a photo to the database, and returns its number."""
        thumbnail = self._thumbnail(photo_bytes(photo))
        fingerprints = np.array([fingerprint, thumbnail.outlines[0]], np.float16).tobytes()
        row = (_encoded(case), _encoded(photo.name), fingerprints, thumbnail.jpeg)
        number = self._database.execute(
            "INSERT INTO photos VALUES (NULL, ?, ?, ?, ?)", row
        ).lastrowid
        assert number
        return number

    def _came_first(self, match: Reuse, case: str, number: int) -> bool:
        """Whether the matched photo may be older than the photo `number` of `case`.

        Only then can it be the original. Numbers rise in the order of arrival. A photo that the
        memory lacks is taken to be older.
        """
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
        """Returns the photo that this one was found to be a copy of, if any."""
        query = "SELECT bag_id, name, likeness, picture FROM originals WHERE copy = ?"
        row = self._database.execute(query, [number]).fetchone()
        if row is None:
            return None
        case, name, similarity, picture = row
        return _Original(_decoded(case), _decoded(name), similarity, picture)

    def _note_original(self, number: int, match: Reuse) -> None:
        """Stores the matched photo as the original of the photo `number`, for good."""
        picture = self._thumbnail(match.picture).jpeg
        row = (number, _encoded(match.case), _encoded(match.photo), match.similarity, picture)
        self._database.execute("INSERT INTO originals VALUES (?, ?, ?, ?, ?)", row)

    def forget(self, cases: Sequence[str]) -> int:
        """Removes the cases, overwrites their bytes, and returns how many photos they had.

        If any case is unknown, none is removed.
        """
        self._database.execute("PRAGMA secure_delete = ON")
        with self._transaction():
            photo_count = 0
            unknown = []
            for case in cases:
                named = {"case": _encoded(case)}
                originals = self._database.execute(
                    "DELETE FROM originals WHERE bag_id = :case "
                    "OR copy IN (SELECT number FROM photos WHERE bag_id = :case)",
                    named,
                )
                photos = self._database.execute("DELETE FROM photos WHERE bag_id = :case", named)
                photo_count += photos.rowcount
                if not (photos.rowcount or originals.rowcount):
                    unknown.append(case)
            if unknown:
                raise InputError(
                    f"{self._path} has no case {listing(unknown)}, so none is forgotten."
                )
            self._database.execute("INSERT INTO forgettings VALUES (?)", [len(cases)])
        return photo_count

    @staticmethod
    def exists(folder: str) -> bool:
        """Whether the folder holds a memory's database."""
        return os.path.isfile(os.path.join(folder, _FILE))

    def _catch_up(self) -> None:
        """Brings the searchable index up to date with what any writer has added or forgotten."""
        (forgettings,) = self._database.execute("SELECT count(*) FROM forgettings").fetchone()
        if forgettings != self._forgettings:  # Start again from an empty index.
            super().__exit__()
            super().__init__()
            self._numbers = []
            self._forgettings = forgettings
        last_number = self._numbers[-1] if self._numbers else 0
        query = "SELECT number, bag_id, name, prints FROM photos WHERE number > ? ORDER BY number"
        for number, case, name, fingerprints in self._database.execute(query, [last_number]):
            both = np.frombuffer(fingerprints, np.float16).astype(np.float32)
            fingerprint, outline = both.reshape(2, -1)
            self._list(IndexedPhoto(_decoded(case), _decoded(name), fingerprint, outline))
            self._numbers.append(number)

    def picture(self, key: int) -> bytes:
        """Returns the photo's JPEG thumbnail, from the database."""
        query = "SELECT picture FROM photos WHERE number = ?"
        return self._database.execute(query, [self._numbers[key]]).fetchone()[0]

    def _is_same_photo(self, key: int, content: bytes) -> bool:
        """Whether `content` is that very photo. The memory keeps only a thumbnail of each."""
        picture = self.picture(key)
        return content == picture or self._thumbnail(content).is_stored_as(picture)


def _encoded(text: str) -> bytes:
    return text.encode(errors=_ANY_TEXT)


def _decoded(stored: bytes) -> str:
    return stored.decode(errors=_ANY_TEXT)
