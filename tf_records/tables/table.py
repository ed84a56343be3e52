"""A table of any format, as numbered rows of text under a header."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from string import ascii_uppercase

from tf_records.addresses import Address, without_secrets
from tf_records.bag import LeftOut
from tf_records.errors import InputError, listing
from tf_records.tables.cells import Row, cell_fault
from tf_records.tables.fetched_tables import FetchedTable
from tf_records.tables.memory_table import Upload

_BETWEEN_WORDS = re.compile(r"[\s_\ufeff\u200b-]")
_SHOWN_ROW_CHARACTERS = 200


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Returns a column's key, by which names are matched: `Bag ID` and `bag_id` give `bagid`."""
    return _BETWEEN_WORDS.sub("", unicodedata.normalize("NFC", name.casefold()))


@dataclass
class Table:
    """A table's header and rows. It keeps account of what reading passes over."""

    path: Path
    read_rows: Callable[[], Iterable[Row]]
    """Starts a pass over every row that is not empty, each as wide as it was written."""
    header: list[str]
    """The first row under any title. In a table without column names it is data."""
    header_number: int
    """The header's row number, or 0 where names are stored apart from rows, as in Parquet."""
    known_keys: frozenset[str]
    """The keys of the expected column names that the header has."""
    delimiter: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    warnings: list[str] = field(default_factory=list)
    other_sheets: list[LeftOut] = field(default_factory=list)
    types: Mapping[str, str] = field(default_factory=dict)
    """The name of each column's Python type, for a table in memory."""
    uploads: Mapping[str, Upload] = field(default_factory=dict)
    """The photos inside a DataFrame or a Parquet file, by the cells that stand in for them."""
    _left_out_columns: dict[int, LeftOut] = field(default_factory=dict)
    _left_out_rows: dict[int, LeftOut] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.name = self.path.name
        """What messages call the table."""

    @property
    def address(self) -> Address | None:
        """Returns where the table was fetched from, if it was."""
        return self.path.address if isinstance(self.path, FetchedTable) else None

    @property
    def description(self) -> str:
        """Returns the file's name with its sheet or encoding: `a.csv, read as cp1252`."""
        parts = [self.path.name]
        if self.sheet:
            parts.append(f"sheet {self.sheet!r}")
        if self.encoding:
            parts.append(f"read as {self.encoding}")
        return ", ".join(parts)

    def where(self, row_number: int) -> str:
        """Returns a row's place for a message: `claims.csv, row 14`."""
        return f"{self.name}, row {row_number}" if row_number else self.name

    def cell_name(self, row_number: int, index: int) -> str:
        """Returns a cell's place for a message: `claims.csv, row 14: cell C14 ('cost')`."""
        cell = f"cell {_column_letter(index)}{row_number}" if self.header_number else "column"
        column_name = f" ({self.header[index]!r})" if self.known_keys else ""
        return f"{self.where(row_number)}: {cell}{column_name}"

    def check_cells(self, row: Row, columns: Iterable[int]) -> None:
        """Refuses a spreadsheet's error, or a formula with no value, in any of these columns."""
        for index in columns:
            if fault := cell_fault(row.cells[index]):
                raise InputError(f"{self.cell_name(row.number, index)} {fault}")

    @property
    def left_out(self) -> list[LeftOut]:
        """Returns the columns and then the rows that reading has passed over so far."""
        columns = [item for _, item in sorted(self._left_out_columns.items())]
        rows = [item for _, item in sorted(self._left_out_rows.items())]
        return columns + rows

    def leave_out(self, row: Row, reason: str, name: str = "") -> None:
        """Notes that a row is not used. It goes by `name`, or else by its first cells."""
        cells = map(without_secrets, filter(None, row.cells))
        name = name or ", ".join(cells)[:_SHOWN_ROW_CHARACTERS]
        self._left_out_rows[row.number] = LeftOut("row", name, self.where(row.number), reason)

    def leave_out_column(self, index: int, reason: str) -> None:
        name = self.header[index] or _column_letter(index)
        self._left_out_columns[index] = LeftOut("column", name, self.name, reason)

    def rows_from_header(self) -> Iterator[Row]:
        """Yields the header and every row below it, as they were written."""
        for row in self.read_rows():
            if row.number >= self.header_number:
                yield row
            else:
                self.leave_out(row, "it is above the table")

    def rows(self) -> Iterator[Row]:
        """Yields the rows under the header, each at least as wide as it.

        Tables that were pasted together each bring a header. A later one is passed over, and the
        cells under it are put in the order of the first.
        """
        keys = [column_key(name) for name in self.header]
        named_keys = set(filter(None, keys))
        unnamed_columns = [index for index, key in enumerate(keys) if not key]
        order: list[int | None] | None = None
        for row in self.rows_from_header():
            if row.number == self.header_number:
                continue
            if self._repeats_header(row.cells, named_keys):
                self.leave_out(row, "it repeats the header")
                order = self._column_order_under(row, keys)
                continue
            row = self._reordered(row, order) if order else self._fitted_to_header(row)
            for index in unnamed_columns:
                if row.cells[index] and index not in self._left_out_columns:
                    self.leave_out_column(index, "it has no name")
            yield row

    def _repeats_header(self, cells: list[str], header_keys: set[str]) -> bool:
        """Whether a row is another header, as where two tables were pasted together.

        It is if it has just the header's names, or if it has some of the expected names and about
        half of its cells are names in the header.
        """
        # Two cells are enough to rule out nearly every row, and the first may be a new column.
        if header_keys.isdisjoint(map(column_key, cells[:2])):
            return False
        keys = set(filter(None, map(column_key, cells)))
        has_expected_names = len(keys & self.known_keys) >= min(2, len(self.known_keys))
        shares_many_names = len(keys & header_keys) > max(1, len(keys) / 2 - 1)
        return (has_expected_names and shares_many_names) or keys == header_keys

    def _column_order_under(self, later_header: Row, keys: list[str]) -> list[int | None] | None:
        """Returns, for each of the first header's `keys`, its column in a later header, or None.

        The result itself is None if both have the same order. Refuses a column that is new.
        """
        later_keys = [column_key(name) for name in later_header.cells]
        for name, key in zip(later_header.cells, later_keys, strict=True):
            if key and key not in keys:
                raise InputError(
                    f"{self.where(later_header.number)}: a second header has the column {name!r}, "
                    f"which the first (row {self.header_number}) lacks. Give the whole table one "
                    "header."
                )
        if without_trailing_blanks(later_keys) == without_trailing_blanks(keys):
            return None
        return [later_keys.index(key) if key in later_keys else None for key in keys]

    def _reordered(self, row: Row, order: list[int | None]) -> Row:
        """Returns the row with the cells at the positions in `order`, and a blank for None."""
        unused = dict(enumerate(row.cells))
        cells = ["" if index is None else unused.pop(index, "") for index in order]
        self._refuse_surplus(row.number, unused.values())
        return Row(row.number, cells)

    def _fitted_to_header(self, row: Row) -> Row:
        """Pads a short row with blanks, and refuses a long one whose surplus is not blank."""
        missing = len(self.header) - len(row.cells)
        if missing > 0:
            return Row(row.number, row.cells + [""] * missing)
        if missing < 0:
            self._refuse_surplus(row.number, row.cells[len(self.header) :])
        return row

    def _refuse_surplus(self, row_number: int, surplus: Collection[str]) -> None:
        """Raises an InputError if any of these cells, which lie under no column, is filled."""
        if cell := next(filter(None, surplus), None):
            raise InputError(
                f"{self.where(row_number)}: {cell!r} lies beyond the header's {len(self.header)} "
                "columns. Name its column, or put quotes around a cell that holds the separator."
            )


