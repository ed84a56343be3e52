import csv

import numpy as np
import openpyxl
import pytest
from openpyxl.utils.escape import unescape

from tf_records.errors import InputError
from tf_records.tables import write_workbook as workbook
from tf_records.tables.write import Rounded, csv_rows, has_header, table_rows


def written_and_read(folder, cell):
    with csv_rows(str(folder / "out.csv"), ["name", "next"]) as write:
        write([cell, "end"])
    with (folder / "out.csv").open(newline="", encoding="utf-8") as file:
        _, (read, _) = csv.reader(file)
    return read


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "  =1", "\tx", "\rx", "\n=1"])
def test_formulas_become_text(tmp_path, cell):
    assert written_and_read(tmp_path, cell) == f"'{cell}"


@pytest.mark.parametrize("cell", [-1.5, "+3", "-1e-05", "-", "a=b", 'one, "two"\nthree', "é", ""])
def test_other_cells_are_unchanged(tmp_path, cell):
    assert written_and_read(tmp_path, cell) == str(cell)


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_a_failed_write_keeps_the_earlier_file(tmp_path, name):
    path = tmp_path / name
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), table_rows(str(path), ["name"]) as write:
        write(["half"])
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def write_table(path, header, *rows):
    with table_rows(str(path), header) as write:
        for row in rows:
            write(row)
    return str(path)


@pytest.mark.parametrize(
    "text",
    ["007", "1e5", "=1+1", "-2+3", "#N/A", " é ", "a\x00\x1b\uffff", "a\r\nb", "im_x0041_", 10**17],
)
def test_text_stays_text_in_a_workbook(tmp_path, text):
    cell = openpyxl.load_workbook(write_table(tmp_path / "p.XLSX", ["id"], [text])).active["A2"]
    assert (cell.data_type, unescape(cell.value)) == ("s", str(text))


def test_numbers_are_numbers_in_a_workbook_and_keep_their_places_in_csv(tmp_path):
    row = [Rounded(np.float32(0.1), 6), Rounded(1e-9, 6), np.int32(3), "", Rounded(np.nan, 6)]
    book = openpyxl.load_workbook(write_table(tmp_path / "p.xlsx", "abcde", row))
    assert list(book.active.values)[1] == (0.1, 0, 3, None, "nan")
    write_table(tmp_path / "p.csv", "abcde", row)
    assert (tmp_path / "p.csv").read_bytes() == b"a,b,c,d,e\r\n0.100000,0.000000,3,,nan\r\n"


def test_rows_past_a_sheets_limit_go_on_in_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "_MAX_ROWS", 3)
    path = write_table(tmp_path / "p.xlsx", ["n"], [1], [2], [3], [4])
    sheets = [[cell for (cell,) in sheet.values] for sheet in openpyxl.load_workbook(path)]
    assert sheets == [["n", 1, 2], ["n", 3, 4]]
    assert has_header(path, ["n"])


@pytest.mark.parametrize("header", [["a"] * 16_385, ["a" * 32_768]])
def test_what_excel_would_cut_off_is_refused(tmp_path, header):
    with pytest.raises(InputError, match=r"Excel's limit.*\.csv"):
        write_table(tmp_path / "p.xlsx", header)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["p.csv", "p.xlsx"])
def test_earlier_output_is_told_from_a_users_file(tmp_path, name):
    path = write_table(tmp_path / name, ["id", "label", "p_a"], ["1", "a", 1])
    assert not has_header(path, ["id", "label"]) and has_header(path, ["id", "label", "p_a"])
    assert not has_header(path, ["id", "lab"]) and not has_header(path, ["id", "path"])
    (tmp_path / name).write_bytes(b"\xff mine")
    assert not has_header(path, ["id"]) and not has_header(str(tmp_path), ["id"])


def test_a_workbook_with_a_users_sheet_is_theirs(tmp_path):
    path = write_table(tmp_path / "p.xlsx", ["id"], ["1"])
    book = openpyxl.load_workbook(path)
    book.create_sheet("notes").append(["mine"])
    book.save(path)
    assert not has_header(path, ["id"])
