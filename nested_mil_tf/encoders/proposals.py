"""The region proposals that users bring, as arrays padded with zeros."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from nested_mil_tf.lazy_imports import tf
from tf_records.bag import Photo
from tf_records.records import Records

_MOST_PROPOSALS = 500
_WHOLE_PHOTO = np.array([[0, 0, 1, 1]], np.float32)


def padded_proposals(photos: Sequence[Photo]) -> np.ndarray:
    """Returns corners [photos, regions, 4]. A photo without proposals is one whole region."""
    by_photo = [
        _WHOLE_PHOTO if photo.proposals is None else photo.proposals[:_MOST_PROPOSALS]
        for photo in photos
    ]
    padded = np.zeros((len(photos), max(map(len, by_photo), default=1), 4), np.float32)
    for row, proposals in enumerate(by_photo):
        padded[row, : len(proposals)] = proposals
    return padded


def add_whole_photo_if_none(proposals: "tf.Tensor") -> "tf.Tensor":
    """Appends one region to each photo of a request's proposals [photos, regions, 4].

    It is the whole photo where all the others are padding, and otherwise more padding. So every
    photo has a region, as after `padded_proposals`.
    """
    has_none = ~tf.reduce_any(proposals != 0, axis=[1, 2], keepdims=True)
    return tf.concat([proposals, tf.cast(has_none, tf.float32) * _WHOLE_PHOTO], axis=1)


def read_annotations(records: Records, bags: np.ndarray) -> Iterator[Photo]:
    """Yields the bags' photos with their boxes and proposals, and without their pixels."""
    for bag in records.read_all(bags):
        for photo in bag.photos:
            yield replace(photo, content=b"")


@lru_cache(maxsize=1)
def proposals_by_row(records: Records) -> np.ndarray:
    """Returns the corners [rows, regions, 4] of all the records' photos."""
    all_bags = np.arange(len(records.entries))
    return padded_proposals(list(read_annotations(records, all_bags)))
