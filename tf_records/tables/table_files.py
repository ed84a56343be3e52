"""Opens a file as a table: finds its separator or sheet, and its header."""

import csv
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

from tf_records import limits
from tf_records.bag import LeftOut
from tf_records.errors import InputError
from tf_records.sources.files import reading
from tf_records.sources.manifests.photo_cells import CellMaker
from tf_records.sources.names import listing
from tf_records.tables.cells import Row, tidied
from tf_records.tables.formulas import as_typed
from tf_records.tables.memory_table import MemoryTable, Upload
from tf_records.tables.read_workbook import Sheet, read_sheets
from tf_records.tables.record_files import json_lines_names, json_lines_rows, parquet_rows
from tf_records.tables.table import Table, column_key
from tf_records.tables.text_encoding import find_encoding

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_DELIMITERS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 30


def open_table(
    path: Path | MemoryTable,
    column_names: Collection[str],
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    sheet_flag: str | None = None,
    fitness: Callable[[frozenset[str]], int] = len,
) -> Table:
    """`fitness` ranks sheets by the keys of the expected `column_names` that they have."""
    if isinstance(path, MemoryTable):
        return _open_held(path)
    keys = frozenset(map(column_key, column_names))
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return _open_sheet(path, keys, sheet, sheet_flag, fitness)
    if suffix in PARQUET_SUFFIXES:
        uploads: dict[str, Upload] = {}
        table = _table(path, partial(parquet_rows, path, uploads), keys)
        table.uploads = uploads
        return table
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path}: a {suffix} file can't be read. Save it as .xlsx or .csv.")
    found = find_encoding(path, encoding)
    if suffix in JSON_LINES_SUFFIXES:
        names = json_lines_names(path, found.name)
        table = _table(path, partial(json_lines_rows, path, found.name, names), keys)
    else:
        table = _open_separated(path, found.name, keys)
    table.encoding = found.name
    table.warnings += found.warnings
    return table


def _open_held(held: MemoryTable) -> Table:
    uploads: dict[str, Upload] = {}
    maker = CellMaker(uploads, bytes_may_be_paths=False)
    cells = (list(map(maker.cell, row)) for row in held.rows)
    header = [name.strip() for name in held.header]
    rows = [(0, header), *(row for row in enumerate(cells, 1) if any(row[1]))]
    keys, types = frozenset(map(column_key, header)), {n.strip(): t for n, t in held.types.items()}
    return Table(Path(held), lambda: rows, header, 0, keys, types=types, uploads=uploads)


def _table(path: Path, read: Callable[[], Iterable[Row]], keys: frozenset[str]) -> Table:
    sample = list(islice(read(), _ROWS_SEARCHED_FOR_HEADER))
    if not sample:
        raise _empty(path)
    number, header = sample[0] if sample[0][0] == 0 else _header_row(sample, keys)
    return Table(path, read, header, number, _known(header, keys))


def _empty(path: Path) -> InputError:
    return InputError(f"{path} is empty. It needs a header and at least one row.")


def _known(cells: list[str], keys: frozenset[str]) -> frozenset[str]:
    return keys.intersection(map(column_key, cells))


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _header_row(sample: list[Row], keys: frozenset[str]) -> Row:
    counts = [len(_known(cells, keys)) for _, cells in sample]
    # The first and not the best, which may head a second table; but group names may lie on top.
    for row, (count, below) in zip(sample, pairwise([*counts, 0]), strict=True):
        if count > max(below, 1) and 2 * count > max(counts):
            return row
    if any(counts):
        return sample[counts.index(max(counts))]
    widest = max(_filled(cells) for _, cells in sample)
    return next(row for row in sample if _filled(row[1]) > widest / 2)


