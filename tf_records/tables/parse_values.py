"""What a cell means, given its `Column`. Training, appends and prediction all ask `parse_cell`.

A *convention* settles the cells that can be read in two ways. For numbers, True is a decimal comma,
so that 1.200 is 1200. For dates, True is the day first, so that 03/04/2025 is in April.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from tf_records.schema import Column, ColumnKind
from tf_records.tables.cells import SPREADSHEET_ERROR, Number, tidy_text
from tf_records.tables.date_grammar import WITH_POINTS, date_readings
from tf_records.tables.grammar import normalize_cell
from tf_records.tables.number_grammar import is_plain_unit, parse_quantity
from tf_records.tables.truth_values import TRUTH_DIGITS

LARGEST_NUMBER = float(np.finfo(np.float32).max)
PARSED_KINDS = ("number", "date")
"""The kinds of column whose cells have a grammar. A category or a text is taken as it is."""

BLANKS = frozenset(("", "-", "--", "\u2013", "\u2014", "?", "n/a", "n.a.", "nan", "null", "<na>"))
"""What people type for a blank in any column, in lower case."""
# Among categories, NA may be North America and None an answer.
_MISSING_WORDS = {"na", "nat", "none", "unknown", "missing", "."}
_ZERO_DATES = {"0000-00-00", "0000-00-00 00:00:00", "00/00/0000", "00.00.0000", "1/0/1900"}
_BLANKS_AMONG_NUMBERS = BLANKS | _MISSING_WORDS | _ZERO_DATES

CellStatus = Literal["filled", "blank", "placeholder", "ambiguous", "unreadable"]


class ParsedCell(NamedTuple):
    """What a cell means in its column."""

    text: str
    """Empty unless the cell is filled. A number is as 1200.5, a date as 2025-03-24, and a truth
    value as 1 or 0. A category or a text is the cell itself."""
    status: CellStatus

    @property
    def is_unreadable(self) -> bool:
        """Whether the cell says something that its column can't take, or does not settle."""
        return self.status in ("ambiguous", "unreadable")


class Spelling(NamedTuple):
    """All that a number or a date says by itself, before its column is known."""

    readings: Mapping[bool, str]
    """Its canonical text under each convention that it fits: for 1,200 that is {False: "1200",
    True: "1.2"}. Other text has no reading."""
    unit: str = ""
    usual_convention: bool | None = None
    """The convention of everyone who writes it this way: 03.04.2025 has the day first."""

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1

    @property
    def only_convention(self) -> bool | None:
        """Returns the convention that the cell proves by fitting no other, as 25/03/2025 does."""
        return next(iter(self.readings)) if len(self.readings) == 1 else None

    def meaning(self, column: Column) -> str:
        """Returns the cell's value in this column, as canonical text such as 1200.5 or 2025-03-24.

        It is "" if the cell is no number or date, has a unit that the column lacks, or is ambiguous
        and no convention settles it.
        """
        if not _takes_unit(column, self.unit) or not self.readings:
            return ""
        if self.is_ambiguous:
            convention = self.usual_convention if column.convention is None else column.convention
            if convention is None:
                return ""
            text = self.readings[convention]
        else:
            text = next(iter(self.readings.values()))
        if self.unit == "%" and column.counts_percent:
            return canonical_number(float(text) * 100)
        return text


def parse_cell(cell: str, column: Column, spelling: Spelling | None = None) -> ParsedCell:
    """Returns what the cell means in this column. No other cell has any say.

    A caller that has the cell's `spelling` already may pass it, to save parsing the cell again.
    """
    if not isinstance(cell, Number):  # `tidy_text` would return a plain str, and lose the type.
        cell = tidy_text(cell)
    if column.is_boolean:
        cell = as_truth_digit(cell)
    if cell.casefold() in blanks_among(column.kind):
        return ParsedCell("", "blank")
    if column.kind not in PARSED_KINDS:
        if re.fullmatch(SPREADSHEET_ERROR, cell):
            return ParsedCell("", "unreadable")
        return ParsedCell(str(cell), "filled")

    spelling = spelling or spelling_of(column.kind, cell)
    text = spelling.meaning(column)
    if not text:
        lacks_convention = spelling.is_ambiguous and column.convention is None
        return ParsedCell("", "ambiguous" if lacks_convention else "unreadable")
    if text in column.placeholders:
        return ParsedCell("", "placeholder")
    return ParsedCell(text, "filled")


@lru_cache(maxsize=2**16, typed=True)  # A `Number` is read otherwise than the same text.
def spelling_of(kind: ColumnKind, cell: str) -> Spelling:
    """Parses the cell as a date if `kind` is "date", and otherwise as a number."""
    if kind == "date":
        days = {day_first: day.isoformat() for day_first, day in date_readings(cell).items()}
        has_points = re.fullmatch(WITH_POINTS, normalize_cell(cell))
        return Spelling(days, usual_convention=True if has_points else None)
    values, unit = parse_quantity(cell)
    numbers = {}
    for decimal_mark, value in values.items():
        if abs(value) <= LARGEST_NUMBER:
            numbers[decimal_mark == ","] = canonical_number(value)
    return Spelling(numbers, unit if numbers else "")


def canonical_number(value: float) -> str:
    """Returns the number as plain digits and a point, which no convention can misread.

    It never has exactly three decimals, since those could be taken for thousands.
    """
    value += 0.0  # -0.0 becomes 0.0
    text = np.format_float_positional(value, precision=15, fractional=False, trim="-")
    decimals = text.partition(".")[2]
    return text + "0" if len(decimals) == 3 else text


def blanks_among(kind: ColumnKind) -> frozenset[str]:
    """Returns the cells, in lower case, that count as blank in a column of this kind."""
    return _BLANKS_AMONG_NUMBERS if kind in PARSED_KINDS else BLANKS


def as_truth_digit(cell: str) -> str:
    """Turns a boolean column's cell into 1, 0 or a blank. Any other text stays as it is."""
    word = cell.casefold()
    return "" if word in _BLANKS_AMONG_NUMBERS else TRUTH_DIGITS.get(word, cell)


def _takes_unit(column: Column, unit: str) -> bool:
    """Whether a cell with this unit belongs in the column. A bare number always does."""
    if column.unit:
        return unit in ("", column.unit)
    return not unit or is_plain_unit(unit)
