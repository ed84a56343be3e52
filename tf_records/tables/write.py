"""Writing tables that are safe to open in a spreadsheet: CSV, or a workbook."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import astuple

from tf_records import storage
from tf_records.photos.prepared_bags import Rejection
from tf_records.tables.formulas import as_text
from tf_records.tables.write_workbook import workbook_header, workbook_rows

RowWriter = Callable[[Sequence[object]], object]
_LONGEST_HEADER = 2**16
REJECTIONS_HEADER = ("bag_id", "row", "path", "reason")


class Rounded(float):
    """A cell that is a number in a workbook, and has exactly `places` decimals in CSV."""

    _text: str

    def __new__(cls, value: float, places: int) -> "Rounded":
        text = f"{value:.{places}f}"
        rounded = super().__new__(cls, text)
        rounded._text = text
        return rounded

    def __str__(self) -> str:
        return self._text


def table_rows(path: str, header: Sequence[str]) -> AbstractContextManager[RowWriter]:
    """As `csv_rows`, but a path that ends in .xlsx gets a workbook, where a string stays text."""
    return (workbook_rows if _is_workbook(path) else csv_rows)(path, header)


@contextmanager
def csv_rows(path: str, header: Sequence[str]) -> Iterator[RowWriter]:
    """Gives a function that writes one row. The file appears only if the block ends well."""
    with storage.new_file(path) as file:
        file.write(_line(header))
        yield lambda row: file.write(_line(row))


def first_row(path: str) -> list[str]:
    """Of an existing file: empty if the file is, and [""] if it is no table of `table_rows`'s."""
    if not storage.is_file(path):
        return [""]
    start = storage.read_range(path, 0, _LONGEST_HEADER)
    if _is_workbook(path) and start:
        return workbook_header(path)
    return next(csv.reader(start.decode(errors="replace").splitlines()[:1]), [""] * bool(start))


def has_header(path: str, header: Sequence[str]) -> bool:
    """Whether an existing file is empty, or is a table with these columns and no other."""
    return first_row(path) in ([], list(header))


def write_rejections(path: str, rejections: Iterable[Rejection]) -> None:
    with table_rows(path, REJECTIONS_HEADER) as write:
        for rejection in rejections:
            write(astuple(rejection))


def _is_workbook(path: str) -> bool:
    return path.lower().endswith(".xlsx")


def _line(cells: Sequence[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow([as_text(str(cell)) for cell in cells])
    return line.getvalue().encode(errors="backslashreplace")
