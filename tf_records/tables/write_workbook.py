"""Writes Excel workbooks a row at a time, with text that stays text.

openpyxl is slow to import, so only the functions import it.
"""

import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

from tf_records import storage
from tf_records.errors import InputError

# Excel's limits.
_MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_CHARACTERS = 32_767
_MAX_EXACT_NUMBER = 10**15

_TEXT_FORMAT = "@"
# What XML can't carry is written as _x0001_, so the same form in a text needs escaping too.
_NEEDS_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


@contextmanager
def workbook_rows(path: str, header: Sequence[str]) -> Iterator[Callable[[Sequence[object]], None]]:
    """Gives a function that writes one row. Rows past Excel's limit go on in another sheet."""
    import openpyxl

    if len(header) > _MAX_COLUMNS:
        raise _too_large_error(path, f"{len(header):,} columns", _MAX_COLUMNS)
    book = openpyxl.Workbook(write_only=True)
    free_rows = 0

    def append(row: Sequence[object]) -> None:
        sheet = book.worksheets[-1]
        sheet.append([_make_cell(sheet, value, path) for value in row])

    def start_sheet() -> None:
        nonlocal free_rows
        book.create_sheet(f"Sheet{len(book.worksheets) + 1}").freeze_panes = "A2"
        append(header)
        free_rows = _MAX_ROWS - 1

    def write(row: Sequence[object]) -> None:
        nonlocal free_rows
        if not free_rows:
            start_sheet()
        append(row)
        free_rows -= 1

    with storage.new_file(path) as file:
        zipped = io.BytesIO()  # A file in a bucket can't be sought in, as a zip archive needs.
        try:
            start_sheet()
            yield write
        finally:
            book.save(zipped)  # The only call that closes and removes openpyxl's temporary files.
        file.write(zipped.getvalue())


def workbook_header(path: str) -> list[str]:
    """Returns the row that every sheet begins with, or [""] if they differ or it is no workbook.

    [""] equals no real header. So a workbook to which a user added a sheet does not pass for one
    that we wrote, and is not overwritten.
    """
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(storage.read_bytes(path)), read_only=True)
        (header,) = {next(book[name].values) for name in book.sheetnames}
    except Exception:  # What is not a workbook raises errors of almost any type.
        return [""]
    return list(map(str, header))


def _make_cell(sheet: Any, value: object, path: str) -> object:
    """Returns what to give openpyxl for a value: a number, a text cell, or None for a blank.

    A number that Excel can't hold exactly becomes text. `path` is only for the error message.
    """
    from openpyxl.cell import WriteOnlyCell

    if isinstance(value, Real) and math.isfinite(value) and abs(float(value)) < _MAX_EXACT_NUMBER:
        return value
    text = _escape_for_xml(str(value))
    if not text:
        return None
    if len(text) > _MAX_CHARACTERS:
        raise _too_large_error(path, f"a cell of {len(text):,} characters", _MAX_CHARACTERS)
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # openpyxl would take =A1 for a formula and #N/A for an error.
    cell.number_format = _TEXT_FORMAT
    return cell


def _escape_for_xml(text: str) -> str:
    """Returns text that a workbook can hold: control characters become _x0001_ and the like."""
    encodable = text.encode(errors="backslashreplace").decode()
    return _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", encodable)


def _too_large_error(path: str, excess: str, limit: int) -> InputError:
    """Returns the error for a workbook that would have `excess`, such as "20,000 columns"."""
    return InputError(
        f"{path} would have {excess}, and Excel's limit is {limit:,}. Give a name that ends in "
        ".csv."
    )
