"""A case whose photos are looked up, and what is worked out about each of them on the way."""

from collections.abc import Sized
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nested_mil_tf.review.reuse.fingerprints import colour_fingerprint
from nested_mil_tf.review.reuse.thumbnail import Thumbnail
from tf_records.bag import Bag, Photo
from tf_records.writing.shards import photo_hash

_FEWEST_PHOTOS_A_BATCH = 32
_SEARCHED_FOR_A_PHOTO_IN_A_BATCH = 50
_MOST_BYTES_A_BATCH = 2**27
_MOST_PHOTOS_A_BATCH = 8192


class PhotoDescriptors(NamedTuple):
    """What a model says of each of a bag's photos, in the bag's order."""

    fingerprints: np.ndarray
    """[photos, FINGERPRINT_WIDTH], of their content. An unusable photo has zeros."""
    ood_scores: np.ndarray
    """[photos]: their out-of-distribution scores."""


class SoughtPhoto:
    """A prepared photo. It is decoded only when something is needed that no index has of it."""

    def __init__(self, content: bytes, name: str = "", position: int = 0) -> None:
        self.content = content
        self.name = name
        self.position = position
        """Where it is among its bag's photos."""
        self.fingerprint: np.ndarray | None = None
        """The model's fingerprint of its content, unless the model could not use it."""
        self.ood_score = 0.0

    @cached_property
    def hash(self) -> int:
        return short_hash(photo_hash(self.content))

    @cached_property
    def thumbnail(self) -> Thumbnail:
        return Thumbnail.decode(self.content)

    @cached_property
    def jpeg(self) -> bytes:
        """Returns its thumbnail as an index would keep it."""
        return self.thumbnail.jpeg()

    @cached_property
    def as_kept(self) -> Thumbnail:
        """Returns its thumbnail as an index would give it back."""
        return Thumbnail.decode(self.jpeg)

    @cached_property
    def outline(self) -> np.ndarray:
        return self.thumbnail.outline()

    @cached_property
    def colours(self) -> np.ndarray:
        return colour_fingerprint(self.content)


class SoughtCase(NamedTuple):
    """A case's id, and its photos in the bag's order."""

    id: str
    photos: list[SoughtPhoto]

    @classmethod
    def of(cls, bag: Bag, descriptors: PhotoDescriptors | None = None) -> Self:
        """Takes a prepared bag, with what a model says of its photos if one has been asked."""
        photos = [
            SoughtPhoto(photo_bytes(photo), photo.name, position)
            for position, photo in enumerate(bag.photos)
        ]
        if descriptors:
            for photo, fingerprint, score in zip(photos, *descriptors, strict=False):
                photo.fingerprint = fingerprint if fingerprint.any() else None
                photo.ood_score = float(score)
        return cls(bag.id, photos)


def photo_bytes(photo: Photo) -> bytes:
    """Returns the encoded content of a photo that has been prepared."""
    assert isinstance(photo.content, bytes)
    return photo.content


def short_hash(digest: str) -> int:
    """Returns the first 64 bits of the hash by which records know a photo."""
    return int(digest[:16], 16)


class BatchSize:
    """Says when enough cases have gathered for their photos to be looked up together.

    A batch reads much of an index however few photos it has. So that a photo costs the same in any
    index, batches grow with the number of photos that are `searched`.
    """

    def __init__(self, searched: Sized) -> None:
        self._searched = searched
        self._photo_count = 0
        self._byte_count = 0

    def is_reached_by(self, case: SoughtCase) -> bool:
        """Counts the case, and returns whether it fills the batch. If so, another batch starts."""
        # Cases without photos may hold many vectors, and must not pile up.
        self._photo_count += len(case.photos) or _FEWEST_PHOTOS_A_BATCH
        self._byte_count += sum(len(photo.content) for photo in case.photos)
        wanted = len(self._searched) // _SEARCHED_FOR_A_PHOTO_IN_A_BATCH
        wanted = min(max(wanted, _FEWEST_PHOTOS_A_BATCH), _MOST_PHOTOS_A_BATCH)
        is_full = self._photo_count >= wanted or self._byte_count >= _MOST_BYTES_A_BATCH
        if is_full:
            self._photo_count = self._byte_count = 0
        return is_full
