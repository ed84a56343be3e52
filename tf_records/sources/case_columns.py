"""Reads the cases' inputs, amounts and dates with a schema, and reports the cells that it can't.

A column's convention is how it writes cells that could be read in two ways: whether the comma in
1,200 is the decimal mark, or whether 01/02/2025 has the day first. A placeholder is a value such as
-999 that stands for a blank.
"""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tf_records.bag import LeftOut
from tf_records.errors import InputError, listing
from tf_records.schema import Column, Schema
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.plan import ReadPlan
from tf_records.tables.cells import NotANumber, Number, without_point_zero
from tf_records.tables.parse_values import PARSED_KINDS, CellStatus, ParsedCell
from tf_records.tables.read import ColumnCells, convention_flag, read_column
from tf_records.tables.table import column_key


class CaseColumns:
    """The values of the collected cells, with the notes and warnings that reading them gave.

    Attributes:
        inputs: The input cells that are not blank, by case id and then by column name.
        amounts: The known amounts, by the target's position and then by case id.
        dates: The known dates, as 2025-03-24, by case id.
    """

    def __init__(self, collector: BagCollector, schema: Schema, plan: ReadPlan) -> None:
        """Reads all the collector's cells, in the formats that the `schema` gives."""
        self.inputs: dict[str, dict[str, str]] = defaultdict(dict)
        self.amounts: dict[int, dict[str, float]] = defaultdict(dict)
        self.dates: dict[str, str] = {}
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.left_out: list[LeftOut] = []
        self._plan = plan

        # A schema with targets is for writing records. One without is for prediction.
        read_input = self._input_to_store if schema.targets else self._input_to_answer
        cells_by_name = {cells.name: cells for cells in collector.inputs.values()}
        for column in schema.columns:
            texts = read_input(cells_by_name[column.name], column)
            for case_id, text in texts.items():
                self.inputs[case_id][column.name] = text
            self.notes.append(
                f"Input {column.name!r}: {_describe_format(column)}; {len(texts):,} filled in."
            )
        # Only kinds that were inferred just now can be changed. Stored ones can't.
        if schema.columns and not plan.schema.columns:
            self.notes.append("--column_kinds=NAME:KIND changes an input's kind.")
        for position, target in enumerate(schema.targets):
            if target.amount and position in collector.amounts:
                self._read_amounts(position, collector.amounts[position], target.amount)
        if schema.dates and collector.dates:
            self._read_dates(collector.dates, schema.dates)

    def _read(self, cells: ColumnCells, column: Column) -> dict[str, ParsedCell]:
        """Returns each case's parsed cell, without blanks. Drops and reports placeholders."""
        parsed = read_column(cells, column)
        remedy = f"If they are real, give `records` --keep_placeholders={shlex.quote(cells.name)}"
        self._report(cells, _cases_with(parsed, "placeholder"), "likely a placeholder", remedy)
        return {case_id: cell for case_id, cell in parsed.items() if cell.status != "placeholder"}

    def _input_to_store(self, cells: ColumnCells, column: Column) -> dict[str, str]:
        """Returns an input's values for the records, by case id.

        A cell that can't be read is reported and counts as blank. Refuses a column that the records
        don't have yet if none of its cells can be read.
        """
        parsed = self._read(cells, column)
        texts = {
            case_id: _stored_text(cells.filled[case_id], cell, column)
            for case_id, cell in parsed.items()
            if cell.status == "filled"
        }
        # Cases that join earlier records may all lack a column, and can't change its kind.
        is_new_column = not self._plan.schema.columns
        if is_new_column and not texts:
            raise InputError(
                f"{cells.table.name}: the input column {cells.name!r} has no {column.kind} in "
                "it. Fill it in, correct --column_kinds, or take it out of --input_columns."
            )
        remedy = "Correct them"
        if is_new_column and column.kind in PARSED_KINDS:
            remedy += f", or give --column_kinds={shlex.quote(f'{cells.name}:category')}"
        unreadable = [case_id for case_id, cell in parsed.items() if cell.is_unreadable]
        self._report(cells, unreadable, f"not a {column.kind}", remedy)
        return texts

    def _input_to_answer(self, cells: ColumnCells, column: Column) -> dict[str, str]:
        """Returns an input's cells for a model to predict from, by case id.

        A cell that can't be read goes to the model as it is, and the model flags its case for
        review.
        """
        self._restore_nan_word(cells, column.nan_word)
        parsed = self._read(cells, column)
        stated = self._plan.stated_kinds.get(column_key(column.name))
        is_convention_stated = stated is not None and stated.convention is not None
        # A number that is text, such as 1,5, is passed on unchanged, so that a case which comes
        # back from review still has its file's decimal mark. A `Number` was stored as a number.
        keeps_typed_numbers = column.kind == "number" and not is_convention_stated
        texts = {}
        for case_id, cell in parsed.items():
            typed = cells.filled[case_id]
            if cell.is_unreadable or (keeps_typed_numbers and not isinstance(typed, Number)):
                texts[case_id] = str(typed)
            else:
                texts[case_id] = _stored_text(typed, cell, column)

        if ambiguous := _cases_with(parsed, "ambiguous"):
            flags = f"{convention_flag(column, False)} or {convention_flag(column, True)}"
            self._report(cells, ambiguous, "ambiguous", f"Their cases are flagged. Give {flags}")
        why = f"not a {_kind_and_unit(column)}"
        remedy = "Their cases are flagged. Correct them"
        self._report(cells, _cases_with(parsed, "unreadable"), why, remedy)
        if not is_convention_stated:
            self._warn_of_another_convention(cells, column)
        return texts

    def _restore_nan_word(self, cells: ColumnCells, word: str) -> None:
        """Fills the NaN cells with `word`, the category "None" or "NA" that pandas reads as NaN.

        `word` is blank, and nothing is filled, unless the column had that category and no blank in
        training. Only then is a NaN sure to be the category.
        """
        nan_cases = [
            case_id
            for case_id, cell in cells.blanks.items()
            if isinstance(cell, NotANumber) and case_id not in cells.filled
        ]
        if word and nan_cases:
            cells.filled |= dict.fromkeys(nan_cases, word)
            self.warnings.append(
                f"NaN in {cells.name!r} is read as the category {word!r}, which pandas turns into "
                f"NaN: training had that, and no blank. Cases: {len(nan_cases):,}. For a blank, "
                "give ''."
            )

    def _warn_of_another_convention(self, cells: ColumnCells, column: Column) -> None:
        """Warns if the table seems to write this column by another convention than training's.

        That is so if one cell is ambiguous, as 1,200 is, and so was read by training's convention,
        while another cell fits only the opposite convention.
        """
        if column.convention is None:
            return
        ambiguous_case = cells.first_ambiguous(column)
        contradicting_case = cells.first_contradicting(column)
        if ambiguous_case and contradicting_case:
            # An ambiguous cell has a reading under each convention, False and True.
            reading = cells.spellings(column)[ambiguous_case].readings[column.convention]
            self.warnings.append(
                f"{cells.describe(ambiguous_case)}, and is read as {reading}, as in training. But "
                f"{cells.describe(contradicting_case)}. If the whole column is written that way, "
                f"give {convention_flag(column, not column.convention)}."
            )

    def _read_amounts(self, position: int, cells: ColumnCells, column: Column) -> None:
        """Reads the amounts of the target at this position.

        Refuses a cell that is not a number, and a new target whose cells are all blank.
        """
        for case_id, cell in self._read(cells, column).items():
            if cell.is_unreadable:
                raise InputError(
                    f"{cells.describe(case_id)}, which is not an amount. Give a number such as "
                    "1250.50, or leave it blank if it is unknown. For classes, use --label_column."
                )
            self.amounts[position][case_id] = float(cell.text)
        if not self.amounts[position] and not self._plan.target_columns[position].is_stored:
            raise InputError(
                f"{cells.table.path}: every amount in {cells.name!r} is blank. Fill in the known "
                "ones."
            )

    def _read_dates(self, cells: ColumnCells, column: Column) -> None:
        """Reads when each case happened. Refuses a cell that is no date."""
        for case_id, cell in self._read(cells, column).items():
            if cell.is_unreadable:
                raise InputError(
                    f"{cells.describe(case_id)}, which is not a date. Give one such as 2025-03-24, "
                    "or leave it blank if it is unknown."
                )
            self.dates[case_id] = cell.text

    def _report(self, cells: ColumnCells, case_ids: Sequence[str], why: str, remedy: str) -> None:
        """Lists these cases' cells as left out, with one warning for them all, if there are any.

        `why` completes "it is ...", as "not a number" does. `remedy` ends the warning.
        """
        if not case_ids:
            return
        reason = f"it is {why}, so it counts as blank"
        for case_id in case_ids:
            cell = str(cells.filled[case_id])
            self.left_out.append(LeftOut("cell", cell, cells.places[case_id], reason))
        distinct_cells = dict.fromkeys(cells.filled[case_id] for case_id in case_ids)
        self.warnings.append(
            f"Cells of {cells.name!r} that count as blank, as each is {why}: {len(case_ids):,}, "
            f"with {listing(distinct_cells, 5)}. The first is {cells.places[case_ids[0]]}. "
            f"{remedy}."
        )


def _cases_with(parsed: Mapping[str, ParsedCell], status: CellStatus) -> list[str]:
    return [case_id for case_id, cell in parsed.items() if cell.status == status]


def _stored_text(typed: str, parsed: ParsedCell, column: Column) -> str:
    """Returns a number or a date in its canonical form, and any other cell as it was typed.

    But a category such as 7.0 loses its .0, which pandas adds to whole numbers.
    """
    return parsed.text if column.kind in PARSED_KINDS else without_point_zero(str(typed))


def _kind_and_unit(column: Column) -> str:
    return f"{column.kind} in {column.unit}" if column.unit else column.kind


def _describe_format(column: Column) -> str:
    """Returns how a column is read, for a note: `number in kg, with decimal commas`."""
    parts = [_kind_and_unit(column)]
    if column.is_boolean:
        parts.append("true or false")
    if column.decimal_comma:
        parts.append("with decimal commas")
    if column.day_first is not None:
        parts.append("day first" if column.day_first else "month first")
    return ", ".join(parts)