def _open_separated(path: Path, codec: str, keys: frozenset[str]) -> Table:
    tables = {}
    for mark in _DELIMITERS:
        read = partial(_text_rows, path, codec, mark, strict=False)
        if next(read(), None):
            tables[mark] = _table(path, read, keys)
    if not tables:
        raise _empty(path)
    mark = max(tables, key=lambda mark: _separator_rank(mark, tables[mark]))
    table = tables[mark]
    table.delimiter, table.read = mark, partial(_text_rows, path, codec, mark, strict=True)
    return table


def _separator_rank(mark: str, table: Table) -> tuple[int, int]:
    # Without a header, `|` is more likely to join labels than to separate columns.
    return len(table.known_names), _filled(table.header) * (mark != "|")


def _text_rows(path: Path, codec: str, delimiter: str, strict: bool) -> Generator[Row]:
    # Under the wrong separator a whole row of features is one cell.
    csv.field_size_limit(2**31 - 1)
    with reading(path, limits.MAX_TABLE_BYTES), path.open(encoding=codec, newline="") as file:
        # Files that were joined each bring their byte-order mark.
        lines = (line.removeprefix("\ufeff") for line in file)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        number = 0
        try:
            for number, raw_cells in enumerate(reader, start=1):
                cells = [tidied(as_typed(cell)) for cell in raw_cells]
                if any(cells):
                    yield number, cells
        except csv.Error as error:
            raise InputError(
                f"{path.name}, row {number + 1}: a quotation mark is not closed at the end of its "
                f'cell ({error}). Close it, and write a quotation mark inside a cell as "".'
            ) from error


def _open_sheet(
    path: Path,
    keys: frozenset[str],
    name: str | None,
    flag: str | None,
    fitness: Callable[[frozenset[str]], int],
) -> Table:
    sheets = (sheet for sheet in read_sheets(path) if sheet.rows)
    samples = {sheet: sheet.rows[:_ROWS_SEARCHED_FOR_HEADER] for sheet in sheets}
    if name:
        chosen = _named_sheet(path, list(samples), name, flag)
    else:
        chosen = _fittest_sheet(path, samples, keys, flag, fitness)
    table = _table(path, lambda: chosen.rows, keys)
    table.sheet = chosen.name
    table.other_sheets = [
        LeftOut("sheet", sheet.name, path.name, "another sheet was read")
        for sheet in samples
        if sheet is not chosen
    ]
    if hidden := chosen.hidden_rows:
        table.warnings.append(
            f"{table.name}: rows that are hidden or filtered out were read too: {len(hidden):,}, "
            f"from row {hidden[0]}. Delete them if they should not count."
        )
    return table


def _named_sheet(path: Path, sheets: Sequence[Sheet], name: str, flag: str | None) -> Sheet:
    for sheet in sheets:
        if sheet.name.strip().casefold() == name.strip().casefold():
            return sheet
    raise InputError(
        f"{path} has no sheet {name!r} with anything on it. Give {flag} one of "
        f"{listing((sheet.name for sheet in sheets), most=30)}."
    )


def _fittest_sheet(
    path: Path,
    samples: dict[Sheet, list[Row]],
    keys: frozenset[str],
    flag: str | None,
    fitness: Callable[[frozenset[str]], int],
) -> Sheet:
    ranks, widths = {}, {}
    for sheet, sample in samples.items():
        if not sheet.hidden:
            number, header = _header_row(sample, keys)
            ranks[sheet] = (fitness(_known(header, keys)), number < sample[-1][0])
            widths[sheet] = (len(_known(header, keys)), _filled(header))
    if not ranks:
        raise _empty(path)
    top = max(ranks.values())
    best = [sheet for sheet in ranks if ranks[sheet] == top]
    if top[0] and len(best) > 1:
        choose = f"Choose one with {flag}" if flag else "Save the one that you mean by itself"
        raise InputError(
            f"{path}: sheets {listing((sheet.name for sheet in best[:-1]), most=30)} and "
            f"{best[-1].name!r} each have the expected columns. {choose}, or put all the rows on "
            "one sheet."
        )
    return max(best, key=widths.__getitem__)
