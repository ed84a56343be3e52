"""Reads the numbers of a wide table of features, in which most cells need only `float`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from tf_records.schema import Column
from tf_records.tables.infer_schema import infer_convention
from tf_records.tables.number_grammar import is_float
from tf_records.tables.parse_values import Spelling, parse_cell, spelling_of

_MAYBE_THOUSANDS = re.compile(r"[.,]\d{3}(?!\d)")
_NOT_AS_PYTHON_WRITES = re.compile(r",|\.\d{3}\.")
# A column of numbers whose decimal mark is not known.
_UNSETTLED_COLUMN = Column("", "number")


class FeatureNumbers:
    """Reads one table's features. A column's convention is inferred only if a cell needs it.

    Cells mean what `parse_cell` says, and conventions are inferred as for any column. But programs
    write these tables, so where no cell shows the decimal mark, it is the delimiter's usual one.
    """

    def __init__(self, rows: Callable[[], Iterable[Sequence[str]]], delimiter: str | None) -> None:
        """Takes a function that gives every row's feature cells, and a CSV file's delimiter."""
        self._rows = rows
        # Spreadsheets separate by semicolons just where the comma is the decimal mark.
        self._usual_mark = "," if delimiter == ";" else "."

    def plain_row(self, cells: Sequence[str]) -> Sequence[str] | None:
        """Returns a row's cells as texts for `float`, or None if one may be ambiguous, as 1.200 is.

        This is the fast path. If it returns None, or `float` fails on a text, the caller should ask
        `number` for each cell.
        """
        joined = "\0".join(cells)
        if _MAYBE_THOUSANDS.search(joined):
            return cells if self._usual_mark == "." and self._is_as_python_writes else None
        if "," in joined:
            return [cell.replace(",", ".") for cell in cells]
        return cells

    def number(self, cell: str, position: int) -> float:
        """Returns the value of a cell of the feature at `position`.

        Raises a ValueError that says why it has none, in words that follow the cell's name.
        """
        spelling = spelling_of("number", cell)
        parsed = parse_cell(cell, _UNSETTLED_COLUMN, spelling)
        if parsed.status == "ambiguous":
            column = _UNSETTLED_COLUMN.with_convention(self._convention(cell, spelling, position))
            parsed = parse_cell(cell, column, spelling)
        if parsed.text:
            return float(parsed.text)
        if is_float(cell):  # NaN or an infinity, which the caller refuses by its value
            return float(cell)
        if cell.casefold() in ("true", "false"):
            return float(cell.casefold() == "true")
        raise ValueError(f"is {repr(cell) if cell else 'blank'}. Give a number such as 1.5")

    def _convention(self, cell: str, spelling: Spelling, position: int) -> bool:
        """Returns whether an ambiguous cell has a decimal comma, or raises a ValueError."""
        convention = None
        if self._examples:
            in_column = self._examples.get(position, {}).values()
            convention = infer_convention(in_column, self._examples_in_table, delimiter=None)
        elif self._usual_mark in cell:
            convention = self._usual_mark == ","
        if convention is None:
            low, high = sorted(map(float, spelling.readings.values()), key=abs)
            raise ValueError(
                f"is {cell!r}, which may be {low:g} or {high:g}, and the table's other numbers "
                "don't settle it. Save it as xlsx, or with commas between columns, decimal points "
                "and no thousands separators"
            )
        return convention

    @cached_property
    def _is_as_python_writes(self) -> bool:
        """Whether the table has no comma in a number, and no number with two points."""
        return not any(_NOT_AS_PYTHON_WRITES.search("\0".join(cells)) for cells in self._rows())

    @cached_property
    def _examples(self) -> dict[int, dict[bool, Spelling]]:
        """Returns, by a feature's position, one cell for each decimal mark that its cells prove.

        The inner key is True for a decimal comma, which 1,5 proves, and False for a point.
        """
        examples: dict[int, dict[bool, Spelling]] = defaultdict(dict)
        for cells in self._rows():
            for position, cell in enumerate(cells):
                if "." in cell or "," in cell:
                    spelling = spelling_of("number", cell)
                    if spelling.only_convention is not None:
                        examples[position][spelling.only_convention] = spelling
        return dict(examples)

    @cached_property
    def _examples_in_table(self) -> list[Spelling]:
        """Returns at most two cells of any feature: one that proves each decimal mark."""
        by_convention: dict[bool, Spelling] = {}
        for examples in self._examples.values():
            by_convention |= examples
        return list(by_convention.values())
