"""The search among a memory's photos: those that have been seen before, whatever the model was.

The search's cells take a fraction of a second to make, so no index is kept that could be stale, or
hold a trace of a forgotten photo. A batch of cases is checked and added in one transaction, so of
two writers with the same photo, the later finds the earlier.

It keeps the order in which cases brought their photos, and the original of each photo that was
found to be a copy. So a case that is asked about again gets the same answer.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np

from nested_mil_tf.review.memory.database import Database, decoded, encoded
from nested_mil_tf.review.reuse.fingerprints import FINGERPRINT_WIDTH
from nested_mil_tf.review.reuse.photo_search import (
    Candidates,
    PhotoSearch,
    Reuse,
    matches,
    surest_first,
)
from nested_mil_tf.review.reuse.sought import SoughtCase, SoughtPhoto
from tf_records import storage

_ROWS_AT_ONCE = 4096


class _Original(NamedTuple):
    """The photo that a remembered one was copied from."""

    case: str
    photo: str
    similarity: float
    picture: bytes


class Memory(PhotoSearch):
    """A search whose photos are in the database, which any number of processes share."""

    def __init__(self, folder: str) -> None:
        super().__init__(by_colours=True)
        self._numbers = array("q")
        """By key, each photo's number in the database."""
        self._forgettings = 0
        """How often cases had been forgotten when the search last caught up."""
        self.database = Database(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.database.close()

    @contextmanager
    def _transaction(self, writes: bool = True) -> Iterator[None]:
        """Runs the block as one transaction, and keeps the search true to it if that fails."""
        try:
            with self.database.transaction(writes):
                yield
        except BaseException:
            # The search may hold photos that the database has now taken back.
            self._start_again()
            raise

    def catch_up(self) -> None:
        """Readies the search for what any process has added or forgotten, with no write lock."""
        with self._transaction(writes=False):
            self._read_changes()
        self._by_content.prepare()
        self._by_outline.prepare()

    def check_and_add(
        self,
        cases: Sequence[SoughtCase],
        threshold: float,
        found_elsewhere: Sequence[Candidates] = (),
    ) -> list[list[Reuse]]:
        """Keeps the cases' photos, and returns, for each case, the originals of its copies.

        `found_elsewhere` are the candidates of other searches. Like the memory's own, one is passed
        over if the memory shows that it is the later of the two photos.
        """
        # What takes long is done first, while other processes may still write.
        rows = {photo: _row(case.id, photo) for case in cases for photo in case.photos}
        self.catch_up()
        with self._transaction():
            self._read_changes()
            ends = []
            numbers = {}
            for case in cases:
                ends.append(len(self))
                for photo in case.photos:
                    numbers[photo] = self._number_of(case.id, photo) or self._insert(rows[photo])
                self._read_new_photos()
            found = [self.candidates(cases, ends), *found_elsewhere]
            return [
                surest_first(
                    self._settle_original(
                        case.id, photo, numbers[photo], matches(photo, found, threshold)
                    )
                    for photo in case.photos
                )
                for case in cases
            ]

    def _settle_original(
        self, case: str, photo: SoughtPhoto, number: int, of_photo: Iterable[Reuse]
    ) -> Reuse | None:
        """Returns the photo's original: one noted before, or else the first match that is older."""
        if not self._original_of(number):
            for match in of_photo:
                if self._came_first(match, case, number):
                    self._note_original(number, match)
                    break
        original = self._original_of(number)
        return Reuse(photo.position, *original) if original else None

    def _number_of(self, case: str, photo: SoughtPhoto) -> int | None:
        """Returns the number under which this case first brought this very photo, if it has."""
        for key in self._keys_by_case.get(case, ()):
            if self._is_same_photo(key, photo):
                return self._numbers[key]
        return None

    def _insert(self, row: tuple[bytes, ...]) -> int:
        """Adds a photo to the database, and returns its number."""
        added = self.database.execute("INSERT INTO photos VALUES (NULL, ?, ?, ?, ?)", row)
        assert added.lastrowid
        return added.lastrowid

    def _came_first(self, match: Reuse, case: str, number: int) -> bool:
        """Whether the matched photo may be older than the photo `number` of `case`.

        Only then can it be the original. Numbers rise in the order of arrival. A photo that the
        memory lacks is taken to be older.
        """
        matched_number = self._number_of(match.case, SoughtPhoto(match.picture))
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
        row = self.database.execute(query, [number]).fetchone()
        if row is None:
            return None
        case, name, similarity, picture = row
        return _Original(decoded(case), decoded(name), similarity, picture)

    def _note_original(self, number: int, match: Reuse) -> None:
        """Stores the matched photo as the original of the photo `number`, for good."""
        picture = SoughtPhoto(match.picture).jpeg
        row = (number, encoded(match.case), encoded(match.photo), match.similarity, picture)
        self.database.execute("INSERT INTO originals VALUES (?, ?, ?, ?, ?)", row)

    def _start_again(self) -> None:
        """Empties the search, so that the next change is read with all the rest."""
        self._clear()
        self._numbers = array("q")

    def _read_changes(self) -> None:
        """Brings the search up to date with what any writer has added or forgotten."""
        (forgettings,) = self.database.execute("SELECT count(*) FROM forgettings").fetchone()
        if forgettings != self._forgettings:
            self._start_again()
            self._forgettings = forgettings
        self._read_new_photos()

    def _read_new_photos(self) -> None:
        """Adds to the search the photos that came after its last."""
        query = "SELECT number, bag_id, name, prints FROM photos WHERE number > ? ORDER BY number"
        new_photos = self.database.execute(query, [self._numbers[-1] if self._numbers else 0])
        while rows := new_photos.fetchmany(_ROWS_AT_ONCE):
            numbers, cases, names, prints = zip(*rows, strict=True)
            try:
                both = np.frombuffer(b"".join(prints), np.float16)
                both = both.reshape(len(rows), 2, FINGERPRINT_WIDTH)
                self._list(list(map(decoded, cases)), list(map(decoded, names)))
            except (AttributeError, TypeError, ValueError) as error:
                raise storage.damaged(self.database.path, "a photo's row can't be read") from error
            self._by_content.add(both[:, 0])
            self._by_outline.add(both[:, 1])
            self._numbers.extend(numbers)

    def picture(self, key: int) -> bytes:
        """Returns the photo's JPEG thumbnail, from the database."""
        query = "SELECT picture FROM photos WHERE number = ?"
        return self.database.execute(query, [self._numbers[key]]).fetchone()[0]


def _row(case: str, photo: SoughtPhoto) -> tuple[bytes, ...]:
    """Returns what the table of photos holds of one, after its number."""
    fingerprints = joined_fingerprints(photo.colours, photo.outline)
    return encoded(case), encoded(photo.name), fingerprints, photo.jpeg


def joined_fingerprints(colours: np.ndarray, outline: np.ndarray) -> bytes:
    """Returns a photo's two fingerprints as the table of photos holds them."""
    return np.array([colours, outline], np.float16).tobytes()
