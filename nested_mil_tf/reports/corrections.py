"""TEMPORARY(reports)."""

from nested_mil_tf.reports.audit.corrections import write_corrections  # noqa: F401
