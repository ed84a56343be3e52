"""The regions that users bring."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.instances import WHOLE_PHOTO, padded_proposals
from tf_records.bag import Photo
from tf_records.records import Records


def or_whole_photo(proposals: tf.Tensor) -> tf.Tensor:
    """The same rule for a request's [photos, regions, 4]."""
    has_none = ~tf.reduce_any(proposals != 0, axis=[1, 2], keepdims=True)
    return tf.concat([proposals, tf.cast(has_none, tf.float32) * WHOLE_PHOTO], axis=1)


def annotations(records: Records, bags: np.ndarray) -> Iterator[Photo]:
    """The bags' photos, without their pixels."""
    for bag in records.read_all(bags):
        yield from (Photo("", b"", "", "", p.boxes, p.proposals) for p in bag.photos)


@lru_cache(maxsize=1)
def proposals_by_row(records: Records) -> np.ndarray:
    return padded_proposals(list(annotations(records, np.arange(len(records.entries)))))
