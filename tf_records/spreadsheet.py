"""Writing CSV files that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple

from tf_records import storage
from tf_records.preparation import Rejection

_FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@]")
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[=+\-@]")


@contextmanager
def csv_rows(path: str, header: Sequence[str]) -> Iterator[Callable[[Sequence[object]], object]]:
    """Gives a function that writes one row. The file appears only if the block ends well."""
    with storage.new_file(path) as file:
        file.write(_line(header))
        yield lambda row: file.write(_line(row))


def write_rejections(path: str, rejections: Iterable[Rejection]) -> None:
    with csv_rows(path, ["bag_id", "row", "path", "reason"]) as write:
        for rejection in rejections:
            write(astuple(rejection))


def _line(cells: Sequence[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow([_as_text(str(cell)) for cell in cells])
    return line.getvalue().encode(errors="backslashreplace")


def _as_text(cell: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run; signed numbers stay as they are."""
    return f"'{cell}" if _FORMULA_START.match(cell) and not _PLAIN.fullmatch(cell) else cell
