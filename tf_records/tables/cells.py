"""A table's cell is text. Subclasses of `str` carry the little more that a file may know of it."""

import datetime
import re
import unicodedata
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

UNSAVED_FORMULA = "=…"
"""Stands for a formula that was saved without its value."""

SPREADSHEET_ERROR = "#(N/[ABD]|NV|\u041d/\u0414|[¡¿]?[A-ZÀ-\u052f]+(/0)?[!?])|Err:[0-9]{3}"
"""Matches an error value of Excel in any language (#N/A, #DIV/0!, #¡VALOR!) or of LibreOffice."""

ESCAPED_RETURN = "_x000D_"
"""Excel's carriage return, which pandas carries from a workbook into other tables."""

_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_LIST = re.compile(rf"\[\s*(?:{_QUOTED}[\s,]*)*\]")
_FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER_OR_LONE_SIGN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[=+\-@]")


class Row(NamedTuple):
    """One row of a table."""

    number: int
    """The number that a spreadsheet shows. Column names that are stored apart are row 0."""
    cells: list[str]
    """The cells, without surrounding spaces."""


class Number(str):
    """A cell that was stored as a number, so that its point is surely a decimal one."""


class Percentage(Number):
    """A number that its cell's format shows in percent, such as 0.5 shown as 50%."""


class Formatted(Number):
    """A number that its cell's format shows otherwise, such as 8 shown as CLM-0008."""

    shown: str


class NotANumber(str):
    """The blank of a NaN in a pandas DataFrame, where a file may have had the word None or NA."""


class Link(str):
    """The text of a hyperlink."""

    target: str | None
    """Where it leads. None if only a spreadsheet could work that out."""


def as_shown(cell: str) -> str:
    """Returns the text that a spreadsheet shows for the cell: CLM-0008 for a formatted 8."""
    return cell.shown if isinstance(cell, Formatted) else cell


def cell_text(value: Any) -> str:
    """Returns a value from a workbook, a DataFrame, Parquet or JSON as a user would type it."""
    # It is a blank already, and must keep its type.
    if isinstance(value, NotANumber):
        return value
    is_nan = value != value
    if value is None or is_nan:  # pandas stores a blank as NaN
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, Real | Decimal):
        is_whole = isinstance(value, Integral) or float(value).is_integer()
        return Number(int(value) if is_whole else float(value))  # type: ignore[arg-type]
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, list):
        items = filter(None, map(cell_text, value))
        quoted = (f'"{item}"' if "'" in item else f"'{item}'" for item in items)
        return f"[{', '.join(quoted)}]"
    return tidy_text(str(value))


def tidy_text(text: str) -> str:
    """Restores Excel's escaped carriage returns, and strips the surrounding spaces."""
    return text.replace(ESCAPED_RETURN, "\r").strip()


def compose_accents(text: str) -> str:
    """Makes one character of a letter and its accent, as keyboards do. macOS stores two."""
    return unicodedata.normalize("NFC", text)


def without_point_zero(cell: str) -> str:
    """Undoes pandas' writing the code 7 as 7.0 in a column that has a blank."""
    return re.sub(r"^(\d+)\.0$", r"\1", cell)


def list_items(cell: str) -> list[str] | None:
    """Returns the items of `['a', 'b']`, as pandas and JSON write a list, or else None."""
    if not (cell.startswith("[") and _LIST.fullmatch(cell)):
        return None
    return [quoted[1:-1].strip() for quoted in re.findall(_QUOTED, cell)]


def cell_fault(cell: str) -> str | None:
    """Returns why a cell has no value to use, and the remedy; or None if it is sound.

    The words continue a sentence that starts with the cell's name.
    """
    if cell == UNSAVED_FORMULA:
        return (
            "is a formula with no saved value. Open the workbook in a spreadsheet program, "
            "recalculate it and save it, or write values in place of formulas."
        )
    if re.fullmatch(SPREADSHEET_ERROR, cell):
        return f"is the spreadsheet error {cell}. Mend its formula, type the value, or empty it."
    return None


def escape_formula(cell: str) -> str:
    """Puts an apostrophe before a CSV cell that a spreadsheet would run as a formula.

    Signed numbers stay as they are.
    """
    if _FORMULA_START.match(cell) and not _NUMBER_OR_LONE_SIGN.fullmatch(cell):
        return f"'{cell}"
    return cell


def unescape_formula(cell: str) -> str:
    """Undoes `escape_formula`, so that a table that we wrote can be read back."""
    if cell.startswith("'") and escape_formula(cell[1:]) == cell:
        return cell[1:]
    return cell
