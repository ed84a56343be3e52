"""The sheets of an xlsx file as rows of cells.

openpyxl's streaming mode gives no merged cells or links, and either formulas or their values.
Its other mode needs two loads and far more memory. So its sheet parser is driven directly.
"""

import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser

from tf_records import limits
from tf_records.sources.files import check_size, parsing, reading
from tf_records.sources.tables.cells import UNSAVED_FORMULA, Formatted, Link, Number, Row, cell_text
from tf_records.sources.tables.links import is_link_formula, link_arguments
from tf_records.sources.tables.number_formats import has_digit_places, shown_digits


@contextmanager
def open_sheets(path: Path) -> Iterator[list["Sheet"]]:
    remedy = "Save it again as xlsx without a password, or as CSV."
    # openpyxl warns of styles and extensions that it drops; only values matter here.
    with parsing(path, "a workbook", remedy), warnings.catch_warnings(action="ignore"):
        with reading(path, limits.MAX_TABLE_BYTES), zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            check_size(f"{path}, unpacked,", unpacked, limits.MAX_TABLE_BYTES)
            parts = [name for name in archive.namelist() if name.endswith("workbook.xml")]
            settings = b"".join(map(archive.read, parts))
        # Libraries that calculate nothing set this, and XlsxWriter saves 0 for every formula.
        calculated = not re.search(rb'fullCalcOnLoad="(1|true)"', settings)
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
            yield [Sheet(sheet, calculated) for sheet in workbook.worksheets]


class Sheet:
    def __init__(self, sheet: Any, calculated: bool) -> None:
        self.name: str = sheet.title
        self.hidden: bool = sheet.sheet_state != "visible"
        self._sheet, self._calculated = sheet, calculated

    def first_rows(self, count: int) -> list[Row]:
        """Quick, and without merged cells and links, which are stored after the last row."""
        with self._sheet._get_source() as xml:
            return list(islice(_Parser(xml, self._sheet, self._calculated).rows(), count))

    def rows(self) -> tuple[list[Row], list[int]]:
        """The rows that are not empty, and the numbers of those that are hidden."""
        with self._sheet._get_source() as xml:
            parser = _Parser(xml, self._sheet, self._calculated)
            grid = _Grid(dict(parser.rows()))
        for (row, column), formula in parser.link_formulas.items():
            arguments = link_arguments(formula, grid.cell)
            if arguments and grid.cell(row, column) == UNSAVED_FORMULA:
                grid.rows[row][column - 1] = arguments[-1]
            grid.link(row, column, arguments[0] if arguments else None)
        for area, target in self._links(parser):
            for row, columns in grid.within(area):
                for column in columns:
                    grid.link(row, column, target)
        for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
            grid.merge(merged.ref)
        hidden = [
            number
            for number in grid.rows
            if parser.row_dimensions.get(str(number), {}).get("hidden") in ("1", "true")
        ]
        return list(grid.rows.items()), hidden

    def _links(self, parser: "_Parser") -> list[tuple[str, str]]:
        links = [link for link in parser.hyperlinks.hyperlink if link.id]
        if not links:
            return []
        relations = get_rels_path(self._sheet._worksheet_path)
        targets = {
            it.Id: it.Target for it in get_dependents(self._sheet.parent._archive, relations)
        }
        return [(link.ref, targets[link.id]) for link in links]


class _Parser(WorkSheetParser):
    def __init__(self, xml: Any, sheet: Any, calculated: bool) -> None:
        book = sheet.parent
        self._formats = [
            ReadOnlyCell(sheet, 1, 1, None, style_id=style).number_format
            for style in range(len(book._cell_styles))
        ]
        dates = {
            style for style in book._date_formats if not has_digit_places(self._formats[style])
        }
        super().__init__(
            xml, sheet._shared_strings, True, book.epoch, dates, book._timedelta_formats
        )
        self._calculated = calculated
        self.link_formulas: dict[tuple[int, int], str] = {}

    def rows(self) -> Iterator[Row]:
        for number, parsed in self.parse():
            if filled := {column: text for column, text in parsed if text}:
                yield number, [filled.get(column, "") for column in range(1, max(filled) + 1)]

    def parse_cell(self, element: Any) -> tuple[int, str]:
        cell = super().parse_cell(element)
        value, column = cell["value"], cell["column"]
        if (formula := element.find(FORMULA_TAG)) is not None:
            if is_link_formula(formula.text or "") or formula.get("si") in self.shared_formulae:
                whole = self.parse_formula(element)
                self.link_formulas[cell["row"], column] = getattr(whole, "text", whole)
            if cell["data_type"] == "n":
                unsaved = value is None or (value == 0 and not self._calculated)
            else:  # empty text is a value too
                unsaved = value is None and element.find(VALUE_TAG) is None
            if unsaved:
                return column, UNSAVED_FORMULA
        text = cell_text(unescape(value) if isinstance(value, str) else value)
        if cell["style_id"] and isinstance(text, Number) and text.isdecimal():
            text = _formatted(text, self._formats[cell["style_id"]])
        return column, text


def _formatted(digits: Number, number_format: str) -> Number:
    shown = shown_digits(digits, number_format)
    if shown == digits:
        return digits
    cell = Formatted(shown if shown.isdecimal() else digits)
    cell.shown = shown
    return cell


class _Grid:
    """Rows and columns count from 1."""

    def __init__(self, rows: dict[int, list[str]]) -> None:
        self.rows = rows
        self._numbers = sorted(rows)
        self._columns = sorted(
            {column for cells in rows.values() for column, text in enumerate(cells, 1) if text}
        )

    def cell(self, row: int, column: int) -> str:
        cells = self.rows.get(row, [])
        return cells[column - 1] if column <= len(cells) else ""

    def within(self, area: str) -> Iterator[tuple[int, list[int]]]:
        """The part of an area, such as B2:C9, whose rows and columns hold anything."""
        left, top, right, bottom = range_boundaries(area)
        columns = self._columns[
            bisect_left(self._columns, left) : bisect_right(self._columns, right)
        ]
        for row in self._numbers[
            bisect_left(self._numbers, top) : bisect_right(self._numbers, bottom)
        ]:
            yield row, columns

    def link(self, row: int, column: int, target: str | None) -> None:
        if text := self.cell(row, column):
            link = self.rows[row][column - 1] = Link(text)
            link.target = target

    def merge(self, area: str) -> None:
        left, top, _, _ = range_boundaries(area)
        value = self.cell(top, left)
        for row, columns in self.within(area):
            cells = self.rows[row]
            is_heading = len(cells) == left and not any(cells[: left - 1])
            if value and not (is_heading and row == top):
                cells += [""] * (columns[-1] - len(cells))
                for column in columns:
                    cells[column - 1] = value
