"""TEMPORARY(policy)."""

# ruff: noqa
from nested_mil_tf.calibration.statistics import effective_sample_size as pieces_of_evidence
from nested_mil_tf.calibration.statistics import mean_interval, mean_or_none
from nested_mil_tf.calibration.statistics import wilson_interval as interval
