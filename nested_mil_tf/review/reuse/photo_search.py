"""Finding the earlier photos that new ones may be copies of, and comparing their pixels."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nested_mil_tf.review.reuse.fingerprints import in_every_orientation
from nested_mil_tf.review.reuse.neighbours import Neighbours, Queries
from nested_mil_tf.review.reuse.similarity import LOWEST_THRESHOLD, similarity
from nested_mil_tf.review.reuse.sought import SoughtCase, SoughtPhoto
from nested_mil_tf.review.reuse.thumbnail import Thumbnail

UNKNOWN_HASH = 0

# A stored thumbnail has lost detail to JPEG, so even the identical photo scores under 1 against it.
# Above this similarity, it is worth testing whether the two are identical.
_MAY_BE_SAME = 0.8
# A photo is laid whole over another in the orientations in which their outlines have at least this
# cosine, and nearly the highest.
_LEAST_OUTLINE_COSINE = 0.5
_NEARLY_THE_HIGHEST = 0.1
# The orientations of a photo as it is, and mirrored.
_UPRIGHT = (0, 4)
_DECODED_THUMBNAILS = 512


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


class Candidate(NamedTuple):
    """An earlier photo whose fingerprint is near a sought one's."""

    search: "PhotoSearch"
    key: int
    is_likeliest: bool
    """Whether it is far nearer than the rest, by one of the two fingerprints."""


Candidates = Mapping[SoughtPhoto, Sequence[Candidate]]
"""Each photo's candidates, the earliest first. A photo that has none may be left out."""


