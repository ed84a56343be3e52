"""The photos of earlier cases, to find a new photo's original among."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple, Self

import joblib
import numpy as np

from nested_mil_tf.review.copies import likeness
from nested_mil_tf.review.neighbours import Neighbours
from nested_mil_tf.review.outlines import MIRRORING
from nested_mil_tf.review.sketch import Sketch
from tf_records import storage
from tf_records.bag import Bag, Photo

_INDEX_FILE, _PICTURES_FILE = "index.safetensors", "pictures.bin"
_MAY_BE_SAME = 0.8
_BAGS_AHEAD = 64


class Reuse(NamedTuple):
    position: int
    """Of the photo in its bag."""
    case: str
    photo: str
    """The earlier case's id, and the name of its photo."""
    likeness: float
    picture: bytes
    """Of the earlier photo."""
    in_records: bool = False
    """Whether the earlier photo is one that a run stored."""


class Described(NamedTuple):
    """What a model makes of each of a bag's photos. An unusable one has a print of zeros."""

    prints: np.ndarray
    oddness: np.ndarray


@dataclass
class _Entries:
    cases: list[str]
    names: list[str]
    oddness: list[float]
    ends: list[int]
    """Of the pictures, which lie one after another."""


class PhotoIndex:
    """Those that a run stored, and those added since, which are kept in a temporary file."""

    def __init__(self, folder: str | None = None) -> None:
        arrays = storage.read_arrays(storage.join(folder, _INDEX_FILE)) if folder else {}
        self._folder = folder
        self._prints, self._outlines = (Neighbours(arrays.get(n)) for n in ("prints", "outlines"))
        self._entries = _Entries([], [], [], [0])
        if folder:
            self._entries = _Entries(**json.loads(arrays["entries"].tobytes()))
        # A photo is looked up, and then added.
        self._sketch = lru_cache(maxsize=64)(Sketch.of)
        # The same few look-alikes come up again and again.
        self._sketch_of = lru_cache(maxsize=512)(lambda key: Sketch.of(self.picture(key)))
        self._stored = len(self._entries.cases)
        self._keys = defaultdict[str, list[int]](list)
        for key, case in enumerate(self._entries.cases):
            self._keys[case].append(key)
        self._added = tempfile.TemporaryFile()  # noqa: SIM115 (closed by __exit__)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._added.close()

    @staticmethod
    def exists(folder: str) -> bool:
        return storage.exists(storage.join(folder, _INDEX_FILE))

    @property
    def cases(self) -> set[str]:
        return set(self._keys)

    @classmethod
    def write(cls, folder: str, bags: Iterable[tuple[Bag, Described]]) -> None:
        with cls() as index, storage.new_file(storage.join(folder, _PICTURES_FILE)) as pictures:
            for bag, described, at, outline, picture in _sketched(bags):
                photo, its_print = bag.photos[at], described.prints[at]
                index._list(bag.id, photo.name, its_print, outline, described.oddness[at])
                index._entries.ends.append(index._entries.ends[-1] + pictures.write(picture))
        arrays = {
            "prints": index._prints.stored(),
            "outlines": index._outlines.stored(),
            "entries": np.frombuffer(json.dumps(vars(index._entries)).encode(), np.uint8),
        }
        storage.write_arrays(storage.join(folder, _INDEX_FILE), arrays)

    def add(self, bag: Bag, described: Described) -> None:
        self._added.seek(0, 2)
        for at, photo in _usable(bag, described):
            outline = self._sketch(content_of(photo)).outlines[0]
            self._list(bag.id, photo.name, described.prints[at], outline, described.oddness[at])
            self._entries.ends.append(self._entries.ends[-1] + self._added.write(content_of(photo)))

    def _list(
        self, case: str, name: str, its_print: np.ndarray, outline: np.ndarray, oddness: float = 0
    ) -> None:
        entries = self._entries
        self._prints.add(len(entries.cases), its_print)
        self._outlines.add(len(entries.cases), outline)
        self._keys[case].append(len(entries.cases))
        entries.cases.append(case)
        entries.names.append(name)
        entries.oddness.append(float(oddness))

    def stored(self, bag: Bag) -> Described | None:
        """Of a bag that the run was trained on, with these very photos."""
        named = {self._entries.names[key]: key for key in self._namesakes(bag)[0]}
        keys = [named[photo.name] for photo in bag.photos if photo.name in named]
        if not keys or len(keys) < len(bag.photos):
            return None
        if not all(map(self._holds, keys, map(content_of, bag.photos))):
            return None
        prints = np.stack([self._prints.get(key) for key in keys])
        return Described(prints, np.array([self._entries.oddness[key] for key in keys]))

    def _namesakes(self, bag: Bag) -> tuple[list[int], list[int]]:
        """The keys of the stored case with this id, and those of the added one."""
        keys = self._keys.get(bag.id, [])
        return [k for k in keys if k < self._stored], [k for k in keys if k >= self._stored]

    def _holds(self, key: int, content: bytes) -> bool:
        """Whether the photo with this key is that very one, and no edited copy."""
        kept = self.picture(key)
        return content == kept or (key < self._stored and self._sketch(content).is_kept_as(kept))

    def _own_keys(self, bag: Bag, described: Described) -> set[int]:
        """Ids come round again, so a case is an earlier one only if they also share a photo."""
        photos = [content_of(photo) for _, photo in _usable(bag, described)]
        return {
            key
            for keys in self._namesakes(bag)
            if any(self._holds(key, photo) for photo in photos for key in keys)
            for key in keys
        }

    def reuses(self, bag: Bag, described: Described, bar: float) -> list[Reuse]:
        """Finds at most one original for each photo, the surest first."""
        return one_for_each_photo(self.matches(bag, described, bar))

    def matches(self, bag: Bag, described: Described, bar: float) -> Iterator[Reuse]:
        """Yields, for each photo, the photos of other cases that it may be a copy of."""
        own_keys = self._own_keys(bag, described)
        for position, photo in _usable(bag, described):
            for key, score in self._compared(photo, described.prints[position], own_keys, bar):
                if score >= bar:
                    case, name = self._entries.cases[key], self._entries.names[key]
                    yield Reuse(position, case, name, score, self.picture(key), key < self._stored)

    def likenesses(self, bag: Bag, described: Described) -> list[float]:
        """Each photo's highest, to set the bar by."""
        own = self._own_keys(bag, described)
        compared = (
            self._compared(photo, described.prints[at], own, 1.0)
            for at, photo in _usable(bag, described)
        )
        return [max((score for _, score in scores), default=0.0) for scores in compared]

    def _compared(
        self, photo: Photo, its_print: np.ndarray, own_keys: set[int], enough: float
    ) -> Iterator[tuple[int, float]]:
        """The key and the likeness of each candidate, the earliest first: it is the original."""
        sketch = self._sketch(content_of(photo))
        by_turn = [
            self._outlines.standing_out([outline, outline * MIRRORING], own_keys)
            for outline in sketch.outlines
        ]
        by_turn[0] += self._prints.standing_out([its_print], own_keys)
        found = {(key, quarters) for quarters, keys in enumerate(by_turn) for key in keys}
        for key, quarters in sorted(found):
            score = likeness(sketch, self._sketch_of(key), enough, quarters)
            # The kept picture has lost some grain, which must not hide the very same photo.
            if _MAY_BE_SAME < score < enough and self._holds(key, content_of(photo)):
                score = 1.0
            yield key, score

    def picture(self, key: int) -> bytes:
        start, end = self._entries.ends[key : key + 2]
        if self._folder and key < self._stored:
            path = storage.join(self._folder, _PICTURES_FILE)
            picture = storage.read_range(path, start, end - start)
            if len(picture) != end - start:
                raise storage.damaged(path, "it ends too soon")
            return picture
        self._added.seek(start - self._entries.ends[self._stored])
        return self._added.read(end - start)


