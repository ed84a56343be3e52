"""The regions that users bring."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import tensorflow as tf

from tf_records.bag import Photo
from tf_records.records import Records

MOST_PROPOSALS = 500
_WHOLE_PHOTO = np.array([[0, 0, 1, 1]], np.float32)


def padded_proposals(photos: Sequence[Photo]) -> np.ndarray:
    """[photos, regions, 4], padded with zeros. A photo without proposals is one whole region."""
    own = [_WHOLE_PHOTO if p.proposals is None else p.proposals[:MOST_PROPOSALS] for p in photos]
    padded = np.zeros((len(own), max(map(len, own), default=1), 4), np.float32)
    for row, proposals in enumerate(own):
        padded[row, : len(proposals)] = proposals
    return padded


def or_whole_photo(proposals: tf.Tensor) -> tf.Tensor:
    """The same rule for a request's [photos, regions, 4]."""
    has_none = ~tf.reduce_any(proposals != 0, axis=[1, 2], keepdims=True)
    return tf.concat([proposals, tf.cast(has_none, tf.float32) * _WHOLE_PHOTO], axis=1)


def annotations(records: Records, bags: np.ndarray) -> Iterator[Photo]:
    """The bags' photos, without their pixels."""
    for bag in records.read_all(bags):
        yield from (Photo("", b"", "", "", p.boxes, p.proposals) for p in bag.photos)


@lru_cache(maxsize=1)
def proposals_by_row(records: Records) -> np.ndarray:
    return padded_proposals(list(annotations(records, np.arange(len(records.entries)))))
