"""TEMPORARY(policy)."""

# ruff: noqa
from nested_mil_tf.inference.policy_changes import asked_share
