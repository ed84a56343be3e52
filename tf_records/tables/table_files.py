"""Opens a file or a DataFrame as a `Table`: finds its delimiter or sheet, and its header."""

from __future__ import annotations

import csv
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from tf_records import limits
from tf_records.bag import LeftOut
from tf_records.errors import InputError, listing
from tf_records.tables.cells import Row, tidy_text, unescape_formula
from tf_records.tables.memory_table import MemoryTable, Upload
from tf_records.tables.photo_cells import CellMaker
from tf_records.tables.record_files import json_lines_names, json_lines_rows, parquet_rows
from tf_records.tables.table import Table, column_key
from tf_records.tables.text_encoding import find_encoding
from tf_records.user_files import reading

if TYPE_CHECKING:
    from tf_records.tables.read_workbook import Sheet

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_UNREADABLE_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
_DELIMITERS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 30
_LARGEST_CSV_FIELD = 2**31 - 1

SheetScore = Callable[[frozenset[str]], int]
"""Scores a sheet by the keys of the expected column names that it has. Zero is no fit at all."""


def open_table(
    path: Path | MemoryTable,
    column_names: Collection[str],
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    sheet_flag: str | None = None,
    sheet_score: SheetScore = len,
) -> Table:
    """Opens a CSV, xlsx, Parquet or JSON Lines file, or a table in memory.

    The expected `column_names` tell the header from a title above it, and the delimiter from
    other marks. Of a workbook it opens `sheet`, or else the one with the best `sheet_score`.
    Messages name `sheet_flag` as the way to choose another.
    """
    if isinstance(path, MemoryTable):
        return _open_memory_table(path)
    expected_keys = frozenset(map(column_key, column_names))
    suffix = path.suffix.lower()
    if suffix in _UNREADABLE_SUFFIXES:
        raise InputError(f"{path}: a {suffix} file can't be read. Save it as .xlsx or .csv.")
    if suffix in WORKBOOK_SUFFIXES:
        from tf_records.tables.read_workbook import read_sheets  # openpyxl is slow to import.

        sheets = [found for found in read_sheets(path) if found.rows]
        if sheet:
            chosen = _named_sheet(path, sheets, sheet, sheet_flag)
        else:
            chosen = _best_sheet(path, sheets, expected_keys, sheet_flag, sheet_score)
        return _open_sheet(path, chosen, sheets, expected_keys)
    if suffix in PARQUET_SUFFIXES:
        uploads: dict[str, Upload] = {}
        table = _make_table(path, partial(parquet_rows, path, uploads), expected_keys)
        table.uploads = uploads
        return table

    codec, warnings = find_encoding(path, encoding)
    if suffix in JSON_LINES_SUFFIXES:
        read_rows = partial(json_lines_rows, path, codec, json_lines_names(path, codec))
        table = _make_table(path, read_rows, expected_keys)
    else:
        table = _open_csv(path, codec, expected_keys)
    table.encoding = codec
    table.warnings += warnings
    return table


def _open_memory_table(memory_table: MemoryTable) -> Table:
    """Turns every value into a cell at once. Its header is row 0."""
    uploads: dict[str, Upload] = {}
    maker = CellMaker(uploads, bytes_may_be_paths=False)
    header = [name.strip() for name in memory_table.header]
    rows = [Row(0, header)]
    for number, values in enumerate(memory_table.rows, start=1):
        cells = list(map(maker.cell, values))
        if any(cells):
            rows.append(Row(number, cells))
    return Table(
        Path(memory_table),
        lambda: rows,
        header,
        header_number=0,
        known_keys=frozenset(map(column_key, header)),
        types={name.strip(): type_name for name, type_name in memory_table.types.items()},
        uploads=uploads,
    )


def _make_table(
    path: Path, read_rows: Callable[[], Iterable[Row]], expected_keys: frozenset[str]
) -> Table:
    """Returns the table of these rows, with its header found among the first few."""
    first_rows = list(islice(read_rows(), _ROWS_SEARCHED_FOR_HEADER))
    if not first_rows:
        raise _empty_table_error(path)
    names_are_stored_apart = first_rows[0].number == 0
    header = first_rows[0] if names_are_stored_apart else _find_header(first_rows, expected_keys)
    return Table(path, read_rows, header.cells, header.number, _known_keys(header, expected_keys))


def _empty_table_error(path: Path) -> InputError:
    return InputError(f"{path} is empty. It needs a header and at least one row.")


def _known_keys(row: Row, expected_keys: frozenset[str]) -> frozenset[str]:
    return expected_keys.intersection(map(column_key, row.cells))


def _count_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _find_header(rows: list[Row], expected_keys: frozenset[str]) -> Row:
    """Returns the header among a table's first rows, which may start with a title.

    It is the first row with two or more expected names, and over half as many as any row has: the
    row with the very most may head a second table. It must also have more than the row below it, or
    it only names groups of columns.

    Failing that, it is the row with the most expected names, or if no row has any, the first that
    is over half as wide as the widest.
    """
    counts = [len(_known_keys(row, expected_keys)) for row in rows]
    counts_below = [*counts[1:], 0]
    for row, count, count_below in zip(rows, counts, counts_below, strict=True):
        if count > max(count_below, 1) and 2 * count > max(counts):
            return row
    if any(counts):
        return rows[counts.index(max(counts))]
    widest = max(_count_filled(row.cells) for row in rows)
    return next(row for row in rows if _count_filled(row.cells) > widest / 2)


