"""TEMPORARY(lead): see reuse/."""

# ruff: noqa
from nested_mil_tf.review.reuse.photo_index import PhotoIndex, Reuse
from nested_mil_tf.review.reuse.fingerprints import (
    PhotoDescriptors as Described,
    photo_bytes as content_of,
)
