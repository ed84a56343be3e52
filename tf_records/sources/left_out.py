"""What was left out of a source and why: the tables that list it, and a summary for the user."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple

from tf_records import storage
from tf_records.bag import LeftOut, Source
from tf_records.photos.prepared_bags import Rejection
from tf_records.tables.write import table_rows

LEFT_OUT_FILE = "left_out.csv"
LEFT_OUT_HEADER = ("kind", "name", "origin", "reason")
REJECTIONS_HEADER = ("bag_id", "row", "path", "reason")

_MOST_REASONS_SHOWN = 8
_DETAILS_IN_BRACKETS = re.compile(r" \(.*\)", re.DOTALL)


def all_left_out(
    source: Source, rejections: Sequence[Rejection], empty_cases: Iterable[str] = ()
) -> list[LeftOut]:
    """Returns the dropped cases, what the source's reader left out, and the rejected photos.

    `empty_cases` are the ids of the cases that were dropped for having nothing usable.
    """
    # Reversed, so that each case's first rejection is the one that stays in the dict.
    first_origins = {rejection.bag_id: rejection.origin for rejection in reversed(rejections)}
    cases = []
    for case_id in empty_cases:
        had_photos = case_id in first_origins
        reason = "none of its photos can be used" if had_photos else "it has no photo or vector"
        origin = first_origins.get(case_id, source.name)
        cases.append(LeftOut("case", case_id, origin, reason))
    photos = [LeftOut("photo", photo.path, photo.origin, photo.reason) for photo in rejections]
    return [*cases, *source.left_out, *photos]


def write_left_out(path: str, left_out: Iterable[LeftOut]) -> None:
    """Writes a table with a row for each thing that was left out."""
    with table_rows(path, LEFT_OUT_HEADER) as write_row:
        for item in left_out:
            write_row(astuple(item))


def write_rejections(path: str, rejections: Iterable[Rejection]) -> None:
    """Writes a table with a row for each photo that can't be used."""
    with table_rows(path, REJECTIONS_HEADER) as write_row:
        for rejection in rejections:
            write_row(astuple(rejection))


def read_left_out(path: str) -> list[LeftOut]:
    """Reads the CSV file of `write_left_out`, which is absent when nothing was left out."""
    if not storage.exists(path):
        return []
    rows = csv.DictReader(io.StringIO(storage.read_bytes(path).decode(), newline=""))
    return [LeftOut(*(row[column] for column in LEFT_OUT_HEADER)) for row in rows]


def usage_summary(
    used: Mapping[str, int], verb: str, left_out: Sequence[LeftOut], path: str
) -> str:
    """Returns lines that say how much was found, how much was used, and why the rest was not.

    Args:
        used: The count of each kind of thing, such as {"case": 9, "photo": 30}.
        verb: What was done with those, such as "stored".
        left_out: All that was not used.
        path: The table that lists `left_out`.
    """
    lost = Counter(item.kind for item in left_out)
    found = " and ".join(_counted(count + lost[kind], kind) for kind, count in used.items())
    if not left_out:
        return f"Found {found}, and {verb} them all."
    kept = " and ".join(_counted(count, kind) for kind, count in used.items())
    lines = [f"Found {found}, and {verb} {kept}. {path} lists what was left out:"]
    for kind in lost:
        lines += _reason_lines(kind, [item.reason for item in left_out if item.kind == kind])
    return "\n".join(lines)


def _reason_lines(kind: str, reasons: Sequence[str]) -> list[str]:
    """Returns a line for each of the commonest reasons, and one for all the others."""
    # Reasons that differ only in a detail, as `not a photo (.pdf)` does, are then counted as one.
    if len(set(reasons)) > _MOST_REASONS_SHOWN:
        reasons = [_DETAILS_IN_BRACKETS.sub("", reason) for reason in reasons]
    commonest = Counter(reasons).most_common(_MOST_REASONS_SHOWN)
    lines = [f"  {_counted(count, kind)}: {reason}" for reason, count in commonest]
    if others := len(reasons) - sum(count for _, count in commonest):
        lines.append(f"  {_counted(others, kind)}: other reasons")
    return lines


def _counted(count: int, kind: str) -> str:
    return f"1 {kind}" if count == 1 else f"{count:,} {kind}s"
