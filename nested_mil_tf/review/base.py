"""TEMPORARY(lead): see reasons.py."""

from nested_mil_tf.review.reasons import Facts, Signs  # noqa: F401
