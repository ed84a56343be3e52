"""`records`: reading a source, writing or appending it, and telling the user what was done."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nested_mil_tf.api.commands import STORED_SIZE, STORED_SIZE_FOR_MARKS
from nested_mil_tf.api.source_notes import log_source_notes
from nested_mil_tf.review.memory.database import Database, holds_memory
from tf_records import storage
from tf_records.errors import InputError
from tf_records.inspection.data_warnings import warnings_of_all_targets
from tf_records.inspection.headline import headline, source_summary
from tf_records.records import Records
from tf_records.sources import SourceOptions, read_source
from tf_records.sources.additions import read_addition
from tf_records.sources.remembered_flags import flags_to_remember
from tf_records.tables.memory_table import MemoryTable
from tf_records.writing.appending import append_records
from tf_records.writing.beam_shards import BeamJob
from tf_records.writing.destination import check_destination, locked_records
from tf_records.writing.review_checks import without_model_answers
from tf_records.writing.table_history import table_path
from tf_records.writing.writer import write_records

_log = logging.getLogger(__name__)


class WriteOptions(NamedTuple):
    """The flags of `records` that say how to store a source, and not how to read it."""

    stored_size: int | None
    max_rejected: float
    beam: BeamJob | None
    overwrite: bool


def write_or_append(
    source: str | MemoryTable,
    folder: str,
    reading: SourceOptions,
    writing: WriteOptions,
    appends: bool,
    memory: str | None,
) -> None:
    """Stores the source in the records in `folder`, and then adds their photos to any memory."""
    is_memory = isinstance(source, str) and holds_memory(source)
    if is_memory and not appends:
        raise InputError(f"{source} is a memory, whose decisions can only be added. Give --append.")
    if is_memory and reading != SourceOptions():
        raise InputError(
            f"{source} is a memory, so the flags that read a source have no effect. Remove them."
        )
    if memory is not None and Path(storage.resolve(memory)).is_relative_to(storage.resolve(folder)):
        raise InputError(f"--memory={memory} is inside the records. Give a folder of its own.")
    with ExitStack() as opened:
        # They are opened first, so that a mistake in a name is told before any work.
        folders = ([str(source)] if is_memory else []) + ([] if memory is None else [memory])
        databases = [opened.enter_context(Database(name)) for name in dict.fromkeys(folders)]
        if is_memory:
            _append_decisions(databases[0], f"the decisions in {source}", folder, writing)
        elif appends:
            _append(source, folder, reading, writing)
        else:
            _write_new(source, folder, reading, writing)
        for database in databases:
            # It imports OpenCV, for which other records should not wait.
            from nested_mil_tf.review.reuse.remembering import remember_photos

            if count := remember_photos(database, Records(folder)):
                _log.info("Added %s of the records' photos to %s.", f"{count:,}", database.path)


def _append_decisions(database: Database, name: str, folder: str, writing: WriteOptions) -> None:
    """Appends the decisions of a memory that the records don't have yet. Messages use `name`."""
    from nested_mil_tf.review.memory.new_decisions import tables_of_new_decisions

    has_appended = False
    for table in tables_of_new_decisions(database, Records(folder), name, writing.overwrite):
        _append(table, folder, SourceOptions(), writing, describes_columns=False)
        has_appended = True
    if not has_appended:
        _log.info("There is no new decision for %s.", folder)


def _write_new(
    source: str | MemoryTable, folder: str, reading: SourceOptions, writing: WriteOptions
) -> None:
    """Writes the source as the records in `folder`."""
    check_destination(folder)
    cases, _ = without_model_answers(read_source(source, reading))
    log_source_notes(cases)
    default_size = STORED_SIZE_FOR_MARKS if reading.boxes else STORED_SIZE
    stored_size = writing.stored_size or default_size
    records = write_records(
        cases,
        folder,
        stored_size,
        writing.max_rejected,
        writing.beam,
        writing.overwrite,
        flags_to_remember(reading),
    )

    _log.info("%s", source_summary(records))
    _log.info("Wrote %s: %s", records.folder, headline(records))
    longest_side = max(entry.photo_side for entry in records.entries)
    # Photos are halved until they are under twice `stored_size`. One that is at least `stored_size`
    # may have been halved, and so have lost small details.
    if stored_size <= longest_side and stored_size < STORED_SIZE_FOR_MARKS:
        _log.info(
            "No photo is kept at %d px or more. To find small marks in larger ones, give "
            "--stored_size=%d.",
            2 * stored_size,
            STORED_SIZE_FOR_MARKS,
        )
    for warning in warnings_of_all_targets(records):
        _log.warning("%s", warning)


def _append(
    source: str | MemoryTable,
    folder: str,
    reading: SourceOptions,
    writing: WriteOptions,
    describes_columns: bool = True,
) -> None:
    """Adds the source's new cases to the records in `folder`, and corrects those they have."""
    with locked_records(folder) as earlier:
        stored_size = earlier.schema.stored_size
        if writing.stored_size not in (None, stored_size):
            raise InputError(
                f"--stored_size={writing.stored_size} is not the records' {stored_size}. Remove it."
            )
        cases, false_targets = without_model_answers(read_addition(source, reading, earlier))
        log_source_notes(cases if describes_columns else replace(cases, notes=()))
        records, notes, warnings = append_records(
            cases,
            earlier,
            writing.max_rejected,
            writing.beam,
            writing.overwrite,
            flags_to_remember(reading),
            table_path(source, reading, earlier),
            false_targets,
        )
    _log.info("%s\nWrote %s: %s", "\n".join(notes), folder, headline(records))
    for warning in (*warnings, *warnings_of_all_targets(records)):
        _log.warning("%s", warning)
