"""TEMPORARY(lead): see reuse/."""

# ruff: noqa
from nested_mil_tf.review.reuse.photo_index import index_other_cases
