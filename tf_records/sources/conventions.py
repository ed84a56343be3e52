"""Settles whether a column's 1.200 has a decimal point, and whether its 03/04/2025 is in March."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np

from tf_records.bag import ColumnKind
from tf_records.sources.typed_dates import date_readings
from tf_records.sources.typed_numbers import readings

Readings = Mapping[bool, str]
"""A cell's canonical text with and without a convention: the decimal comma, or the day first."""

_LARGEST = float(np.finfo(np.float32).max)
_MONEY_WITH_A_POINT = re.compile(r"(?=.*[$¢-¥\u20a0-\u20bf]).*\d\.\d{3}")
_DATE_WITH_POINTS = re.compile(r"\d\d?\. ?\d\d?\.")


@dataclass(frozen=True)
class Settled:
    convention: bool
    doubt: str = ""
    """A cell whose meaning had to be guessed."""


def cell_readings(kind: ColumnKind, cell: str) -> Readings:
    """Empty where the cell is no number, or no date."""
    if kind == "date":
        return {order: date.isoformat(day) for order, day in date_readings(cell).items()}
    return {
        mark == ",": canonical_number(value)
        for mark, value in readings(cell).items()
        if abs(value) <= _LARGEST
    }


def canonical_number(value: float) -> str:
    """Plain digits and a point, and never three decimals, which could be taken for thousands."""
    text = np.format_float_positional(value + 0.0, precision=15, fractional=False, trim="-")
    return text + "0" * (len(text.partition(".")[2]) == 3)


def evidence(cells: Iterable[Readings]) -> Counter[bool]:
    """The conventions of the cells that can be read in only one way."""
    return Counter(next(iter(cell)) for cell in cells if len(cell) == 1)


def settle(
    kind: ColumnKind,
    cells: Mapping[str, Readings],
    others: Counter[bool],
    semicolons: bool,
    fallback: bool | None,
) -> Settled:
    """By the column, or else the `others` of its kind, the `fallback` or what is usual.

    Spreadsheets separate by `semicolons` just where the comma is the decimal mark.
    """
    open_cells = [text for text, cell in cells.items() if len(set(cell.values())) > 1]
    first = open_cells[0] if open_cells else ""
    if own := evidence(cells.values()):
        return Settled(own.most_common(1)[0][0], first if len(own) > 1 else "")
    if kind == "number" and fallback is None and _MONEY_WITH_A_POINT.match(first):
        return Settled(True, "" if semicolons or set(others) == {True} else first)
    if len(others) == 1:
        return Settled(next(iter(others)))
    if fallback is not None:
        return Settled(fallback)
    if kind == "date":
        return Settled(True, "" if _DATE_WITH_POINTS.match(first) else first)
    return Settled(semicolons, first if semicolons else "")
