"""The account of a source: what was used, and what was left out and why."""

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
_MOST_REASONS = 8
_PARTICULARS = re.compile(r" \(.*\)", re.DOTALL)


def all_left_out(
    source: Source, rejections: Sequence[Rejection], empty_cases: Iterable[str] = ()
) -> list[LeftOut]:
    """`empty_cases` are the ids of the cases that were dropped for having nothing usable."""
    origins = {rejection.bag_id: rejection.origin for rejection in reversed(rejections)}
    cases = [
        LeftOut("case", name, origins[name], "none of its photos can be used")
        if name in origins
        else LeftOut("case", name, source.name, "it has no photo or vector")
        for name in empty_cases
    ]
    photos = [LeftOut("photo", photo.path, photo.origin, photo.reason) for photo in rejections]
    return [*cases, *source.left_out, *photos]


def write_left_out(path: str, left_out: Iterable[LeftOut]) -> None:
    with table_rows(path, LEFT_OUT_HEADER) as write:
        for item in left_out:
            write(astuple(item))


def read_left_out(path: str) -> list[LeftOut]:
    """From a CSV file, which is absent when nothing was left out."""
    if not storage.exists(path):
        return []
    rows = csv.DictReader(io.StringIO(storage.read_bytes(path).decode(), newline=""))
    return [LeftOut(*(row[column] for column in LEFT_OUT_HEADER)) for row in rows]


def account(used: Mapping[str, int], verb: str, left_out: Sequence[LeftOut], path: str) -> str:
    """The sum, in lines. `used` counts by kind, as {"case": 9, "photo": 30}; `path` lists all."""
    lost = Counter(item.kind for item in left_out)
    found = " and ".join(_counted(count + lost[kind], kind) for kind, count in used.items())
    kept = " and ".join(_counted(count, kind) for kind, count in used.items())
    if not left_out:
        return f"Found {found}, and {verb} them all."
    lines = [f"Found {found}, and {verb} {kept}. {path} lists what was left out:"]
    for kind, count in lost.items():
        reasons = Counter(item.reason for item in left_out if item.kind == kind)
        if len(reasons) > _MOST_REASONS:
            reasons = Counter(_PARTICULARS.sub("", reason) for reason in reasons.elements())
        commonest = reasons.most_common(_MOST_REASONS)
        lines += [f"  {_counted(number, kind)}: {reason}" for reason, number in commonest]
        if others := count - sum(number for _, number in commonest):
            lines.append(f"  {_counted(others, kind)}: other reasons")
    return "\n".join(lines)


def _counted(count: int, kind: str) -> str:
    return f"{count:,} {kind}{'s' * (count != 1)}"
