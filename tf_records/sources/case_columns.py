"""The input columns and the amount of each case, from the cells as typed to their meaning."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tf_records.bag import Column, ColumnKind, LeftOut
from tf_records.errors import InputError
from tf_records.sources.case_rows import composed
from tf_records.sources.cells import UNSAVED_FORMULA, Row, fault
from tf_records.sources.column_kinds import (
    BLANKS,
    BLANKS_AMONG_NUMBERS,
    KINDS,
    StatedKind,
    infer_kind,
    stated_kinds,
)
from tf_records.sources.conventions import Readings, Settled, cell_readings, evidence, settle
from tf_records.sources.names import listing
from tf_records.sources.options import AdditionOptions, SourceOptions
from tf_records.sources.table import Table, column_key
from tf_records.sources.typed_numbers import readings

# pandas writes the code 7 as 7.0 in a column that has a blank.
_POINT_ZERO = re.compile(r"^(\d+)\.0$")


@dataclass
class _Cells:
    """One column's cells that are not blank, each with its place, by case."""

    name: str
    table: Table
    by_case: dict[str, tuple[str, str]] = field(default_factory=dict)
    kind: ColumnKind = "number"
    parsed: dict[str, Readings] = field(default_factory=dict)
    """By case, for numbers and dates."""


class CaseColumns:
    """Takes cells with `add`. After `finish`, its attributes hold what they mean."""

    def __init__(self, options: SourceOptions, need_labels: bool) -> None:
        self.columns: list[Column] = []
        self.cells: dict[str, dict[str, str]] = defaultdict(dict)
        self.values: dict[str, float] = {}
        self.value_name = ""
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.left_out: list[LeftOut] = []
        self._options, self._need_labels = options, need_labels
        self._stated = stated_kinds(options)
        self._typed: dict[str, _Cells] = {}

    def add(self, bag_id: str, name: str, table: Table, row: Row, index: int) -> None:
        """`name` is the column's as the options spell it."""
        if name not in self._typed:
            self._typed[name] = _Cells(table.header[index] if self._need_labels else name, table)
        column, cell = self._typed[name], row[1][index]
        if cell.casefold() in BLANKS:
            return
        if cell == UNSAVED_FORMULA:
            table.check_cells(row, [index])
        place = table.cell_name(row[0], index)
        first, first_place = column.by_case.setdefault(bag_id, (cell, place))
        if not _agree(first, cell):
            raise InputError(
                f"{place} gives case {bag_id!r} {cell[:80]!r}, and {first_place} gives it "
                f"{first[:80]!r}. Give a case one value, or leave the column out."
            )

    def finish(self) -> None:
        inputs = [self._typed[name] for name in self._options.input_columns if name in self._typed]
        for column in inputs:
            stated = self._stated.get(column_key(column.name))
            cells = [cell for cell, _ in column.by_case.values() if not fault(cell)]
            column.kind = stated.kind if stated else infer_kind(column.name, cells)
        for column in self._typed.values():
            if column.kind in ("number", "date"):
                column.parsed = {
                    bag_id: cell_readings(column.kind, cell)
                    for bag_id, (cell, _) in column.by_case.items()
                }
        for column in inputs:
            self._read_input(column)
        if self._need_labels and self._options.value_column in self._typed:
            self._read_amounts(self._typed[self._options.value_column or ""])
        if inputs and self._need_labels:
            self.notes.append("--column_kinds=NAME:KIND changes an input's kind.")

    def _read_input(self, column: _Cells) -> None:
        convention = self._convention(column)
        meanings = dict(_meanings(column, convention))
        # Cases that join earlier records may all lack a column, whose kind is then stated.
        may_be_blank = column_key(column.name) in self._stated and not meanings
        if self._need_labels and not (any(meanings.values()) or may_be_blank):
            raise InputError(
                f"{column.table.name}: the input column {column.name!r} has no {column.kind} in "
                "it. Fill it in, correct --column_kinds, or take it out of --input_columns."
            )
        for bag_id, text in meanings.items():
            if text:
                self.cells[bag_id][column.name] = text
        if strays := [column.by_case[bag_id] for bag_id, text in meanings.items() if not text]:
            self._report_strays(column, strays)
        decimal_comma = column.kind == "number" and convention
        day_first = column.kind != "date" or convention
        self.columns.append(Column(column.name, column.kind, decimal_comma, day_first))
        manner = ", with decimal commas" * decimal_comma
        if column.kind == "date":
            manner = f", {'day' if day_first else 'month'} first"
        self.notes.append(
            f"Input {column.name!r}: {column.kind}{manner}; "
            f"{sum(map(bool, meanings.values())):,} filled in."
        )

    def _report_strays(self, column: _Cells, strays: list[tuple[str, str]]) -> None:
        reason = f"it is not a {column.kind}, so it counts as blank"
        self.left_out += [LeftOut("cell", str(cell), place, reason) for cell, place in strays]
        flag = shlex.quote(f"{column.name}:category")
        self.warnings.append(
            f"Cells of {column.name!r} that are not a {column.kind} count as blank: "
            f"{len(strays):,}, with {listing(dict.fromkeys(cell for cell, _ in strays), 5)}. The "
            f"first is {strays[0][1]}. Correct them"
            + f", or give --column_kinds={flag}" * (self._need_labels and bool(column.parsed))
            + "."
        )

    def _read_amounts(self, column: _Cells) -> None:
        self.value_name = column.name
        for bag_id, text in _meanings(column, self._convention(column)):
            if not text:
                cell, place = column.by_case[bag_id]
                raise InputError(
                    f"{place} is {cell[:80]!r}, which is not an amount. Give a number such as "
                    "1250.50, or leave it blank if it is unknown. For classes, use --label_column."
                )
            self.values[bag_id] = float(text)
        if not (self.values or isinstance(self._options, AdditionOptions)):
            raise InputError(
                f"{column.table.path}: every amount in {column.name!r} is blank. Fill in the known "
                "ones."
            )

    def _convention(self, column: _Cells) -> bool:
        stated = self._stated.get(column_key(column.name), StatedKind(column.kind)).convention
        # In prediction it is mostly the model's, and a new file may be written another way.
        if not column.parsed or (stated is not None and self._need_labels):
            return column.kind == "date" if stated is None else stated
        others = Counter[bool]()
        for other in self._typed.values():
            if other.kind == column.kind and other.table is column.table:
                others += evidence(other.parsed.values())
        cells = {column.by_case[bag_id][0]: cell for bag_id, cell in column.parsed.items()}
        settled = settle(column.kind, cells, others, column.table.delimiter == ";", stated)
        if settled.doubt:
            self.warnings.append(_doubt(column, settled, cells[settled.doubt]))
        return settled.convention


def _agree(first: str, second: str) -> bool:
    if first == second or composed(first).casefold() == composed(second).casefold():
        return True
    return not set(readings(first).values()).isdisjoint(readings(second).values())


def _meanings(column: _Cells, convention: bool) -> Iterator[tuple[str, str]]:
    """By case, for the cells that are not blank. One that can't be read means ''."""
    for bag_id, (cell, _) in column.by_case.items():
        if fault(cell):
            yield bag_id, ""
        elif not column.parsed:
            yield bag_id, _POINT_ZERO.sub(r"\1", str(cell))
        elif cell.casefold() not in BLANKS_AMONG_NUMBERS:
            parsed = column.parsed[bag_id]
            yield bag_id, parsed.get(convention) or parsed.get(not convention, "")


def _doubt(column: _Cells, settled: Settled, cell: Readings) -> str:
    other = StatedKind(column.kind, not settled.convention)
    flag = shlex.quote(f"{column.name}:{next(word for word in KINDS if KINDS[word] == other)}")
    return (
        f"{column.table.name} does not settle how the {column.kind}s of {column.name!r} are "
        f"written, and {settled.doubt!r} is read as {cell[settled.convention]}. If it means "
        f"{cell[not settled.convention]}, give --column_kinds={flag}."
    )
