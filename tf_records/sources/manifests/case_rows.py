"""The rows of a table that speak of a case, as against its totals and repeats."""

import re
import unicodedata
from collections.abc import Collection, Iterator

from tf_records.errors import InputError
from tf_records.tables.cells import UNSAVED_FORMULA, Link, Row, as_shown
from tf_records.tables.table import Table

TOTAL_REASON = "it is a total, not a case"
_TOTAL = re.compile(
    r"(?:.+ total|(?:sub-?)?totals?|sum|average|mean|count|totale|totaal|totalt|total général|"
    r"total general|somme|(?:gesamt|zwischen)?summe|gesamt(?:ergebnis)?|ergebnis|suma|razem|"
    r"итого?|всего|合计|合計|总计|総計|합계)(?:\s*:.*|\s*\(.*\)| rows| cases)?",
    re.IGNORECASE,
)
_TALLY = re.compile(r"[\W\d]*|\d+ \w+")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+[12]\d")
_KEPT_AS_TEXT = re.compile(r'="(.*)"')
_INVISIBLE = " \0\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"
_UNTIDY = re.compile(f"[#=:{_INVISIBLE.lstrip()}]")


def is_total(cell: str) -> bool:
    return bool(_TOTAL.fullmatch(cell))


def case_rows(
    table: Table, id_column: int, columns: Collection[int], keep_repeats: bool
) -> Iterator[Row]:
    """Rows whose id and other `columns`, those that are used as text, are checked and tidied."""
    used = sorted({id_column, *columns})
    named = [index for index, name in enumerate(table.header) if name]
    seen: set[int] = set()
    for row in table.rows():
        number, cells = row
        if _is_total_row(cells, id_column, used):
            table.leave_out(row, TOTAL_REASON)
            continue
        if not keep_repeats:
            compared = [cells[index] for index in named]
            digest = hash(tuple(map(_identity, compared) if table.sheet else compared))
            if digest in seen:
                table.leave_out(row, "it repeats an earlier row")
                continue
            seen.add(digest)
        cells = list(cells)
        for index in used if _UNTIDY.search("".join(cells)) else ():
            cell = cells[index]
            if cell.strip(_INVISIBLE) != cell:
                cells[index] = cell.strip(_INVISIBLE)
            elif cell.startswith(("#", "=", "Err:")):
                table.check_cells(row, [index])
                # Exporters write ="007" so that Excel keeps the zeros.
                cells[index] = match[1] if (match := _KEPT_AS_TEXT.fullmatch(cell)) else cell
        _check_id(table, (number, cells), id_column)
        yield number, cells


def composed(text: str) -> str:
    """macOS stores an accent as two characters, and a keyboard types it as one."""
    return unicodedata.normalize("NFC", text)


def _identity(cell: str) -> object:
    return (cell, cell.target) if isinstance(cell, Link) else as_shown(cell)


def _is_total_row(cells: list[str], id_column: int, used: list[int]) -> bool:
    word = cells[id_column] or next(filter(None, cells), "")
    # A case called Total has a path or a label, where a total has at most a count.
    return is_total(word) and all(
        cells[index] in (word, UNSAVED_FORMULA) or _TALLY.fullmatch(cells[index]) for index in used
    )


def _check_id(table: Table, row: Row, id_column: int) -> None:
    number, cells = row
    if _ROUNDED_ID.fullmatch(cells[id_column]):
        raise InputError(
            f"{table.cell_name(number, id_column)} is {cells[id_column]}, a long id that a "
            "spreadsheet rounded, so that cases may now share it. Format the column as text, "
            "and enter the ids again."
        )
