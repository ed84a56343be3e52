"""Gathers a column's cells as they were typed, and reads them with a `Column`.

Gathering takes the one pass over a table's rows. `infer_schema` and `read_column` then both work on
what was gathered, so no file is opened again and no cell is parsed twice.
"""

import shlex
from dataclasses import dataclass, field

from tf_records.errors import InputError
from tf_records.schema import Column, ColumnKind
from tf_records.tables.cells import UNSAVED_FORMULA, Row, compose_accents
from tf_records.tables.column_kinds import KINDS, StatedKind, holds_truth_values
from tf_records.tables.number_grammar import number_readings
from tf_records.tables.parse_values import (
    BLANKS,
    PARSED_KINDS,
    ParsedCell,
    Spelling,
    as_truth_digit,
    blanks_among,
    parse_cell,
    spelling_of,
)
from tf_records.tables.table import Table

_SHOWN_CHARACTERS = 80


@dataclass
class ColumnCells:
    """One column's cells as they were typed, one for each case id."""

    name: str
    table: Table
    """The first table that had the column."""
    filled: dict[str, str] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    """Where each filled cell is, for messages."""
    blanks: dict[str, str] = field(default_factory=dict)
    """A blank cell of each case that has one. Another row of that case may be filled."""
    _spellings: dict[tuple[ColumnKind, bool], dict[str, Spelling]] = field(default_factory=dict)

    def add(self, case_id: str, table: Table, row: Row, index: int) -> None:
        """Takes the row's cell in column `index`. Refuses one that contradicts an earlier row."""
        cell = row.cells[index]
        if cell.casefold() in BLANKS:
            self.blanks[case_id] = cell
            return
        # `check_cells` raises the error that names the cell.
        if cell == UNSAVED_FORMULA:
            table.check_cells(row, [index])
        if case_id not in self.filled:
            self.filled[case_id] = cell
            self.places[case_id] = table.cell_name(row.number, index)
        elif not _may_mean_the_same(self.filled[case_id], cell):
            raise InputError(
                f"{table.cell_name(row.number, index)} gives case {case_id!r} "
                f"{cell[:_SHOWN_CHARACTERS]!r}, and {self.places[case_id]} gives it "
                f"{self.filled[case_id][:_SHOWN_CHARACTERS]!r}. Give a case one value, or leave "
                "the column out."
            )

    def spellings(self, column: Column) -> dict[str, Spelling]:
        """Returns each case's cell parsed as the column's kind, without those that are blank in it.

        Categories and text have no spellings. The result is kept for later calls.
        """
        if column.kind not in PARSED_KINDS:
            return {}
        key = (column.kind, column.is_boolean)
        if key not in self._spellings:
            blanks = blanks_among(column.kind)
            self._spellings[key] = {
                case_id: spelling_of(
                    column.kind, as_truth_digit(cell) if column.is_boolean else cell
                )
                for case_id, cell in self.filled.items()
                if cell.casefold() not in blanks
            }
        return self._spellings[key]

    def first_ambiguous(self, column: Column) -> str | None:
        """Returns the first case whose cell can be read in two ways, such as 1.200."""
        for case_id, spelling in self.spellings(column).items():
            if spelling.is_ambiguous:
                return case_id
        return None

    def first_contradicting(self, column: Column) -> str | None:
        """Returns the first case whose cell fits only the opposite of the column's convention."""
        opposite = not column.convention
        for case_id, spelling in self.spellings(column).items():
            if spelling.only_convention == opposite:
                return case_id
        return None

    def describe(self, case_id: str) -> str:
        """Returns the place and text of a case's cell: `a.csv, row 2: cell B2 ('x') is '7'`."""
        return f"{self.places[case_id]} is {self.filled[case_id][:_SHOWN_CHARACTERS]!r}"


def read_column(cells: ColumnCells, column: Column) -> dict[str, ParsedCell]:
    """Returns what each case's cell means in `column`, without the cases whose cell is blank."""
    spellings = cells.spellings(column)
    parsed_cells = {}
    for case_id, cell in cells.filled.items():
        parsed = parse_cell(cell, column, spellings.get(case_id))
        if parsed.status != "blank":
            parsed_cells[case_id] = parsed
    return parsed_cells


def convention_flag(column: Column, convention: bool) -> str:
    """Returns the option that states a column's convention: `--column_kinds=sold:date_dmy`."""
    wanted = StatedKind(column.kind, convention)
    word = next(word for word, stated in KINDS.items() if stated == wanted)
    return f"--column_kinds={shlex.quote(f'{column.name}:{word}')}"


def _may_mean_the_same(first: str, second: str) -> bool:
    """Whether two cells differ at most in letter case, or in how they write one value."""
    if first == second or compose_accents(first).casefold() == compose_accents(second).casefold():
        return True
    if holds_truth_values([first, second]) and as_truth_digit(first) == as_truth_digit(second):
        return True
    return not set(number_readings(first).values()).isdisjoint(number_readings(second).values())
