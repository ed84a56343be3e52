"""TEMPORARY(policy)."""

# ruff: noqa
from nested_mil_tf.calibration.policy.thresholds import REVIEW_EVERYTHING, Answers
from nested_mil_tf.calibration.policy.thresholds import accuracy_threshold as review_bar
