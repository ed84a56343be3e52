"""The photos that a run stored, and those that a command adds to them while it lasts."""

import json
import os
import tempfile
from array import array
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np

from nested_mil_tf.review.reuse.neighbours import Neighbours
from nested_mil_tf.review.reuse.photo_search import Candidates, PhotoSearch
from nested_mil_tf.review.reuse.sought import SoughtCase, SoughtPhoto
from nested_mil_tf.review.reuse.thumbnail import Thumbnail
from nested_mil_tf.storage.migrations.photo_indexes import current_index
from tf_records import storage

_INDEX_FILE = "index.safetensors"
_PICTURES_FILE = "pictures.bin"
_BLANK_PICTURE = Thumbnail(np.zeros((8, 8), np.uint8)).jpeg()


class Listing(NamedTuple):
    """What an index holds of its photos beside their pictures. Each field goes by key."""

    cases: Sequence[str]
    names: Sequence[str]
    hashes: np.ndarray
    """uint64: each one's `short_hash`."""
    ood_scores: np.ndarray
    by_content: Neighbours
    by_outline: Neighbours
    ranges: np.ndarray
    """[photos, 2]: the start and the length of each thumbnail in the file of pictures."""


class PhotoIndex(PhotoSearch):
    """The photos that a run stored in a folder, if one is given, and any that were added since.

    Added ones last until the index is closed.
    """

    def __init__(self, folder: str | None = None, by_colours: bool = False) -> None:
        super().__init__(by_colours)
        self._folder = folder
        # Millions of numbers take a tenth of the room in an `array` that they would in a list.
        self._hashes = array("Q")
        self._ood_scores = array("f")
        self._ranges = array("q")
        """Each picture's start and length, one after the other."""
        if folder:
            self._read(storage.join(folder, _INDEX_FILE))
        self._stored_count = len(self)
        self._added_pictures = tempfile.TemporaryFile()  # noqa: SIM115 (closed by __exit__)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._added_pictures.close()

    @staticmethod
    def exists(folder: str) -> bool:
        return storage.exists(storage.join(folder, _INDEX_FILE))

    def _read(self, path: str) -> None:
        """Takes the photos of an index's file."""
        arrays = current_index(storage.read_arrays(path))
        self._list(*json.loads(arrays["cases_and_names"].tobytes()))
        self._hashes.frombytes(arrays["hashes"].tobytes())
        self._ood_scores.frombytes(arrays["ood_scores"].tobytes())
        self._ranges.frombytes(arrays["ranges"].tobytes())
        self._by_content = Neighbours(_with_prefix("content/", arrays))
        self._by_outline = Neighbours(_with_prefix("outline/", arrays))

    def picture(self, key: int) -> bytes:
        """Returns the JPEG thumbnail of a stored photo, or the whole of an added one."""
        start, length = self._ranges[2 * key : 2 * key + 2]
        if self._folder and self.is_in_records(key):
            path = storage.join(self._folder, _PICTURES_FILE)
            picture = storage.read_range(path, start, length)
            if len(picture) != length:
                raise storage.damaged(path, "it ends too soon")
            # Zeros show that its case was forgotten after the index was opened.
            return picture if picture[0] else _BLANK_PICTURE
        self._added_pictures.seek(start)
        return self._added_pictures.read(length)

    def hash(self, key: int) -> int:
        return self._hashes[key]

    def is_in_records(self, key: int) -> bool:
        return key < self._stored_count

    def is_forgotten(self, key: int) -> bool:
        """Whether a stored photo's case was forgotten after the index was opened."""
        return self.picture(key) is _BLANK_PICTURE

    def stored_keys(self, case: str) -> list[int]:
        """Returns the keys of the photos that the run stored of a case."""
        return [key for key in self._keys_by_case.get(case, ()) if self.is_in_records(key)]

    def fingerprints(self, keys: np.ndarray | Sequence[int]) -> np.ndarray:
        """Returns those of these photos' content, [keys, width]."""
        return self._by_content.get(keys)

    def recall(self, case: SoughtCase) -> bool:
        """Gives the case's photos what the run stored of them, which saves working it out again.

        Returns whether it stored them all. A model's answer for a photo is not replaced.
        """
        key_by_name = {self.names[key]: key for key in self.stored_keys(case.id)}
        known: dict[SoughtPhoto, int] = {}
        for photo in case.photos:
            key = key_by_name.get(photo.name)
            if key is not None and self._is_same_photo(key, photo):
                known[photo] = key
        if not known:
            return False
        keys = list(known.values())
        stored = zip(
            known, keys, self._by_content.get(keys), self._by_outline.get(keys), strict=True
        )
        for photo, key, fingerprint, outline in stored:
            photo.outline = outline
            if self._by_colours:
                photo.colours = fingerprint
            elif photo.fingerprint is None:
                photo.fingerprint, photo.ood_score = fingerprint, self._ood_scores[key]
        return len(known) == len(case.photos)

    def search_and_add(self, cases: Sequence[SoughtCase]) -> Candidates:
        """Adds the cases' photos, and returns their candidates among the photos before them."""
        ends = []
        photos = []
        start = self._added_pictures.seek(0, os.SEEK_END)
        for case in cases:
            ends.append(len(self))
            usable = self._usable_photos(case)
            self._list([case.id] * len(usable), [photo.name for photo in usable])
            photos += usable
        for photo in photos:
            length = self._added_pictures.write(photo.content)
            self._ranges.extend([start, length])
            self._hashes.append(photo.hash)
            self._ood_scores.append(photo.ood_score)
            start += length
        if photos:
            self._by_content.add(self._content_fingerprints(photos))
            self._by_outline.add(np.array([photo.outline for photo in photos]))
        return self.candidates(cases, ends)


