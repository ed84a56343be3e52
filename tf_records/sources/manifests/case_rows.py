"""Picks the rows of a table that speak of a case, and passes over its totals and repeats."""

import re
from collections.abc import Collection, Iterator, Sequence

from tf_records.errors import InputError
from tf_records.tables.cells import UNSAVED_FORMULA, Link, Row, as_shown
from tf_records.tables.number_grammar import parse_quantity
from tf_records.tables.table import Table

TOTAL_REASON = "it is a total, not a case"
_TOTAL = re.compile(
    r"(?:.+ total|(?:sub-?)?totals?|sum|average|mean|count|totale|totaal|totalt|total général|"
    r"total general|somme|(?:gesamt|zwischen)?summe|gesamt(?:ergebnis)?|ergebnis|suma|razem|"
    r"итого?|всего|合计|合計|总计|総計|합계)(?:\s*:.*|\s*\(.*\)| rows| cases)?",
    re.IGNORECASE,
)
_BLANK_OR_COUNT = re.compile(r"[\W\d]*|\d+ \w+")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+[12]\d")
_TEXT_AS_FORMULA = re.compile(r'="(.*)"')
_INVISIBLE = "\0\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"
# A quick test for what `_tidy_row` handles: #REF!, ="007", Err:502 and invisible characters.
_MAY_NEED_TIDYING = re.compile(f"[#=:{_INVISIBLE}]")


def is_total(cell: str) -> bool:
    """Whether the cell is a word that heads a row of totals, in any of several languages."""
    return bool(_TOTAL.fullmatch(cell))


def case_rows(
    table: Table, id_column: int, columns: Collection[int], *, keep_repeats: bool
) -> Iterator[Row]:
    """Yields the rows of cases, with their ids and their cells in `columns` checked and tidied.

    A row that repeats an earlier one in every named column is left out, unless `keep_repeats`.
    """
    checked = sorted({id_column, *columns})
    named_columns = [index for index, name in enumerate(table.header) if name]
    seen_hashes: set[int] = set()
    for row in table.rows():
        if _is_total_row(row.cells, id_column, checked):
            table.leave_out(row, TOTAL_REASON)
            continue
        if not keep_repeats:
            cells = [row.cells[index] for index in named_columns]
            row_hash = hash(tuple(map(_workbook_identity, cells) if table.sheet else cells))
            if row_hash in seen_hashes:
                table.leave_out(row, "it repeats an earlier row")
                continue
            seen_hashes.add(row_hash)
        if _MAY_NEED_TIDYING.search("".join(row.cells)):
            row = _tidy_row(table, row, checked)
        _check_id(table, row, id_column)
        yield row


def _workbook_identity(cell: str) -> object:
    """Returns what to compare a workbook's cell by, when looking for repeated rows.

    That is the text that is shown, and for a link its target too: many links may all read "photo".
    """
    return (cell, cell.target) if isinstance(cell, Link) else as_shown(cell)


def _is_total_row(cells: list[str], id_column: int, checked: Sequence[int]) -> bool:
    """Whether the row is a spreadsheet's row of totals, and not a case.

    It is if its id, or else its first filled cell, is a word such as Total, and its other cells in
    the `checked` columns are blank or numbers.
    """
    word = cells[id_column] or next(filter(None, cells), "")
    if not is_total(word):
        return False
    # A case called Total has a path or a label, where a total has at most a count or a sum.
    others = [cells[index] for index in checked if cells[index] not in (word, UNSAVED_FORMULA)]
    return all(_BLANK_OR_COUNT.fullmatch(cell) or parse_quantity(cell).values for cell in others)


def _tidy_row(table: Table, row: Row, columns: Sequence[int]) -> Row:
    """Strips invisible characters and ="..." from these cells. Refuses a spreadsheet's error."""
    cells = list(row.cells)
    for index in columns:
        cell = cells[index]
        stripped = cell.strip(" " + _INVISIBLE)
        if stripped != cell:
            cells[index] = stripped
        elif cell.startswith(("#", "=", "Err:")):
            table.check_cells(row, [index])
            # Exporters write ="007" so that Excel keeps the zeros.
            if match := _TEXT_AS_FORMULA.fullmatch(cell):
                cells[index] = match[1]
    return Row(row.number, cells)


def _check_id(table: Table, row: Row, id_column: int) -> None:
    """Refuses an id such as 1.23457E+11."""
    cell = row.cells[id_column]
    if _ROUNDED_ID.fullmatch(cell):
        raise InputError(
            f"{table.cell_name(row.number, id_column)} is {cell}, a long id that a spreadsheet "
            "rounded, so that cases may now share it. Format the column as text, and enter the ids "
            "again."
        )
