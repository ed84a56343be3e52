"""The input columns and the amount of each case, from the cells as typed to their meaning."""

import shlex
from collections import defaultdict
from dataclasses import replace

from tf_records.bag import Column, LeftOut
from tf_records.errors import InputError
from tf_records.sources.manifests.case_rows import composed
from tf_records.sources.names import listing
from tf_records.sources.options import ReadingOptions, SourceOptions
from tf_records.tables.cells import (
    UNSAVED_FORMULA,
    NotANumber,
    Number,
    Row,
    fault,
    without_point_zero,
)
from tf_records.tables.column_cells import ColumnCells
from tf_records.tables.column_kinds import (
    BLANKS,
    as_truth_digit,
    holds_truth_values,
    infer_kind,
    stated_kinds,
)
from tf_records.tables.table import Table, column_key
from tf_records.tables.typed_numbers import readings


class CaseColumns:
    """Takes cells with `add`. After `finish`, its attributes hold what they mean."""

    def __init__(self, options: SourceOptions, need_labels: bool) -> None:
        self.columns: list[Column] = []
        self.cells: dict[str, dict[str, str]] = defaultdict(dict)
        self.values: dict[str, dict[str, float]] = defaultdict(dict)
        self.amounts: dict[str, Column] = {}
        """These two are by the column's name as the options spell it."""
        self.days: dict[str, str] = {}
        self.dates: Column | None = None
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.left_out: list[LeftOut] = []
        self._options, self._need_labels = options, need_labels
        self._stated = stated_kinds(options)
        self._known = {column_key(c.name): c for c in ReadingOptions.of(options).known_columns}
        self._stored = ReadingOptions.of(options).stored_cells
        self._typed: dict[str, ColumnCells] = {}

    def add(self, bag_id: str, name: str, table: Table, row: Row, index: int) -> None:
        """`name` is the column's as the options spell it."""
        if name not in self._typed:
            known, stored = self._known.get(column_key(name)), self._stored.get(column_key(name))
            column_name = known.name if known else table.header[index]
            self._typed[name] = ColumnCells(column_name, table, stored or {})
        cells, cell = self._typed[name], row[1][index]
        if cell.casefold() in BLANKS:
            cells.blanks[bag_id] = cell
            return
        if cell == UNSAVED_FORMULA:
            table.check_cells(row, [index])
        place = table.cell_name(row[0], index)
        first = cells.typed.setdefault(bag_id, cell)
        first_place = cells.places.setdefault(bag_id, place)
        if not _agree(first, cell):
            raise InputError(
                f"{place} gives case {bag_id!r} {cell[:80]!r}, and {first_place} gives it "
                f"{first[:80]!r}. Give a case one value, or leave the column out."
            )

    def finish(self) -> None:
        inputs = [self._typed[name] for name in self._options.input_columns if name in self._typed]
        for cells in inputs:
            self._take_input(cells)
        further = [own.name for own in ReadingOptions.of(self._options).further if own.is_amount]
        wanted = [self._options.value_column, *further] * self._need_labels
        amounts = {name: self._typed[name] for name in wanted if name in self._typed}
        for cells in amounts.values():
            cells.take_as("number")
        for cells in inputs:
            (self._learn_input if self._need_labels else self._read_for_model)(cells)
        for name, cells in amounts.items():
            self._learn_amounts(name, cells)
        if self._need_labels and (dates := self._typed.get(self._options.date_column or "")):
            self._learn_dates(dates)
        if inputs and self._need_labels and not self._known:
            self.notes.append("--column_kinds=NAME:KIND changes an input's kind.")

    def _take_input(self, cells: ColumnCells) -> None:
        """Gives the cells the kind that is known, stated or else inferred."""
        known = self._known.get(column_key(cells.name))
        told = known or self._stated.get(column_key(cells.name))
        sound = [cell for cell in cells.typed.values() if not fault(cell)]
        kind = told.kind if told else infer_kind(cells.name, sound)
        is_boolean = bool(known and known.is_boolean)
        if self._need_labels and kind in ("number", "category"):
            is_boolean = is_boolean or holds_truth_values([*sound, *cells.stored.values()])
        cells.take_as(kind, is_boolean)

    def _learn_input(self, cells: ColumnCells) -> None:
        column = self._settled(cells)
        meanings = self._meanings(cells, column)
        # Cases that join earlier records may all lack a column.
        if not any(meanings.values()) and column_key(cells.name) not in self._known:
            raise InputError(
                f"{cells.table.name}: the input column {cells.name!r} has no {cells.kind} in "
                "it. Fill it in, correct --column_kinds, or take it out of --input_columns."
            )
        self._keep(column, {case: text for case, text in meanings.items() if text})
        if strays := [case for case, text in meanings.items() if not text]:
            flag = f", or give --column_kinds={shlex.quote(f'{cells.name}:category')}"
            remedy = "Correct them" + flag * bool(cells.spellings and not self._known)
            self._leave_out(cells, strays, f"not a {cells.kind}", remedy)

    def _read_for_model(self, cells: ColumnCells) -> None:
        """Each cell by itself, as the model's graph reads it. So it flags one that it can't."""
        column, stated = self._known[column_key(cells.name)], self._stated_convention(cells)
        if stated is not None:
            column = column.with_convention(stated)
        self._restore_nan_word(cells, column.nan_word)
        meanings = self._meanings(cells, column)

        def as_sent(case: str, cell: str) -> str:
            # A typed number stays as it is, so that a reviewed case keeps its file's decimal mark.
            stays = column.kind == "number" and stated is None and not isinstance(cell, Number)
            return str(cell) if stays or not meanings[case] else meanings[case]

        self._keep(column, {case: as_sent(case, cells.typed[case]) for case in meanings})
        ambiguous = set(cells.ambiguous)
        strays = [case for case, text in meanings.items() if not text]
        unsettled = ambiguous.intersection(strays) if column.convention is None else set()
        if unsettled:
            remedy = f"Give {cells.flag_for(False)} or {cells.flag_for(True)}"
            cases = [case for case in strays if case in unsettled]
            self._leave_out(cells, cases, "ambiguous", f"Their cases are flagged. {remedy}")
        if others := [case for case in strays if case not in unsettled]:
            why = f"not a {cells.kind}" + f" in {column.unit}" * bool(column.unit)
            self._leave_out(cells, others, why, "Their cases are flagged. Correct them")
        if ambiguous and stated is None and column.convention is not None:
            self._warn_of_another_convention(cells, column.convention)

    def _restore_nan_word(self, cells: ColumnCells, word: str) -> None:
        """Undoes what `pandas.read_csv` does to a category called None or NA."""
        lost = [case for case, cell in cells.blanks.items() if isinstance(cell, NotANumber)]
        lost = [case for case in lost if case not in cells.typed]
        if word and lost:
            cells.typed |= dict.fromkeys(lost, word)
            self.warnings.append(
                f"NaN in {cells.name!r} is read as the category {word!r}, which pandas turns into "
                f"NaN: training had that, and no blank. Cases: {len(lost):,}. For a blank, give ''."
            )

    def _warn_of_another_convention(self, cells: ColumnCells, own: bool) -> None:
        if contrary := cells.against(own):
            case = cells.ambiguous[0]
            self.warnings.append(
                f"{cells.named(case)}, and is read as {cells.spellings[case].readings[own]}, as in "
                f"training. But {cells.named(contrary)}. If the whole column is written that way, "
                f"give {cells.flag_for(not own)}."
            )

    def _learn_amounts(self, name: str, cells: ColumnCells) -> None:
        self.amounts[name] = self._settled(cells)
        for case, text in self._meanings(cells, self.amounts[name]).items():
            if not text:
                raise InputError(
                    f"{cells.named(case)}, which is not an amount. Give a number such as "
                    "1250.50, or leave it blank if it is unknown. For classes, use --label_column."
                )
            self.values[name][case] = float(text)
        if not self.values[name] and column_key(cells.name) not in self._known:
            raise InputError(
                f"{cells.table.path}: every amount in {cells.name!r} is blank. Fill in the known "
                "ones."
            )

    def _learn_dates(self, cells: ColumnCells) -> None:
        cells.take_as("date")
        self.dates = self._settled(cells)
        self.days = self._meanings(cells, self.dates)
        for case in (case for case, day in self.days.items() if not day):
            raise InputError(
                f"{cells.named(case)}, which is not a date. Give one such as 2025-03-24, or leave "
                "it blank if it is unknown."
            )

    def _stated_convention(self, cells: ColumnCells) -> bool | None:
        stated = self._stated.get(column_key(cells.name))
        return stated.convention if stated else None

    def _settled(self, cells: ColumnCells) -> Column:
        beside = [
            own
            for other in self._typed.values()
            if other.kind == cells.kind and other.table is cells.table
            for own in other.spellings.values()
        ]
        known = self._known.get(column_key(cells.name))
        column = cells.settled(known, self._stated_convention(cells), beside)
        if column_key(cells.name) in map(column_key, self._options.keep_placeholders):
            return replace(column, placeholders=())
        return cells.with_placeholders(column)

    def _meanings(self, cells: ColumnCells, column: Column) -> dict[str, str]:
        """By case, without the placeholders. A cell that can't be read means ''."""
        if not cells.spellings:
            return {
                case: "" if fault(cell) else without_point_zero(str(cell))
                for case, cell in cells.typed.items()
            }
        meanings = {case: own.meaning(column) for case, own in cells.spellings.items()}
        if held := [case for case, text in meanings.items() if text in column.placeholders]:
            flag = f"--keep_placeholders={shlex.quote(cells.name)}"
            remedy = f"If they are real, give `records` {flag}"
            self._leave_out(cells, held, "likely a placeholder", remedy)
        return {case: text for case, text in meanings.items() if text not in column.placeholders}

    def _keep(self, column: Column, texts: dict[str, str]) -> None:
        self.columns.append(column)
        for case, text in texts.items():
            self.cells[case][column.name] = text
        self.notes.append(f"Input {column.name!r}: {_manner(column)}; {len(texts):,} filled in.")

    def _leave_out(self, cells: ColumnCells, cases: list[str], why: str, remedy: str) -> None:
        reason = f"it is {why}, so it counts as blank"
        typed = dict.fromkeys(cells.typed[case] for case in cases)
        self.left_out += [
            LeftOut("cell", str(cells.typed[case]), cells.places[case], reason) for case in cases
        ]
        self.warnings.append(
            f"Cells of {cells.name!r} that count as blank, as each is {why}: {len(cases):,}, with "
            f"{listing(typed, 5)}. The first is {cells.places[cases[0]]}. {remedy}."
        )


def _agree(first: str, second: str) -> bool:
    if first == second or composed(first).casefold() == composed(second).casefold():
        return True
    if holds_truth_values([first, second]) and as_truth_digit(first) == as_truth_digit(second):
        return True
    return not set(readings(first).values()).isdisjoint(readings(second).values())


def _manner(column: Column) -> str:
    parts = (
        column.kind + f" in {column.unit}" * bool(column.unit),
        column.is_boolean and "true or false",
        column.decimal_comma and "with decimal commas",
        column.day_first is not None and f"{'day' if column.day_first else 'month'} first",
    )
    return ", ".join(part for part in parts if isinstance(part, str))
