import datetime
import re
import zipfile

import pytest

from tf_records.schema import Schema
from tf_records.tables.workbook_cells import shown_digits

HEADER = ["bag_id", "sub_bag", "path", "label", "split", "group"]
ROWS = [HEADER, *(["a", "top", f"{n}.jpg", "dent", "test", "g"] for n in range(3))]


def paths(source):
    return [photo.name for bag in source.bags for photo in bag.photos]


def rewrite(path, *replacements):
    """Changes the XML, to imitate what openpyxl can't write."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for pattern, new in replacements:
        assert any(re.search(pattern, text) for text in parts.values())
        parts = {name: re.sub(pattern, new, text) for name, text in parts.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return path


@pytest.mark.parametrize("column", "BCDEF")
def test_a_merged_cell_counts_for_all_its_rows(column, save_sheets, read):
    rows = [HEADER, *([f"c{n}", "top", "0.jpg", "dent", "test", "g"] for n in range(3))]
    clean = read(save_sheets(S=rows)).bags
    merged = save_sheets(lambda sheet: sheet.merge_cells(f"{column}2:{column}9"), S=rows)
    assert read(merged).bags == clean


def test_merged_titles_headers_and_ids(save_sheets, read):
    def merge(sheet):
        for area in ("A1:D1", "A2:A3", "B2:C2", "D2:D3", "A4:A5"):
            sheet.merge_cells(area)

    rows = [["Claims"], ["bag_id", "Photos", None, "label"], [None, "front", "back"]]
    path = save_sheets(merge, S=[*rows, ["a", "1.jpg", "2.jpg", "x"], [None, "3.jpg"]])
    source = read(path, view_columns=("front", "back"))
    assert [(bag.id, bag.targets[0], len(bag.photos)) for bag in source.bags] == [("a", ("x",), 3)]
    assert [item.origin for item in source.left_out] == ["m.xlsx, row 1", "m.xlsx, row 2"]


@pytest.mark.parametrize(("value", "cause"), [("#N/A", "#N/A"), ("=A1", "no saved value")])
def test_a_cell_without_a_value_is_refused_where_it_is_used(
    value, cause, save_sheets, read, refusal
):
    path = save_sheets(S=[["bag_id", "path", "label", "note"], ["a", "1.jpg", value]])
    assert "cell C2" in refusal(path) and cause in refusal(path)
    assert paths(read(path, schema=Schema())) == ["1.jpg"]
    path = save_sheets(S=[["bag_id", "path", "label", "note"], ["a", "1.jpg", "x", value]])
    [warning] = read(path).warnings
    assert "cell D2" in warning and cause in warning
    path = save_sheets(S=[["bag_id", "label", "f", "g", "h"], ["a", "x", 1, 2, value]])
    assert "cell E2" in refusal(path) and cause in refusal(path)


def test_saved_formulas_give_their_values(save_sheets, read, refusal):
    def saved(kind, value, *more):
        path = save_sheets(S=[["bag_id", "path", "label"], ["a", "1", "=X1"], ["b", "2", "y"]])
        cell = f'<c r="C2" t="{kind}"><f>X1</f><v>{value}</v></c>'
        return rewrite(path, (r'<c r="C2".*?</c>', cell), *more)

    assert read(saved("str", "dent")).bags[0].targets[0] == ("dent",)
    assert read(saved("str", "")).bags[0].targets[0] is None
    assert read(saved("n", 0, (' fullCalcOnLoad="1"', ""))).bags[0].targets[0] == ("0",)
    assert "no saved value" in refusal(saved("n", 0))  # XlsxWriter's stand-in
    assert "no saved value" in refusal(saved("str", "", ("<v></v>", "")))


def test_links_lead_to_their_targets(save_sheets, read, write):
    def link(sheet):
        sheet["B2"].hyperlink = "photos\\a%20b.jpg"
        sheet["B3"].hyperlink = "stale/here.jpg"
        sheet["A2"].hyperlink = "https://claims.example/a"

    write("here.jpg")
    cells = [
        "Photo 1",
        "here.jpg",
        '=HYPERLINK("photos/c.jpg", "Open")',
        '=HYPERLINK("photos/" & $A5 & ".jpg","Open")',
        '=HYPERLINK(CONCATENATE("p/",A6,".png"))',
    ]
    rows = [[bag, cell, "x"] for bag, cell in zip("abcde", cells, strict=True)]
    source = read(save_sheets(link, S=[["bag_id", "path", "label"], *rows]))
    assert [bag.id for bag in source.bags] == list("abcde")
    assert paths(source) == [
        "photos\\a b.jpg",
        "here.jpg",
        "photos/c.jpg",
        "photos/d.jpg",
        "p/e.png",
    ]


def test_link_formulas_as_excel_saves_them(save_sheets, read, refusal):
    def filled_down(target):
        path = save_sheets(S=[["bag_id", "path", "label"], ["a", "-", "x"], ["b", "-", "x"]])
        first = f'<f t="shared" ref="B2:B3" si="0">HYPERLINK({target},"Open")</f>'
        formulas = {"B2": first, "B3": '<f t="shared" si="0"/>'}
        cells = (
            (f'<c r="{cell}".*?</c>', f'<c r="{cell}" t="str">{formula}<v>Open</v></c>')
            for cell, formula in formulas.items()
        )
        return rewrite(path, *cells)

    assert paths(read(filled_down('A2&amp;".jpg"'))) == ["a.jpg", "b.jpg"]
    assert "row 2: the link 'Open'" in refusal(filled_down("LOWER(A2)"))


def test_several_sheets(save_sheets, read, refusal):
    wider = [[*HEADER, "caption"], ["z", "top", "9.jpg", "dent"]]
    path = save_sheets(
        January=ROWS, February=wider, Notes=[["Read me"]], Template=[HEADER], Bare=[]
    )
    assert all(part in refusal(path) for part in ("'January'", "'February'", "--sheet"))
    source = read(path, sheet="february")
    assert paths(source) == ["9.jpg"]
    assert [(item.kind, item.name) for item in source.left_out] == [
        ("sheet", name) for name in ("January", "Notes", "Template")
    ]
    assert "no sheet 'March'" in refusal(path, sheet="March")


def test_source_and_labels_on_two_sheets(save_sheets, read, refusal):
    sheets = {
        "Labels": [["bag_id", "label", "split"], ["a", "dent", "test"]],
        "Photos": [["bag_id", "path"], ["a", "1.jpg"]],
    }
    path = save_sheets(**sheets)
    source = read(path, cases=str(path))
    assert (source.bags[0].targets[0], paths(source), source.left_out) == (("dent",), ["1.jpg"], ())
    assert f"--cases={path}" in refusal(path)
    path = save_sheets(**sheets, Checked=[["bag_id", "label"], ["a", "rust"]])
    assert "--cases_sheet" in refusal(path, cases=str(path))
    assert read(path, cases=str(path), cases_sheet="Checked").bags[0].targets[0] == ("rust",)


@pytest.mark.parametrize(
    ("number_format", "shown"),
    [
        ('"CLM-"0000', "CLM-0128"),
        (r"\C\L\M\-0000;\-0", "CLM-0128"),
        ('[Blue]"A"General', "A128"),
        (r"00\-00_)", "01-28"),
        ("00", "128"),
        ("#,##0.00", "128"),
        ("0%", "128"),
        ("General", "128"),
    ],
)
def test_number_formats(number_format, shown):
    assert shown_digits("128", number_format) == shown


@pytest.mark.parametrize("number_format", ['"CLM-"0000', "CLM-0000"])
def test_formats_name_ids_and_leave_features_alone(number_format, save_sheets, read, write):
    def dress(sheet):
        sheet["A2"].number_format = number_format
        sheet["C2"].number_format = '0" kg"'

    rows = [["bag_id", "label", "f"], [8, "x", 5], [datetime.date(2024, 3, 1), "y", 1.234]]
    path = save_sheets(dress, S=[*rows, ["b", "y", "2,5"], ["Total", None, "=SUM(C2:C4)"]])
    assert [(bag.id, *bag.vectors[0].values[0]) for bag in read(path).bags] == [
        ("CLM-0008", 5),
        ("2024-03-01", pytest.approx(1.234)),
        ("b", 2.5),
    ]
    for bag_id in ("CLM-0008", "8"):
        manifest = write("m.csv", f"bag_id,path\n{bag_id},1.jpg\n")
        assert read(manifest, cases=str(path)).bags[0].targets[0] == ("x",)


def test_hidden_rows_are_read_with_a_warning(save_sheets, read):
    source = read(
        save_sheets(lambda sheet: setattr(sheet.row_dimensions[3], "hidden", True), S=ROWS)
    )
    assert len(paths(source)) == 3 and "from row 3" in source.warnings[0]
