"""What a number or a date means in its column, which settles 1.200 and 03/04/2025."""

import re
from collections.abc import Collection, Iterable, Mapping
from datetime import date
from typing import NamedTuple

import numpy as np

from tf_records.bag import Column, ColumnKind
from tf_records.tables.grammar import plain
from tf_records.tables.typed_dates import WITH_POINTS, date_readings
from tf_records.tables.typed_numbers import PLAIN_UNIT, readings_and_unit

LARGEST = float(np.finfo(np.float32).max)


class Spelling(NamedTuple):
    """All that one cell says by itself."""

    readings: Mapping[bool, str]
    """Its canonical text with and without the convention: a decimal comma, or the day first."""
    unit: str = ""
    usual: bool | None = None
    """The convention of those who write it so."""

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1

    def meaning(self, column: Column) -> str:
        """The canonical text; "" for a cell that the column can't take, or does not settle."""
        if self.unit and not re.fullmatch(re.escape(column.unit) or PLAIN_UNIT, self.unit):
            return ""
        if self.is_ambiguous:
            convention = self.usual if column.convention is None else column.convention
            text = "" if convention is None else self.readings[convention]
        else:
            text = next(iter(self.readings.values()), "")
        if text and self.unit == "%" and column.counts_percent:
            return canonical_number(float(text) * 100)
        return text


def spelling(kind: ColumnKind, cell: str) -> Spelling:
    if kind == "date":
        days = {order: date.isoformat(day) for order, day in date_readings(cell).items()}
        return Spelling(days, usual=True if re.fullmatch(WITH_POINTS, plain(cell)) else None)
    values, unit = readings_and_unit(cell)
    numbers = {
        mark == ",": canonical_number(value)
        for mark, value in values.items()
        if abs(value) <= LARGEST
    }
    return Spelling(numbers, unit if numbers else "")


def canonical_number(value: float) -> str:
    """Plain digits and a point, and never three decimals, which could be taken for thousands."""
    text = np.format_float_positional(value + 0.0, precision=15, fractional=False, trim="-")
    return text + "0" * (len(text.partition(".")[2]) == 3)


def evidence(cells: Iterable[Spelling]) -> set[bool]:
    """The conventions of the cells that can be read in only one way."""
    return {next(iter(cell.readings)) for cell in cells if len(cell.readings) == 1}


def shown_convention(
    own: Collection[Spelling], beside: Collection[Spelling], delimiter: str | None
) -> bool | None:
    """By a column's cells, or else those of its kind `beside` it, or else the manner of writing."""
    manners = (_by_manner(cell, delimiter) for cell in own if cell.is_ambiguous)
    shown = evidence(own) or evidence(beside) or {it for it in manners if it is not None}
    return shown.pop() if len(shown) == 1 else None


def _by_manner(cell: Spelling, delimiter: str | None) -> bool | None:
    """Spreadsheets separate by commas just where the point is the decimal mark, and by semicolons
    mostly where it is not. That counts only if it also makes the number a whole one."""
    is_whole = {convention: "." not in text for convention, text in cell.readings.items()}
    if cell.usual is not None or all(is_whole.values()):
        return cell.usual
    if is_whole[False] and (delimiter == "," or cell.unit in ("$", "£")):
        return False
    is_money = cell.unit not in ("", "%") and re.fullmatch(PLAIN_UNIT, cell.unit)
    return True if is_whole[True] and delimiter == ";" and is_money else None
