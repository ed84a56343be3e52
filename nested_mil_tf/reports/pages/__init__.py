"""The pages. A section is a module for its figures and a template for its words."""

from nested_mil_tf.reports.pages.audit import (
    AUDIT_COUNTS,
    AUDIT_PAGE,
    link_audit,
    write_audit_page,
)
from nested_mil_tf.reports.pages.mistakes import Mistake
from nested_mil_tf.reports.pages.page import opening_text, write_report

__all__ = [
    "AUDIT_COUNTS",
    "AUDIT_PAGE",
    "Mistake",
    "link_audit",
    "opening_text",
    "write_audit_page",
    "write_report",
]
