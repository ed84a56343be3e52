"""TEMPORARY(lead): see reuse/."""

# ruff: noqa
from nested_mil_tf.review.reuse.fingerprints import describe_by_colours as described_by_colours