class PhotoSearch(ABC):
    """Earlier photos, by their fingerprints. A photo's key is its number in the order of arrival.

    A subclass keeps their pictures.
    """

    def __init__(self, by_colours: bool) -> None:
        """`by_colours` says that a photo's content is known by its colours, and not by a model."""
        self._by_colours = by_colours
        self._clear()

    def _clear(self) -> None:
        self._by_content = Neighbours()
        self._by_outline = Neighbours()
        self.cases: list[str] = []
        """By key, the id of each photo's case."""
        self.names: list[str] = []
        self._keys_by_case: dict[str, list[int]] = defaultdict(list)
        # Cached, since the same few photos are candidates for many lookups.
        self._thumbnail = lru_cache(_DECODED_THUMBNAILS)(
            lambda key: Thumbnail.decode(self.picture(key))
        )

    def __len__(self) -> int:
        return len(self.cases)

    @abstractmethod
    def picture(self, key: int) -> bytes:
        """Returns the photo's JPEG thumbnail, or the whole of it."""

    def hash(self, key: int) -> int:
        """Returns the `short_hash` of the whole photo, or `UNKNOWN_HASH`."""
        return UNKNOWN_HASH

    def is_in_records(self, key: int) -> bool:
        """Whether a run stored the photo."""
        return False

    def candidates(
        self, cases: Sequence[SoughtCase], ends: Sequence[int] | None = None
    ) -> Candidates:
        """Returns the photos of other cases that these cases' photos may be copies of.

        With `ends`, each case finds only the keys before its own end.
        """
        photos: list[SoughtPhoto] = []
        excluded = []
        end_of_photo = []
        for case, end in zip(cases, ends or [len(self)] * len(cases), strict=True):
            usable = self._usable_photos(case)
            photos += usable
            excluded += [self._keys_of_same_case(case, end)] * len(usable)
            end_of_photo += [end] * len(usable)
        if not photos or not len(self):
            return {}

        contents = self._content_fingerprints(photos)[:, None]
        outlines = in_every_orientation(np.array([photo.outline for photo in photos]))
        by_content = self._by_content.candidates(Queries.of(contents, excluded, end_of_photo))
        # Very near contents say little, since all grey photos have much the same colours.
        outline_queries = Queries.of(outlines, excluded, end_of_photo)
        by_outline = self._by_outline.candidates(outline_queries, or_very_near=True)
        return {
            photo: [
                Candidate(
                    self, key, is_likeliest=key in (of_content.likeliest, of_outline.likeliest)
                )
                for key in sorted(of_content.keys | of_outline.keys)
            ]
            for photo, of_content, of_outline in zip(photos, by_content, by_outline, strict=True)
        }

    def similarity(
        self, photo: SoughtPhoto, key: int, enough: float, by_key_points: bool = True
    ) -> float:
        """Returns how alike the photo and the one with this key are, as `similarity` does."""
        cosines = in_every_orientation(photo.outline) @ self._by_outline.get([key])[0]
        least = max(cosines.max() - _NEARLY_THE_HIGHEST, _LEAST_OUTLINE_COSINE)
        orientations = [turn for turn in np.argsort(-cosines).tolist() if cosines[turn] >= least]
        # Outlines may differ even so, if a frame was seen in only one of the two.
        orientations += [turn for turn in _UPRIGHT if turn not in orientations]
        earlier = self._thumbnail(key)
        score = similarity(photo.thumbnail, earlier, enough, orientations, by_key_points)
        return 1.0 if score > _MAY_BE_SAME and self._is_same_photo(key, photo) else score

    def _list(self, cases: Sequence[str], names: Sequence[str]) -> None:
        """Gives photos the next keys. The caller adds their fingerprints, and keeps the rest."""
        for key, case in enumerate(cases, len(self)):
            self._keys_by_case[case].append(key)
        self.cases += cases
        self.names += names

    def _usable_photos(self, case: SoughtCase) -> list[SoughtPhoto]:
        """Returns the photos that have the kind of fingerprint that this search goes by."""
        return [photo for photo in case.photos if self._by_colours or photo.fingerprint is not None]

    def _content_fingerprints(self, photos: Sequence[SoughtPhoto]) -> np.ndarray:
        if self._by_colours:
            return np.array([photo.colours for photo in photos])
        return np.array([photo.fingerprint for photo in photos])

    def _is_same_photo(self, key: int, photo: SoughtPhoto) -> bool:
        """Whether the photo with this key is that very one, and no edited copy."""
        if self.hash(key) == photo.hash:
            return True
        picture = self.picture(key)
        if picture in (photo.content, photo.jpeg):
            return True
        return photo.as_kept.has_pixels_of(self._thumbnail(key))

    def _keys_of_same_case(self, case: SoughtCase, end: int) -> list[int]:
        """Returns the keys, before `end`, of this very case's photos, which don't count as reuse.

        Different cases may have the same id, so an earlier case is this one only if they also share
        a photo. The records' case and a later one are told apart.
        """
        keys_with_id = [key for key in self._keys_by_case.get(case.id, ()) if key < end]
        same_case = []
        for in_records in (True, False):
            keys = [key for key in keys_with_id if self.is_in_records(key) == in_records]
            if keys and self._shares_a_photo(case, keys):
                same_case += keys
        return same_case

    def _shares_a_photo(self, case: SoughtCase, keys: Sequence[int]) -> bool:
        """Whether one of these keys is one of the case's photos. Hashes save decoding any."""
        if {self.hash(key) for key in keys} & {photo.hash for photo in case.photos}:
            return True
        return any(self._is_same_photo(key, photo) for photo in case.photos for key in keys)


def matches(photo: SoughtPhoto, found: Iterable[Candidates], threshold: float) -> Iterator[Reuse]:
    """Yields the candidates of which the photo is a copy, and compares each only when asked for it.

    The earliest comes first, since later ones may themselves be copies of it. The records' photos
    are taken to be older than any other.
    """
    candidates = [candidate for by_photo in found for candidate in by_photo.get(photo, ())]
    candidates.sort(key=lambda candidate: not candidate.search.is_in_records(candidate.key))
    unlike_hashes = set()
    for search, key, is_likeliest in candidates:
        # One photo may be in several searches, or in several cases.
        if search.hash(key) in unlike_hashes:
            continue
        # Among look-alikes most photos have candidates, and key points would take too long for all.
        by_key_points = is_likeliest or threshold <= LOWEST_THRESHOLD
        score = search.similarity(photo, key, threshold, by_key_points)
        if score >= threshold:
            case, name, picture = search.cases[key], search.names[key], search.picture(key)
            yield Reuse(photo.position, case, name, score, picture, search.is_in_records(key))
        elif search.hash(key) != UNKNOWN_HASH:
            unlike_hashes.add(search.hash(key))


def surest_first(reuses: Iterable[Reuse | None]) -> list[Reuse]:
    """Takes each photo's original or None, and returns the originals, the most similar first."""
    return sorted(filter(None, reuses), key=lambda reuse: (-reuse.similarity, reuse.position))
