"""Tells the user how a source was read."""

import logging

from tf_records.bag import Source
from tf_records.schema import Schema
from tf_records.sources import SourceOptions, read_source
from tf_records.tables.memory_table import MemoryTable

_log = logging.getLogger(__name__)


def announced(source: Source) -> Source:
    """Logs the source's notes and warnings, and returns it."""
    for note in source.notes:
        _log.info("%s", note)
    for warning in source.warnings:
        _log.warning("%s", warning)
    return source


# TEMPORARY(tables): call read_source(source, options, card).
def read_for(card: Schema, source: str | MemoryTable, options: SourceOptions | None) -> Source:
    return read_source(source, options, card)
