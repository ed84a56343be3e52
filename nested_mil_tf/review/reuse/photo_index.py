"""The photos of earlier cases, to find a new photo's original among."""

import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, Self

import joblib
import numpy as np

from nested_mil_tf.review.reuse.fingerprints import (
    PhotoDescriptors,
    describe_by_colours,
    mirrored_outline,
    photo_bytes,
)
from nested_mil_tf.review.reuse.neighbours import Neighbours
from nested_mil_tf.review.reuse.similarity import similarity
from nested_mil_tf.review.reuse.thumbnail import Thumbnail
from tf_records import storage
from tf_records.bag import Bag, Photo
from tf_records.progress import progress
from tf_records.records import Records

_INDEX_FILE = "index.safetensors"
_PICTURES_FILE = "pictures.bin"
# A stored thumbnail has lost detail to JPEG, so even the identical photo scores under 1 against it.
# Above this similarity, it is worth testing whether the two are identical.
_MAY_BE_SAME = 0.8
_BAGS_A_BATCH = 64


class Reuse(NamedTuple):
    """A photo that is a copy of an earlier case's."""

    position: int
    """Where the copy is among its bag's photos."""
    case: str
    """The earlier case's id."""
    photo: str
    """The earlier photo's name."""
    similarity: float
    picture: bytes
    """The earlier photo, or its thumbnail."""
    in_records: bool = False
    """Whether the earlier photo is one that a run stored."""


class IndexedPhoto(NamedTuple):
    """What an index lists of a photo, beside its picture."""

    case: str
    name: str
    fingerprint: np.ndarray
    outline: np.ndarray
    ood_score: float = 0.0


@dataclass
class _Listing:
    """The indexed photos, by key. It is stored as JSON, under these names."""

    cases: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    oddness: list[float] = field(default_factory=list)
    """Their out-of-distribution scores."""
    ends: list[int] = field(default_factory=lambda: [0])
    """The pictures lie one after another, and a key's is from `ends[key]` to `ends[key + 1]`."""


