"""Reads the sheets of an xlsx file as rows of cells."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
from openpyxl.worksheet.cell_range import CellRange

from tf_records import limits
from tf_records.errors import InputError
from tf_records.tables.cells import UNSAVED_FORMULA, Link, Row
from tf_records.tables.workbook_cells import is_link_formula, link_arguments, workbook_cell_text
from tf_records.user_files import check_size, parsing, reading

_MERGED_OR_LINKED_AREA = re.compile(rb'(?:mergeCell|hyperlink)\b[^>]*\bref="([A-Z]+\d+:[A-Z]+\d+)"')
_MAX_CELLS_IN_AREAS = 2_000_000
_FORMULA = re.compile(rb"<(\w+:)?f[ >]")
_TEXT_FORMULA_WITHOUT_VALUE = re.compile(rb't="str"[^>]*><f[^>]*>[^<]*</f></c>')
_CALCULATE_ON_LOAD = re.compile(rb'fullCalcOnLoad="(1|true)"')


class _SavedValue(NamedTuple):
    """What openpyxl gives as the result of a formula."""

    data_type: str
    value: object


def read_sheets(path: Path) -> list["Sheet"]:
    """Returns every sheet of a workbook. Refuses one that is damaged or would fill the memory."""
    remedy = "Save it again as xlsx without a password, or as CSV."
    # openpyxl warns of styles and extensions that it drops; only values matter here.
    with parsing(path, "a workbook", remedy), warnings.catch_warnings(action="ignore"):
        xml = _read_checked_xml(path)
        # One load gives either the formulas or their values.
        values = openpyxl.load_workbook(path, data_only=True)
        formulas = openpyxl.load_workbook(path) if _FORMULA.search(xml) else values
        unsaved = _values_of_unsaved_formulas(xml)
        return [Sheet(sheet, formulas[sheet.title], unsaved) for sheet in values.worksheets]


def _read_checked_xml(path: Path) -> bytes:
    """Returns all the XML in a workbook. Raises if loading it would take too much memory.

    openpyxl makes an object for every cell of a merged or linked area, even an empty one.
    """
    with reading(path, limits.MAX_WORKBOOK_BYTES), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".xml")]
        unpacked_size = sum(member.file_size for member in members)
        check_size(f"{path}, unpacked,", unpacked_size, limits.MAX_WORKBOOK_BYTES)
        xml = b"".join(map(archive.read, members))
    sizes = [CellRange(area.decode()).size for area in _MERGED_OR_LINKED_AREA.findall(xml)]
    if sum(size["rows"] * size["columns"] for size in sizes) > _MAX_CELLS_IN_AREAS:
        raise InputError(f"{path} merges or links millions of cells. Save it as CSV.")
    return xml


def _values_of_unsaved_formulas(xml: bytes) -> list[_SavedValue]:
    """Returns the results that, in this workbook, mean that a formula was never calculated.

    openpyxl's data type "n" is a number or an empty cell, and "str" is a formula's text.
    """
    unsaved = [_SavedValue("n", None)]
    # openpyxl gives the same for such a formula as for one whose value is empty text.
    if _TEXT_FORMULA_WITHOUT_VALUE.search(xml):
        unsaved.append(_SavedValue("str", None))
    # Libraries that calculate nothing set this, and XlsxWriter saves 0 for every formula.
    if _CALCULATE_ON_LOAD.search(xml):
        unsaved.append(_SavedValue("n", 0))
    return unsaved


class Sheet:
    """One sheet's cells as text, with links followed and merged cells filled in.

    Rows and columns count from 1.
    """

    def __init__(self, values: Any, formulas: Any, unsaved: Collection[_SavedValue]) -> None:
        """Reads the sheet from openpyxl's two views of it, with `values` and with `formulas`.

        A formula whose result is among `unsaved` becomes `UNSAVED_FORMULA`.
        """
        self.name: str = values.title
        self.is_hidden: bool = values.sheet_state != "visible"
        self._cells: dict[int, dict[int, str]] = defaultdict(dict)
        link_formulas = {}
        # Unlike `iter_rows`, this makes no cell for the blanks up to a stray one far away.
        for (row, column), cell in sorted(formulas._cells.items()):
            saved = values.cell(row, column)
            text = workbook_cell_text(saved)
            if cell.data_type == "f":
                if _SavedValue(saved.data_type, saved.value) in unsaved:
                    text = UNSAVED_FORMULA
                # An array formula is an object, with the formula in its `text`.
                formula = getattr(cell.value, "text", cell.value) or ""
                if is_link_formula(formula):
                    link_formulas[row, column] = formula
            if text and cell.hyperlink and cell.hyperlink.target:
                self._cells[row][column] = _make_link(text, cell.hyperlink.target)
            elif text:
                self._cells[row][column] = text
        for (row, column), formula in link_formulas.items():
            self._follow_link(row, column, formula)
        for area in values.merged_cells.ranges:
            self._fill_merged(area)

        self.rows = [
            Row(number, [cells.get(column, "") for column in range(1, max(cells) + 1)])
            for number, cells in self._cells.items()
        ]
        """The rows that are not empty."""
        self.hidden_rows = [row for row in self._cells if values.row_dimensions[row].hidden]

    def _get_cell(self, row: int, column: int) -> str:
        return self._cells.get(row, {}).get(column, "")

    def _follow_link(self, row: int, column: int, formula: str) -> None:
        """Makes a `Link` of a cell that has a HYPERLINK formula, unless it shows nothing."""
        arguments = link_arguments(formula, self._get_cell)
        text = self._get_cell(row, column)
        if arguments and text == UNSAVED_FORMULA:
            self._cells[row][column] = _make_link(arguments[-1], arguments[0])
        elif text:
            self._cells[row][column] = _make_link(text, arguments[0] if arguments else None)

    def _fill_merged(self, area: CellRange) -> None:
        """Copies a merged area's value, which only its first cell holds, to each of its cells.

        An empty row stays empty. A row with nothing but this value is a heading, and stays one
        cell.
        """
        value = self._get_cell(area.min_row, area.min_col)
        if not value:
            return
        for row in range(area.min_row, area.max_row + 1):
            cells = self._cells.get(row, {})
            is_heading = row == area.min_row and len(cells) == 1
            if cells and not is_heading:
                cells.update(dict.fromkeys(range(area.min_col, area.max_col + 1), value))


def _make_link(text: str, target: str | None) -> Link:
    """Returns a cell that shows `text` and leads to `target`."""
    link = Link(text)
    link.target = target
    return link
