"""A table's cell is text. These are the few things that can be known of it besides."""

import datetime
import re
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

Row = tuple[int, list[str]]
"""The row's number as a spreadsheet shows it, and its cells without surrounding spaces."""

UNSAVED_FORMULA = "=…"
"""Stands for a formula that was saved without its value."""

SPREADSHEET_ERROR = "#(N/[ABD]|NV|\u041d/\u0414|[¡¿]?[A-ZÀ-\u052f]+(/0)?[!?])|Err:[0-9]{3}"
"""As Excel writes them in its languages (#N/A, #NV, #DIV/0!, #¡VALOR!), and as LibreOffice does."""

ESCAPED_RETURN = "_x000D_"
"""Excel's carriage return, which pandas carries from a workbook into other tables."""

_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_LIST = re.compile(rf"\[\s*(?:{_QUOTED}[\s,]*)*\]")


class Number(str):
    """Stored as a number, so that its point is surely a decimal one."""


class Percentage(Number):
    """A number that its cell's format shows in percent, such as 0.5 shown as 50%."""


class NotANumber(str):
    """The blank of a NaN in a pandas DataFrame, where a file may have had None or NA."""


class Formatted(Number):
    """A number that its cell's format shows otherwise, such as 8 shown as CLM-0008."""

    shown: str


class Link(str):
    """The text of a hyperlink."""

    target: str | None
    """None where only a spreadsheet could work it out."""


def as_shown(cell: str) -> str:
    return cell.shown if isinstance(cell, Formatted) else cell


def cell_text(value: Any) -> str:
    """A value from a workbook, Parquet or JSON, as a user would have typed it."""
    if isinstance(value, NotANumber):
        return value
    if value is None or value != value:  # pandas stores a blank as NaN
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
        return "[" + ", ".join(f'"{item}"' if "'" in item else f"'{item}'" for item in items) + "]"
    return tidied(str(value))


def tidied(text: str) -> str:
    return text.replace(ESCAPED_RETURN, "\r").strip()


def without_point_zero(cell: str) -> str:
    """Undoes pandas' writing the code 7 as 7.0 in a column that has a blank."""
    return re.sub(r"^(\d+)\.0$", r"\1", cell)


def list_items(cell: str) -> list[str] | None:
    """The items of `['a', 'b']`, as pandas and JSON write a list; None for any other cell."""
    if not (cell.startswith("[") and _LIST.fullmatch(cell)):
        return None
    return [quoted[1:-1].strip() for quoted in re.findall(_QUOTED, cell)]


def fault(cell: str) -> str | None:
    """Why a cell has no value to use, with the remedy; None for a sound one."""
    if cell == UNSAVED_FORMULA:
        return (
            "is a formula with no saved value. Open the workbook in a spreadsheet program, "
            "recalculate it and save it, or write values in place of formulas."
        )
    if re.fullmatch(SPREADSHEET_ERROR, cell):
        return f"is the spreadsheet error {cell}. Mend its formula, type the value, or empty it."
    return None
