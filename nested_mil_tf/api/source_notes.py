"""Tells the user how a source was read."""

import logging

from tf_records.bag import Source

_log = logging.getLogger(__name__)


def log_source_notes(source: Source) -> Source:
    """Logs the source's notes and warnings, and returns it."""
    for note in source.notes:
        _log.info("%s", note)
    for warning in source.warnings:
        _log.warning("%s", warning)
    return source


def warn_of_left_out(source: Source) -> None:
    """Logs all that is in no case, for a caller that writes no table of it."""
    for item in source.left_out:
        _log.warning(
            "%s: the %s %r is left out: %s.", item.origin, item.kind, item.name, item.reason
        )
