"""TEMPORARY(lead): see reuse/."""

# ruff: noqa
from nested_mil_tf.review.reuse.similarity import fit_copy_threshold as copy_bar
