"""A table of any format, as numbered rows of text under a header."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from tf_records.bag import LeftOut
from tf_records.errors import InputError
from tf_records.tables.cells import Row, fault
from tf_records.tables.memory_table import Upload

_BETWEEN_WORDS = re.compile(r"[\s_\ufeff\u200b-]")


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Makes `Bag ID`, `bag-id` and `bag_id` one name."""
    return _BETWEEN_WORDS.sub("", unicodedata.normalize("NFC", name.casefold()))


def _column_letter(index: int) -> str:
    from openpyxl.utils import get_column_letter  # slow to import, and `--help` imports this file

    return get_column_letter(index + 1)


@dataclass
class Table:
    path: Path
    read: Callable[[], Iterable[Row]]
    """Every row that is not empty, as wide as it was written."""
    header: list[str]
    """The first row under any title. In a table without column names it is data."""
    header_number: int
    known_names: frozenset[str]
    """The keys of the expected column names that the header has."""
    delimiter: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    warnings: list[str] = field(default_factory=list)
    other_sheets: list[LeftOut] = field(default_factory=list)
    types: Mapping[str, str] = field(default_factory=dict)
    """The type of each column, for a table in memory."""
    uploads: Mapping[str, Upload] = field(default_factory=dict)
    """The photos that a table in memory or a Parquet file holds, by the cells that stand in."""
    _left_out: dict[tuple[str, int], LeftOut] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.name = self.path.name

    @property
    def description(self) -> str:
        facts = (
            self.sheet and f"sheet {self.sheet!r}",
            self.encoding and f"read as {self.encoding}",
        )
        return ", ".join([self.path.name, *filter(None, facts)])

    @property
    def left_out(self) -> list[LeftOut]:
        """The columns and rows that reading has passed over so far."""
        return [self._left_out[place] for place in sorted(self._left_out)]

    def where(self, row_number: int) -> str:
        return f"{self.name}, row {row_number}" if row_number else self.name

    def leave_out(self, row: Row, reason: str, name: str = "") -> None:
        number, cells = row
        name = name or ", ".join(filter(None, cells))[:200]
        self._left_out["row", number] = LeftOut("row", name, self.where(number), reason)

    def leave_out_column(self, index: int, reason: str) -> None:
        name = self.header[index] or _column_letter(index)
        self._left_out["column", index] = LeftOut("column", name, self.name, reason)

    def check_cells(self, row: Row, columns: Iterable[int]) -> None:
        """Refuses a spreadsheet's error, or a formula with no value, in any of these columns."""
        number, cells = row
        for index in columns:
            if problem := fault(cells[index]):
                raise InputError(f"{self.cell_name(number, index)} {problem}")

    def cell_name(self, row_number: int, index: int) -> str:
        cell = f"cell {_column_letter(index)}{row_number}"
        cell = cell if self.header_number else "column"
        name = f" ({self.header[index]!r})" if self.known_names else ""
        return f"{self.where(row_number)}: {cell}{name}"

    def rows_from_header(self) -> Iterator[Row]:
        for row in self.read():
            if row[0] >= self.header_number:
                yield row
            else:
                self.leave_out(row, "it is above the table")

    def rows(self) -> Iterator[Row]:
        """The rows under the header, each at least as wide as it."""
        keys = [column_key(name) for name in self.header]
        names, width = set(filter(None, keys)), len(keys)
        unnamed = [index for index, key in enumerate(keys) if not key]
        order: list[int | None] | None = None
        for number, cells in self.rows_from_header():
            if number == self.header_number:
                continue
            # Two cells are enough to pass over nearly every row, and the first may be a new column.
            if not names.isdisjoint(map(column_key, cells[:2])) and self._is_header(cells, names):
                self.leave_out((number, cells), "it repeats the header")
                order = self._order_under((number, cells), keys)
                continue
            if order:
                cells = self._reordered((number, cells), order)
            elif len(cells) < width:
                cells = cells + [""] * (width - len(cells))
            elif any(cells[width:]):
                raise self._beyond_header(number, cells[width:])
            for index in unnamed:
                if cells[index] and ("column", index) not in self._left_out:
                    self.leave_out_column(index, "it has no name")
            yield number, cells

    def _is_header(self, cells: list[str], names: set[str]) -> bool:
        """Tables that were pasted together each bring one."""
        keys = set(filter(None, map(column_key, cells)))
        known = len(keys & self.known_names) >= min(2, len(self.known_names))
        return (known and len(keys & names) > max(1, len(keys) / 2 - 1)) or keys == names

    def _order_under(self, header: Row, keys: list[str]) -> list[int | None] | None:
        """Where a later header has each column of the first; None if they are in one order."""
        number, cells = header
        later = [column_key(cell) for cell in cells]
        if added := [
            cell for cell, key in zip(cells, later, strict=True) if key and key not in keys
        ]:
            raise InputError(
                f"{self.where(number)}: a second header has the column {added[0]!r}, which the "
                f"first (row {self.header_number}) lacks. Give the whole table one header."
            )
        if "\0".join(later).rstrip("\0") == "\0".join(keys).rstrip("\0"):
            return None
        return [later.index(key) if key in later else None for key in keys]

    def _reordered(self, row: Row, order: list[int | None]) -> list[str]:
        number, cells = row
        rest = dict(enumerate(cells))
        ordered = ["" if index is None else rest.pop(index, "") for index in order]
        if any(rest.values()):
            raise self._beyond_header(number, rest.values())
        return ordered

    def _beyond_header(self, number: int, surplus: Collection[str]) -> InputError:
        return InputError(
            f"{self.where(number)}: {next(filter(None, surplus))!r} lies beyond the header's "
            f"{len(self.header)} columns. Name its column, or put quotes around a cell that "
            "holds the separator."
        )


def left_out_of(tables: Sequence[Table]) -> list[LeftOut]:
    """What these tables passed over. A sheet that another of them read was not."""
    read = {(table.path.resolve(), table.sheet) for table in tables}
    sheets = [
        sheet
        for table in tables
        for sheet in table.other_sheets
        if (table.path.resolve(), sheet.name) not in read
    ]
    return list(dict.fromkeys([*sheets, *(item for table in tables for item in table.left_out)]))
