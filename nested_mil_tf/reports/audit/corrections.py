"""The table in which a person corrects what `audit` doubts, and the command that stores it."""

import csv
import os
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from nested_mil_tf.reports.audit.findings import CONFLICTING_COPIES, SUSPECT_LABEL, Finding
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records import storage
from tf_records.records import Records
from tf_records.tables.write import csv_rows, first_row


class Corrections(NamedTuple):
    """Says where the table is, and which shell command appends it to the records."""

    path: str
    command: str

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


def write_corrections(
    run: RunFolder, records: Records, targets: Sequence[Records], findings: Sequence[Finding]
) -> Corrections | None:
    """Writes a row for each case whose answer is doubted. Returns None if there is none.

    Every answer is blank and there is no other column, so only what is typed can be stored.
    `targets` has the records once for each target, with that target alone.
    """
    doubted_ids = []
    for finding in findings:
        if finding.kind == CONFLICTING_COPIES:
            doubted_ids.append(finding.other_case)
        if finding.kind in (SUSPECT_LABEL, CONFLICTING_COPIES):
            doubted_ids.append(records.entries[finding.bag].id)
    if not doubted_ids:
        return None
    header = ["bag_id", *map(_answer_column, targets)]
    blank_answers = [""] * len(targets)
    path = _free_path(run, header)
    with csv_rows(path, header) as write:
        for case_id in dict.fromkeys(doubted_ids):
            write([case_id, *blank_answers])
    # With whole paths, the command runs from any folder.
    source = shlex.quote(storage.resolve(path))
    out = shlex.quote(storage.resolve(records.folder))
    return Corrections(path, f"nested-mil records --source={source} --out={out} --append")


def _answer_column(records: Records) -> str:
    """Returns the column in which `records --append` looks for these records' one target."""
    spec = records.schema.target
    if name := spec.name or spec.amount_name:
        return name
    for revision in reversed(records.revisions):
        if name := revision.info.source_flags.get("label_column", ""):
            return name
    return "label"


def _free_path(run: RunFolder, header: Sequence[str]) -> str:
    """Returns the first of corrections.csv, corrections-2.csv, ... that is absent or blank.

    So a second audit replaces no table that someone has typed into.
    """
    path = run.file("corrections.csv")
    number = 1
    while storage.exists(path) and not _is_blank_table(path, header):
        number += 1
        path = run.file(f"corrections-{number}.csv")
    return path


def _is_blank_table(path: str, header: Sequence[str]) -> bool:
    """Whether a table has this header, and nothing in its rows but the cases' ids."""
    if first_row(path) != list(header):
        return False
    _, *rows = csv.reader(storage.read_bytes(path).decode(errors="replace").splitlines())
    return not any(any(row[1:]) for row in rows)