def find_column(table: Table, name: str) -> int | None:
    """Returns the index of the column with this name's key, or None. Refuses two such columns."""
    key = column_key(name)
    found = [index for index, cell in enumerate(table.header) if column_key(cell) == key]
    if len(found) > 1:
        raise InputError(
            f"{table.where(table.header_number)}: columns {found[0] + 1} and {found[1] + 1} are "
            f"both called {name!r}. Rename or delete one."
        )
    return found[0] if found else None


def require_column(table: Table, name: str, remedy: str) -> int:
    """Returns the index of a column, or raises an InputError that ends with the `remedy`."""
    index = find_column(table, name)
    if index is None:
        raise missing_column(table, name, remedy)
    return index


def missing_column(table: Table, name: str, remedy: str) -> InputError:
    """Returns the error for a column that the table lacks. It lists those that are there."""
    return InputError(
        f"{table.where(table.header_number)}: there is no column {name!r}; the columns are "
        f"{listing(filter(None, table.header), most=20)}. {remedy}"
    )


def left_out_of(tables: Sequence[Table]) -> list[LeftOut]:
    """Returns what these tables passed over. A sheet that another of them read is not listed."""
    read_sheets = {(table.path.resolve(), table.sheet) for table in tables}
    left_out = []
    for table in tables:
        path = table.path.resolve()
        left_out += [sheet for sheet in table.other_sheets if (path, sheet.name) not in read_sheets]
    for table in tables:
        left_out += table.left_out
    return list(dict.fromkeys(left_out))


def without_trailing_blanks(cells: list[str]) -> list[str]:
    """Returns the cells up to the last one that is filled."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return cells[:width]


def _column_letter(index: int) -> str:
    """Returns a spreadsheet's letter for a column: A for index 0, and AA for 26."""
    earlier, last = divmod(index, len(ascii_uppercase))
    return (_column_letter(earlier - 1) if earlier else "") + ascii_uppercase[last]
