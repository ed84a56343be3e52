"""The sheets of an xlsx file as rows of cells."""

import re
import warnings
import zipfile
from collections import defaultdict
from datetime import date, time, timedelta
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.datetime import to_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.cell_range import CellRange

from tf_records import limits
from tf_records.errors import InputError
from tf_records.sources.files import check_size, parsing, reading
from tf_records.tables.cells import (
    UNSAVED_FORMULA,
    Formatted,
    Link,
    Number,
    Percentage,
    Row,
    cell_text,
)
from tf_records.tables.links import is_link_formula, link_arguments
from tf_records.tables.number_formats import has_digit_places, is_in_percent, shown_digits

_AREA = re.compile(rb'(?:mergeCell|hyperlink)\b[^>]*\bref="([A-Z]+\d+:[A-Z]+\d+)"')
# openpyxl gives the same for such a formula as for one whose value is empty text.
_TEXT_WITHOUT_VALUE = re.compile(rb't="str"[^>]*><f[^>]*>[^<]*</f></c>')
_MOST_CELLS_IN_AREAS = 2_000_000


def read_sheets(path: Path) -> list["Sheet"]:
    remedy = "Save it again as xlsx without a password, or as CSV."
    # openpyxl warns of styles and extensions that it drops; only values matter here.
    with parsing(path, "a workbook", remedy), warnings.catch_warnings(action="ignore"):
        with reading(path, limits.MAX_WORKBOOK_BYTES), zipfile.ZipFile(path) as archive:
            parts = [own for own in archive.infolist() if own.filename.endswith(".xml")]
            size = sum(own.file_size for own in parts)
            check_size(f"{path}, unpacked,", size, limits.MAX_WORKBOOK_BYTES)
            xml = b"".join(map(archive.read, parts))
        areas = [CellRange(ref.decode()).size for ref in _AREA.findall(xml)]
        if sum(own["rows"] * own["columns"] for own in areas) > _MOST_CELLS_IN_AREAS:
            raise InputError(f"{path} merges or links millions of cells. Save it as CSV.")
        unsaved: list[tuple] = [("n", None)] + [("str", None)] * bool(
            _TEXT_WITHOUT_VALUE.search(xml)
        )
        # Libraries that calculate nothing set this, and XlsxWriter saves 0 for every formula.
        unsaved += [("n", 0)] * bool(re.search(rb'fullCalcOnLoad="(1|true)"', xml))
        # One load gives either the formulas or their values.
        values = openpyxl.load_workbook(path, data_only=True)
        typed = openpyxl.load_workbook(path) if re.search(rb"<(\w+:)?f[ >]", xml) else values
        return [Sheet(own, typed[own.title], unsaved) for own in values.worksheets]


class Sheet:
    """Rows and columns count from 1."""

    def __init__(self, values: Any, typed: Any, unsaved: list[tuple]) -> None:
        """`unsaved` has the types and values that stand for a formula's lack of one."""
        self.name: str = values.title
        self.hidden: bool = values.sheet_state != "visible"
        self._cells: dict[int, dict[int, str]] = defaultdict(dict)
        link_formulas = {}
        # Unlike `iter_rows`, this makes no cell for the blanks up to a stray one far away.
        for (row, column), cell in sorted(typed._cells.items()):
            saved = values.cell(row, column)
            text = _text(saved)
            if cell.data_type == "f":
                if (saved.data_type, saved.value) in unsaved:
                    text = UNSAVED_FORMULA
                if is_link_formula(formula := getattr(cell.value, "text", cell.value) or ""):
                    link_formulas[row, column] = formula
            if text:
                target = cell.hyperlink and cell.hyperlink.target
                self._cells[row][column] = _linked(text, target) if target else text
        for (row, column), formula in link_formulas.items():
            self._follow(row, column, formula)
        for area in values.merged_cells.ranges:
            self._merge(area)
        self.rows: list[Row] = [
            (number, [cells.get(column, "") for column in range(1, max(cells) + 1)])
            for number, cells in self._cells.items()
        ]
        """Those that are not empty."""
        self.hidden_rows = [n for n in self._cells if values.row_dimensions[n].hidden]

    def _cell(self, row: int, column: int) -> str:
        return self._cells.get(row, {}).get(column, "")

    def _follow(self, row: int, column: int, formula: str) -> None:
        arguments, text = link_arguments(formula, self._cell), self._cell(row, column)
        if text:
            shown = arguments[-1] if arguments and text == UNSAVED_FORMULA else text
            self._cells[row][column] = _linked(shown, arguments[0] if arguments else None)

    def _merge(self, area: CellRange) -> None:
        value = self._cell(area.min_row, area.min_col)
        for row in range(area.min_row, area.max_row + 1) if value else ():
            cells = self._cells.get(row)
            is_heading = row == area.min_row and cells and len(cells) == 1
            if cells and not is_heading:
                cells |= dict.fromkeys(range(area.min_col, area.max_col + 1), value)


def _linked(text: str, target: str | None) -> Link:
    link = Link(text)
    link.target = target
    return link


def _text(cell: Any) -> str:
    value = cell.value
    # openpyxl takes the d in a format such as ID-0000 for a day.
    if isinstance(value, date | time | timedelta) and has_digit_places(cell.number_format):
        value = round(to_excel(value, cell.parent.parent.epoch), 6)
    text = cell_text(unescape(value) if isinstance(value, str) else value)
    if isinstance(text, Number) and is_in_percent(cell.number_format):
        return Percentage(text)
    is_whole = isinstance(text, Number) and text.isdecimal()
    return _formatted(Number(text), cell.number_format) if is_whole else text


def _formatted(digits: Number, number_format: str) -> Number:
    shown = shown_digits(digits, number_format)
    if shown == digits:
        return digits
    cell = Formatted(shown if shown.isdecimal() else digits)
    cell.shown = shown
    return cell
