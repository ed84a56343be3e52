"""TEMPORARY(reports)."""

from nested_mil_tf.reports.audit.findings import REUSED_PHOTO, SUSPECT_LABEL, Finding  # noqa: F401