def pictures_path(folder: str) -> str:
    """Returns the file that holds an index's thumbnails, one after another."""
    return storage.join(folder, _PICTURES_FILE)


def write_listing(folder: str, listing: Listing) -> None:
    """Completes the index in `folder`, whose pictures must have been written."""
    cases_and_names = json.dumps([listing.cases, listing.names]).encode()
    arrays: dict[str, np.ndarray] = {
        "cases_and_names": np.frombuffer(cases_and_names, np.uint8),
        "hashes": listing.hashes.astype(np.uint64),
        "ood_scores": listing.ood_scores.astype(np.float32),
        "ranges": listing.ranges.astype(np.int64),
    }
    for prefix, neighbours in (("content/", listing.by_content), ("outline/", listing.by_outline)):
        arrays |= {prefix + name: values for name, values in neighbours.to_arrays().items()}
    storage.write_arrays(storage.join(folder, _INDEX_FILE), arrays)


def erase_photos(folder: str, ids: Collection[str]) -> None:
    """Removes these cases from a stored index, and puts zeros in place of their thumbnails.

    The other thumbnails stay where they are, so the index is sound between the two writes.
    """
    arrays = current_index(storage.read_arrays(storage.join(folder, _INDEX_FILE)))
    cases, names = json.loads(arrays["cases_and_names"].tobytes())
    kept = np.flatnonzero([case not in ids for case in cases])
    listing = Listing(
        cases=[cases[key] for key in kept],
        names=[names[key] for key in kept],
        hashes=arrays["hashes"][kept],
        ood_scores=arrays["ood_scores"][kept],
        by_content=Neighbours(_with_prefix("content/", arrays)).only(kept),
        by_outline=Neighbours(_with_prefix("outline/", arrays)).only(kept),
        ranges=arrays["ranges"][kept],
    )
    write_listing(folder, listing)

    path = pictures_path(folder)
    with storage.new_file(path) as pictures:
        end = 0
        for start, length in np.unique(listing.ranges, axis=0).tolist():
            pictures.write(bytes(start - end) + storage.read_range(path, start, length))
            end = start + length
        # A server that has the index open may still ask for a thumbnail after the last.
        pictures.write(bytes(int(arrays["ranges"].sum(axis=1).max(initial=0)) - end))


def other_cases_folder(index_folder: str) -> str:
    """Returns the folder of a run's second index, which knows its photos by their colours."""
    return storage.join(index_folder, "other_cases")


def _with_prefix(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the arrays whose names start with the prefix, by the rest of their names."""
    return {
        name.removeprefix(prefix): values
        for name, values in arrays.items()
        if name.startswith(prefix)
    }