class PhotoIndex:
    """The photos that a run stored in a folder, and any that were added since.

    A photo's key is its number in the order of arrival. Added ones last until the index is closed.
    """

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder
        arrays = storage.read_arrays(storage.join(folder, _INDEX_FILE)) if folder else {}
        self._by_content = Neighbours(arrays.get("prints"))
        self._by_outline = Neighbours(arrays.get("outlines"))
        self._listing = _Listing()
        if folder:
            self._listing = _Listing(**json.loads(arrays["entries"].tobytes()))
        self._stored_count = len(self._listing.cases)
        self._keys_by_case: dict[str, list[int]] = defaultdict(list)
        for key, case in enumerate(self._listing.cases):
            self._keys_by_case[case].append(key)
        self._added_pictures = tempfile.TemporaryFile()  # noqa: SIM115 (closed by __exit__)
        # Cached, since a photo is decoded to look it up, and again to add it.
        self._thumbnail = lru_cache(maxsize=64)(Thumbnail.decode)
        # Cached by key, since the same few indexed photos are candidates for many lookups.
        self._indexed_thumbnail = lru_cache(maxsize=512)(
            lambda key: Thumbnail.decode(self.picture(key))
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._added_pictures.close()

    @staticmethod
    def exists(folder: str) -> bool:
        return storage.exists(storage.join(folder, _INDEX_FILE))

    @property
    def cases(self) -> set[str]:
        return set(self._keys_by_case)

    @classmethod
    def write(cls, folder: str, bags: Iterable[tuple[Bag, PhotoDescriptors]]) -> None:
        """Writes an index of these bags' photos into `folder`, with a thumbnail of each."""
        with cls() as index, storage.new_file(storage.join(folder, _PICTURES_FILE)) as pictures:
            ends = index._listing.ends
            for photo, jpeg in _with_thumbnails(bags):
                index._list(photo)
                ends.append(ends[-1] + pictures.write(jpeg))
        arrays = {
            "prints": index._by_content.to_array(),
            "outlines": index._by_outline.to_array(),
            "entries": np.frombuffer(json.dumps(vars(index._listing)).encode(), np.uint8),
        }
        storage.write_arrays(storage.join(folder, _INDEX_FILE), arrays)

    def add(self, bag: Bag, descriptors: PhotoDescriptors) -> None:
        """Adds the bag's usable photos, without changing the stored index."""
        self._added_pictures.seek(0, os.SEEK_END)
        ends = self._listing.ends
        for position, photo in _usable_photos(bag, descriptors):
            thumbnail = self._thumbnail(photo_bytes(photo))
            self._list(_as_indexed(bag, descriptors, position, thumbnail))
            ends.append(ends[-1] + self._added_pictures.write(photo_bytes(photo)))

    def stored_descriptors(self, bag: Bag) -> PhotoDescriptors | None:
        """Returns what the run stored of this bag, or None unless it stored these very photos."""
        stored_keys, _ = self._keys_with_id(bag.id)
        key_by_name = {self._listing.names[key]: key for key in stored_keys}
        keys = []
        for photo in bag.photos:
            key = key_by_name.get(photo.name)
            if key is None or not self._is_same_photo(key, photo_bytes(photo)):
                return None
            keys.append(key)
        if not keys:
            return None
        fingerprints = np.stack([self._by_content.get(key) for key in keys])
        ood_scores = np.array([self._listing.oddness[key] for key in keys])
        return PhotoDescriptors(fingerprints, ood_scores)

    def reuses(self, bag: Bag, descriptors: PhotoDescriptors, threshold: float) -> list[Reuse]:
        """Returns at most one original for each photo, the surest first."""
        return one_for_each_photo(self.matches(bag, descriptors, threshold))

    def matches(self, bag: Bag, descriptors: PhotoDescriptors, threshold: float) -> Iterator[Reuse]:
        """Yields, for each photo, the photos of other cases that it may be a copy of."""
        same_case = self._keys_of_same_case(bag, descriptors)
        for position, photo in _usable_photos(bag, descriptors):
            fingerprint = descriptors.fingerprints[position]
            for key, score in self._compare(photo, fingerprint, same_case, threshold):
                if score >= threshold:
                    yield Reuse(
                        position,
                        self._listing.cases[key],
                        self._listing.names[key],
                        score,
                        self.picture(key),
                        in_records=key < self._stored_count,
                    )

    def highest_similarities(self, bag: Bag, descriptors: PhotoDescriptors) -> list[float]:
        """Returns each usable photo's highest similarity to a photo of another case."""
        same_case = self._keys_of_same_case(bag, descriptors)
        highest = []
        for position, photo in _usable_photos(bag, descriptors):
            compared = self._compare(photo, descriptors.fingerprints[position], same_case, 1.0)
            highest.append(max((score for _, score in compared), default=0.0))
        return highest

    def picture(self, key: int) -> bytes:
        """Returns the JPEG thumbnail of a stored photo, or the whole of an added one."""
        start, end = self._listing.ends[key : key + 2]
        if self._folder and key < self._stored_count:
            path = storage.join(self._folder, _PICTURES_FILE)
            picture = storage.read_range(path, start, end - start)
            if len(picture) != end - start:
                raise storage.damaged(path, "it ends too soon")
            return picture
        # The temporary file holds only the added pictures, while `ends` counts the stored too.
        self._added_pictures.seek(start - self._listing.ends[self._stored_count])
        return self._added_pictures.read(end - start)

    def _list(self, photo: IndexedPhoto) -> None:
        """Gives a photo the next key, and makes it searchable. The caller keeps its picture."""
        key = len(self._listing.cases)
        self._by_content.add(key, photo.fingerprint)
        self._by_outline.add(key, photo.outline)
        self._keys_by_case[photo.case].append(key)
        self._listing.cases.append(photo.case)
        self._listing.names.append(photo.name)
        self._listing.oddness.append(float(photo.ood_score))

    def _keys_with_id(self, case: str) -> tuple[list[int], list[int]]:
        """Returns the keys of the photos under this case id: those stored, and those added."""
        keys = self._keys_by_case.get(case, [])
        stored = [key for key in keys if key < self._stored_count]
        added = [key for key in keys if key >= self._stored_count]
        return stored, added

    def _is_same_photo(self, key: int, content: bytes) -> bool:
        """Whether the photo with this key is that very one, and no edited copy."""
        picture = self.picture(key)
        if content == picture:
            return True
        return key < self._stored_count and self._thumbnail(content).is_stored_as(picture)

    def _keys_of_same_case(self, bag: Bag, descriptors: PhotoDescriptors) -> set[int]:
        """Returns the keys of this very case's indexed photos, which don't count as reuse.

        Different cases may have the same id, so an indexed case is this one only if they also share
        a photo.
        """
        contents = [photo_bytes(photo) for _, photo in _usable_photos(bag, descriptors)]
        same_case: set[int] = set()
        for keys in self._keys_with_id(bag.id):
            if any(self._is_same_photo(key, content) for content in contents for key in keys):
                same_case.update(keys)
        return same_case

    def _compare(
        self, photo: Photo, fingerprint: np.ndarray, excluded: set[int], enough: float
    ) -> Iterator[tuple[int, float]]:
        """Yields the key and the similarity of each candidate for the photo's original.

        The earliest comes first, since later ones may themselves be copies of it.

        The keys `excluded` are never candidates. `enough` is the similarity at which the search for
        a better alignment stops.
        """
        thumbnail = self._thumbnail(photo_bytes(photo))
        candidates = {(key, 0) for key in self._by_content.candidates([fingerprint], excluded)}
        for quarter_turns, outline in enumerate(thumbnail.outlines):
            for key in self._by_outline.candidates([outline, mirrored_outline(outline)], excluded):
                candidates.add((key, quarter_turns))
        for key, quarter_turns in sorted(candidates):
            score = similarity(thumbnail, self._indexed_thumbnail(key), enough, quarter_turns)
            if _MAY_BE_SAME < score < enough and self._is_same_photo(key, photo_bytes(photo)):
                score = 1.0
            yield key, score


def one_for_each_photo(matches: Iterable[Reuse]) -> list[Reuse]:
    """Keeps each photo's first match, and puts the surest photo first."""
    by_position: dict[int, Reuse] = {}
    for match in matches:
        by_position.setdefault(match.position, match)
    return sorted(by_position.values(), key=lambda reuse: (-reuse.similarity, reuse.position))


def other_cases_folder(index_folder: str) -> str:
    """Returns the folder of the second index, which `index_other_cases` writes."""
    return storage.join(index_folder, "other_cases")


def index_other_cases(index_folder: str, records: Records) -> None:
    """Writes a second index, of the cases that the one in `index_folder` lacks, such as the test's.

    Their photos are described by colours and not by the backbone, so that many unlabelled cases
    don't slow training much. They are kept out of the training cases' index, so they have no effect
    on the copy threshold that is fitted on it.
    """
    with PhotoIndex(index_folder) as training_index:
        indexed = training_index.cases
    positions = [
        position
        for position, entry in enumerate(records.entries)
        if entry.photo_hashes and entry.id not in indexed
    ]
    if not positions:
        return
    bags = progress(map(records.read, positions), "Indexing photos", len(positions), "cases")
    described = ((bag, describe_by_colours(bag)) for bag in bags)
    PhotoIndex.write(other_cases_folder(index_folder), described)


def _with_thumbnails(
    bags: Iterable[tuple[Bag, PhotoDescriptors]],
) -> Iterator[tuple[IndexedPhoto, bytes]]:
    """Yields each usable photo with the JPEG of its thumbnail, in order, using every core."""

    def of_bag(described: tuple[Bag, PhotoDescriptors]) -> list[tuple[IndexedPhoto, bytes]]:
        bag, descriptors = described
        photos = []
        for position, photo in _usable_photos(bag, descriptors):
            thumbnail = Thumbnail.decode(photo_bytes(photo))
            photos.append((_as_indexed(bag, descriptors, position, thumbnail), thumbnail.jpeg))
        return photos

    remaining = iter(bags)
    with ThreadPoolExecutor(joblib.cpu_count()) as threads:
        while batch := list(islice(remaining, _BAGS_A_BATCH)):
            # `list` finishes the batch before any is yielded. If the caller worked meanwhile, it
            # would mostly wait for the threads to release the GIL.
            for photos in list(threads.map(of_bag, batch)):
                yield from photos


def _as_indexed(
    bag: Bag, descriptors: PhotoDescriptors, position: int, thumbnail: Thumbnail
) -> IndexedPhoto:
    """Returns the listing of the bag's photo at `position`."""
    return IndexedPhoto(
        bag.id,
        bag.photos[position].name,
        descriptors.fingerprints[position],
        thumbnail.outlines[0],
        descriptors.ood_scores[position],
    )


def _usable_photos(bag: Bag, descriptors: PhotoDescriptors) -> list[tuple[int, Photo]]:
    """Returns each photo that has a fingerprint, with its position in the bag."""
    return [
        (position, photo)
        for position, photo in enumerate(bag.photos)
        if descriptors.fingerprints[position].any()
    ]
