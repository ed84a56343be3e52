"""The table in which a person corrects what `audit` doubts, and the command that stores it."""

import csv
import os
import shlex
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from nested_mil_tf.reports.findings import CONFLICTING_COPIES, SUSPECT_LABEL, Finding
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records import storage
from tf_records.records import Records
from tf_records.tables.write import csv_rows, first_row

_ID_COLUMN = "bag_id"


class Corrections(NamedTuple):
    path: str
    command: str

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


def write_corrections(
    run: RunFolder, records: Records, targets: Sequence[Records], findings: Sequence[Finding]
) -> Corrections | None:
    """Writes a row for each doubted case, if there is any.

    Every answer is blank and there is no other column, so only what is typed can be stored.
    """
    doubted = []
    for finding in findings:
        if finding.kind in (SUSPECT_LABEL, CONFLICTING_COPIES):
            doubted += [finding.other_case, records.entries[finding.bag].id]
    if not doubted:
        return None
    header = [_ID_COLUMN, *map(_column_name, targets)]
    path = _free_path(run, header)
    with csv_rows(path, header) as write:
        for case in dict.fromkeys(filter(None, doubted)):
            write([case, *[""] * len(targets)])
    # With whole paths, the command runs from any folder.
    source, out = (shlex.quote(storage.resolve(place)) for place in (path, records.folder))
    return Corrections(path, f"nested-mil records --source={source} --out={out} --append")


def _column_name(target: Records) -> str:
    """Gives the name under which `records --append` looks for this target."""
    spec = target.schema.target
    latest_first = [revision.info.source_flags for revision in reversed(target.revisions)]
    remembered = (flags.get("label_column") for flags in latest_first)
    return spec.name or spec.amount_name or next(filter(None, remembered), "label")


def _free_path(run: RunFolder, header: Sequence[str]) -> str:
    """Passes over the tables that someone has typed into."""
    names = ("corrections.csv" if n == 1 else f"corrections-{n}.csv" for n in count(1))
    return next(path for path in map(run.file, names) if _is_untouched(path, header))


def _is_untouched(path: str, header: Sequence[str]) -> bool:
    if not storage.exists(path):
        return True
    if first_row(path) != list(header):
        return False
    _, *rows = csv.reader(storage.read_bytes(path).decode(errors="replace").splitlines())
    return not any(cell for row in rows for cell in row[1:])