def one_for_each_photo(matches: Iterable[Reuse]) -> list[Reuse]:
    """Keeps each photo's first match, and puts the surest photo first."""
    by_position: dict[int, Reuse] = {}
    for match in matches:
        by_position.setdefault(match.position, match)
    return sorted(by_position.values(), key=lambda reuse: (-reuse.likeness, reuse.position))


def _sketched(
    bags: Iterable[tuple[Bag, Described]],
) -> Iterator[tuple[Bag, Described, int, np.ndarray, bytes]]:
    """Each usable photo's position, outline and picture, worked out on every core."""

    def sketched(bag: Bag, described: Described) -> list[tuple]:
        sketches = {at: Sketch.of(content_of(photo)) for at, photo in _usable(bag, described)}
        return [(bag, described, at, own.outlines[0], own.encoded) for at, own in sketches.items()]

    left = iter(bags)
    with ThreadPoolExecutor(joblib.cpu_count()) as threads:
        while some := list(islice(left, _BAGS_AHEAD)):
            # All are finished first: beside them, the reader would mostly wait for Python's lock.
            yield from chain(*threads.map(sketched, *zip(*some, strict=True)))


def _usable(bag: Bag, described: Described) -> list[tuple[int, Photo]]:
    return [(at, photo) for at, photo in enumerate(bag.photos) if described.prints[at].any()]


def content_of(photo: Photo) -> bytes:
    """Returns the bytes of a photo that has been prepared."""
    assert isinstance(photo.content, bytes)
    return photo.content
