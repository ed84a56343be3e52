"""Writes tables that are safe to open in a spreadsheet: CSV, or a workbook."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Self

from tf_records import storage
from tf_records.tables.cells import escape_formula, unescape_formula
from tf_records.tables.write_workbook import workbook_header, workbook_rows

RowWriter = Callable[[Sequence[object]], object]
"""Writes one row."""
_MAX_HEADER_BYTES = 2**16


class Rounded(float):
    """A cell that is a number in a workbook, and has exactly `places` decimals in CSV."""

    _text: str

    def __new__(cls, value: float, places: int) -> Self:
        text = f"{value:.{places}f}"
        rounded = super().__new__(cls, text)
        rounded._text = text
        return rounded

    def __str__(self) -> str:
        return self._text


def table_rows(path: str, header: Sequence[str]) -> AbstractContextManager[RowWriter]:
    """Works as `csv_rows`, but writes a workbook if the path ends in .xlsx. Strings stay text."""
    if _is_workbook(path):
        return workbook_rows(path, header)
    return csv_rows(path, header)


@contextmanager
def csv_rows(path: str, header: Sequence[str]) -> Iterator[RowWriter]:
    """Gives a function that writes one row. The file appears only if the block ends well."""
    with storage.new_file(path) as file:
        file.write(_csv_line(header))
        yield lambda row: file.write(_csv_line(row))


def drop_rows(path: str, should_go: Callable[[Sequence[str]], bool]) -> None:
    """Removes rows from a file that `csv_rows` wrote, if it exists. The others keep their cells."""
    if not storage.exists(path):
        return
    # A user may have saved it again, in any encoding.
    text = storage.read_bytes(path).decode(errors="surrogateescape")
    rows = list(csv.reader(io.StringIO(text, newline="")))
    kept = [row for row in rows[1:] if not should_go([unescape_formula(cell) for cell in row])]
    if len(kept) < len(rows[1:]):
        lines = io.StringIO()
        csv.writer(lines).writerows([rows[0], *kept])
        storage.write_bytes(path, lines.getvalue().encode(errors="surrogateescape"))


def first_row(path: str) -> list[str]:
    """Returns the header of a table that `table_rows` may have written at an existing path.

    It is [] for an empty file, which may be overwritten. For a folder, or a file that can't be such
    a table, it is [""], which equals no real header, so that callers leave the path alone.
    """
    if not storage.is_file(path):
        return [""]
    start = storage.read_range(path, 0, _MAX_HEADER_BYTES)
    if not start:
        return []
    if _is_workbook(path):
        return workbook_header(path)
    first_line = start.decode(errors="replace").splitlines()[:1]
    return next(csv.reader(first_line), [""])


def has_header(path: str, header: Sequence[str]) -> bool:
    """Whether an existing file is empty, or is a table with these columns and no other."""
    return first_row(path) in ([], list(header))


def _is_workbook(path: str) -> bool:
    return path.lower().endswith(".xlsx")


def _csv_line(cells: Sequence[object]) -> bytes:
    """Returns one line of CSV in UTF-8, in which no cell can run as a formula."""
    line = io.StringIO()
    csv.writer(line).writerow([escape_formula(str(cell)) for cell in cells])
    return line.getvalue().encode(errors="backslashreplace")