def _open_csv(path: Path, codec: str, expected_keys: frozenset[str]) -> Table:
    """Tries each delimiter on the first rows, and opens the file with the best."""
    candidates = []
    for delimiter in _DELIMITERS:
        # A wrong delimiter makes quotation marks look stray, so only the final reading is strict.
        read_leniently = partial(_csv_rows, path, codec, delimiter, strict=False)
        if next(read_leniently(), None):
            table = _make_table(path, read_leniently, expected_keys)
            table.delimiter = delimiter
            table.read_rows = partial(_csv_rows, path, codec, delimiter, strict=True)
            candidates.append(table)
    if not candidates:
        raise _empty_table_error(path)
    return max(candidates, key=_delimiter_rank)


def _delimiter_rank(table: Table) -> tuple[int, int]:
    """Ranks a delimiter by the expected names that it finds, and then by the header's width."""
    # Without a header, `|` is more likely to join labels than to separate columns.
    width = 0 if table.delimiter == "|" else _count_filled(table.header)
    return len(table.known_keys), width


def _csv_rows(path: Path, codec: str, delimiter: str, *, strict: bool) -> Generator[Row]:
    """Yields the rows that are not empty. If `strict`, it refuses a stray quotation mark."""
    # Under the wrong delimiter a whole row of features is one cell.
    csv.field_size_limit(_LARGEST_CSV_FIELD)
    with reading(path, limits.MAX_TABLE_BYTES), path.open(encoding=codec, newline="") as file:
        # Files that were joined each bring their byte-order mark.
        lines = (line.removeprefix("\ufeff") for line in file)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        number = 0
        try:
            for number, raw_cells in enumerate(reader, start=1):
                cells = [tidy_text(unescape_formula(cell)) for cell in raw_cells]
                if any(cells):
                    yield Row(number, cells)
        except csv.Error as error:
            raise InputError(
                f"{path.name}, row {number + 1}: a quotation mark is not closed at the end of its "
                f'cell ({error}). Close it, and write a quotation mark inside a cell as "".'
            ) from error


def _open_sheet(
    path: Path, chosen: Sheet, sheets: Sequence[Sheet], expected_keys: frozenset[str]
) -> Table:
    """Returns the chosen sheet's table, which lists the other `sheets` as left out."""
    table = _make_table(path, lambda: chosen.rows, expected_keys)
    table.sheet = chosen.name
    table.other_sheets = [
        LeftOut("sheet", sheet.name, path.name, "another sheet was read")
        for sheet in sheets
        if sheet is not chosen
    ]
    if hidden := chosen.hidden_rows:
        table.warnings.append(
            f"{table.name}: rows that are hidden or filtered out were read too: {len(hidden):,}, "
            f"from row {hidden[0]}. Delete them if they should not count."
        )
    return table


def _named_sheet(path: Path, sheets: Sequence[Sheet], name: str, sheet_flag: str | None) -> Sheet:
    """Returns the sheet with this name, in any letter case. An error names `sheet_flag`."""
    for sheet in sheets:
        if sheet.name.strip().casefold() == name.strip().casefold():
            return sheet
    raise InputError(
        f"{path} has no sheet {name!r} with anything on it. Give {sheet_flag} one of "
        f"{listing((sheet.name for sheet in sheets), most=30)}."
    )


def _best_sheet(
    path: Path,
    sheets: Sequence[Sheet],
    expected_keys: frozenset[str],
    sheet_flag: str | None,
    sheet_score: SheetScore,
) -> Sheet:
    """Returns the visible sheet with the best score. Refuses a tie between sheets that fit.

    A sheet with rows beats one with only a header. If no sheet fits, the widest is taken, so that
    the caller can say which column it lacks.
    """
    ranks = {}
    widths = {}
    for sheet in sheets:
        if not sheet.is_hidden:
            first_rows = sheet.rows[:_ROWS_SEARCHED_FOR_HEADER]
            header = _find_header(first_rows, expected_keys)
            known_keys = _known_keys(header, expected_keys)
            has_rows = header.number < first_rows[-1].number
            ranks[sheet] = (sheet_score(known_keys), has_rows)
            widths[sheet] = (len(known_keys), _count_filled(header.cells))
    if not ranks:
        raise _empty_table_error(path)
    best_rank = max(ranks.values())
    best_score, _ = best_rank
    best = [sheet for sheet, rank in ranks.items() if rank == best_rank]
    if best_score and len(best) > 1:
        choose = (
            f"Choose one with {sheet_flag}"
            if sheet_flag
            else "Save the one that you mean by itself"
        )
        raise InputError(
            f"{path}: sheets {listing((sheet.name for sheet in best[:-1]), most=30)} and "
            f"{best[-1].name!r} each have the expected columns. {choose}, or put all the rows on "
            "one sheet."
        )
    return max(best, key=lambda sheet: widths[sheet])
