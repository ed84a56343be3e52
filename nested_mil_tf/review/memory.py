"""TEMPORARY(lead): see reuse/."""

# ruff: noqa
from nested_mil_tf.review.reuse.memory import Memory
