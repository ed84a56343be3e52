"""TEMPORARY(reports)."""

from nested_mil_tf.reports.spot_checks import promise_in_use  # noqa: F401
