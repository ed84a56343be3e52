"""Writing Excel workbooks a row at a time, with text that stays text."""

import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell

from tf_records import storage
from tf_records.errors import InputError

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 1_048_576, 16_384, 32_767
_MOST_EXACT = 10**15
_TEXT_FORMAT = "@"
# What XML can't carry is written as _x0001_, so the same form in a text needs escaping too.
_NEEDS_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


@contextmanager
def workbook_rows(path: str, header: Sequence[str]) -> Iterator[Callable[[Sequence[object]], None]]:
    """Rows past Excel's limit go on in a further sheet, under the same header."""
    if len(header) > _MOST_COLUMNS:
        raise _too_large(path, f"{len(header):,} columns", _MOST_COLUMNS)
    book, room = openpyxl.Workbook(write_only=True), 0

    def append(row: Sequence[object]) -> None:
        sheet = book.worksheets[-1]
        sheet.append([_cell(sheet, value, path) for value in row])

    def start_sheet() -> None:
        nonlocal room
        book.create_sheet(f"Sheet{len(book.worksheets) + 1}").freeze_panes = "A2"
        append(header)
        room = _MOST_ROWS - 1

    def write(row: Sequence[object]) -> None:
        nonlocal room
        if not room:
            start_sheet()
        append(row)
        room -= 1

    with storage.new_file(path) as file:
        zipped = io.BytesIO()  # A file in a bucket can't be sought in, as a zip archive needs.
        try:
            start_sheet()
            yield write
        finally:
            book.save(zipped)  # The only call that closes and removes openpyxl's temporary files.
        file.write(zipped.getvalue())


def workbook_header(path: str) -> list[str]:
    """That every sheet begins with; or [""], since a sheet that a user added makes it theirs."""
    try:
        book = openpyxl.load_workbook(io.BytesIO(storage.read_bytes(path)), read_only=True)
        (top,) = {next(book[name].values) for name in book.sheetnames}
    except Exception:  # What is not a workbook raises errors of almost any type.
        return [""]
    return list(map(str, top))


def _cell(sheet: Any, value: object, path: str) -> object:
    if isinstance(value, Real) and math.isfinite(value) and abs(float(value)) < _MOST_EXACT:
        return value
    text = _escaped(str(value))
    if len(text) > _MOST_CHARACTERS:
        raise _too_large(path, f"a cell of {len(text):,} characters", _MOST_CHARACTERS)
    cell = WriteOnlyCell(sheet, text)
    # openpyxl would take =A1 for a formula and #N/A for an error.
    cell.data_type, cell.number_format = "s", _TEXT_FORMAT
    return cell if text else None


def _escaped(text: str) -> str:
    encodable = text.encode(errors="backslashreplace").decode()
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", encodable)


def _too_large(path: str, what: str, limit: int) -> InputError:
    return InputError(
        f"{path} would have {what}, and Excel's limit is {limit:,}. Give a name that ends in .csv."
    )
