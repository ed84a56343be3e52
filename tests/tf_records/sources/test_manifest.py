import csv
import io
import random
import unicodedata

import openpyxl
import pytest

from tf_records import limits
from tf_records.bag import Bag, Photo
from tf_records.schema import Schema

HEADER = "bag_id,sub_bag,path,label\n"


def contents(source):
    return [(b.id, *b.targets, [(p.sub_bag, p.name) for p in b.photos]) for b in source.bags]


def test_every_column_reaches_the_bag(write, read, tmp_path):
    source = read(
        write(
            "claims.csv",
            "bag_id,sub_bag,path,label,split,group,caption,city\n"
            "007, Front ,img\\a #1 (50%).jpg,,Val,ann,Dented,\n"
            "7,,/photos/b.jpg,NA,,,,\n"
            "007,back,,1e5,valid,,Rusty,Oslo\n",
        )
    )
    first = Photo(
        "front", f"{tmp_path}/img/a #1 (50%).jpg", "img\\a #1 (50%).jpg", "claims.csv, row 2"
    )
    assert list(source.bags) == [
        Bag(
            "007",
            (("1e5",),),
            (first, Photo("back", "", "", "claims.csv, row 4")),
            captions=("Dented", "Rusty"),
            split="validation",
            group="ann",
            metadata={"city": "Oslo"},
        ),
        Bag(
            "7",
            (("NA",),),
            (Photo("untagged", "/photos/b.jpg", "/photos/b.jpg", "claims.csv, row 3"),),
        ),
    ]
    assert (source.schema.method, source.schema.target.task) == ("nested", "one_label")
    assert "Column 'city': kept as metadata." in source.notes


def test_several_none_and_unknown_labels(write, read):
    rows = "a,1,dent | crack\na,2,crack|dent\nb,3,(None)\nc,4,\n"
    source = read(write("m.csv", "bag_id,path,label\n" + rows))
    assert contents(source) == [
        ("a", ("crack", "dent"), [("all", "1"), ("all", "2")]),
        ("b", (), [("all", "3")]),
        ("c", None, [("all", "4")]),
    ]
    assert source.schema.target.task == "several_labels"


@pytest.mark.parametrize("seed", range(40))
def test_any_way_of_saving_gives_the_same_bags(seed, write, read, tmp_path):
    rng = random.Random(seed)
    ids = rng.sample(["007", "7", "NA", "1e5", "a,b", 'say "hi"', "é;ü", "=1+1", "two\nlines"], 5)
    labels = {bag_id: rng.choice(["0", "1", "None", "a, b"]) for bag_id in ids}
    photos = [(rng.choice(ids), rng.choice(["top", "rück"]), f"[{n}];%.jpg") for n in range(12)]
    order = rng.sample(range(4), 4)
    header = [rng.choice([name, name.upper(), f" {name} "]) for name in HEADER.strip().split(",")]
    body = [[bag, f" {view.upper()}", path, labels[bag]] for bag, view, path in photos]
    rows = [["Claims; March, 2024"], []] * rng.randint(0, 1)
    numbers = {}
    for row in [header, *body]:
        rows.append([row[index] for index in order])
        numbers[row[2]] = len(rows)
        rows += [["", ""]] * rng.randint(0, 1)
    if seed % 4 == 0:
        workbook = openpyxl.Workbook()
        workbook.active.append(["Read me first"])
        sheet = workbook.create_sheet()
        for number, row in enumerate(rows, start=1):
            for column, text in enumerate(row, start=1):
                sheet.cell(number, column, text).data_type = "s"
        path = tmp_path / "m.xlsx"
        workbook.save(path)
    else:
        text = io.StringIO()
        line_end = rng.choice(["\n", "\r\n"])
        csv.writer(text, delimiter=rng.choice(",;\t"), lineterminator=line_end).writerows(rows)
        path = write("m.csv", text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"])))
    source = read(path)
    assert contents(source) == [
        (bag, (labels[bag],), [(view, name) for owner, view, name in photos if owner == bag])
        for bag in dict.fromkeys(bag for bag, _, _ in photos)
    ]
    for photo in (photo for bag in source.bags for photo in bag.photos):
        assert photo.origin == f"{path.name}, row {numbers[photo.name]}"


def test_workbook_numbers_read_as_they_are_shown(read, refusal, tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["bag_id", "path", "label"], [7, "a", 2], [7, "b", 1.0], [2.5, "c", True]):
        workbook.active.append(row)
    workbook.active["A2"].number_format = "000"
    workbook.save(tmp_path / "m.xlsx")
    bags = read(tmp_path / "m.xlsx").bags
    assert [(b.id, *b.targets[0]) for b in bags] == [("007", "2"), ("7", "1"), ("2.5", "TRUE")]
    workbook.copy_worksheet(workbook.active)
    workbook.save(tmp_path / "m.xlsx")
    assert "sheets 'Sheet' and 'Sheet Copy'" in refusal(tmp_path / "m.xlsx")


def test_an_accent_finds_the_file_however_it_is_composed(write, read):
    photo = write(unicodedata.normalize("NFD", "café.jpg"), "x")
    [bag] = read(write("m.csv", HEADER + "a,top,caf\u00e9.jpg,x\n")).bags
    assert photo.samefile(bag.photos[0].content)


def test_flags_map_other_column_names(write, read):
    path = write("m.csv", "Claim No,View,File,Damage,label\n1,top,a.jpg,dent,old\n")
    flags = {"sub_bag_column": "view", "path_column": "File", "label_column": "damage"}
    source = read(path, bag_id_column="claim_no", **flags)
    assert contents(source) == [("1", ("dent",), [("top", "a.jpg")])]
    assert source.bags[0].metadata == {"label": "old"}


def test_one_column_a_view(write, read):
    path = write("m.csv", "bag_id,Front,Back,label\na,1.jpg,2.jpg,x\nb,,3.jpg,y\nc,,,y\n")
    assert contents(read(path, view_columns=("Front", "Back"))) == [
        ("a", ("x",), [("front", "1.jpg"), ("back", "2.jpg")]),
        ("b", ("y",), [("back", "3.jpg")]),
        ("c", ("y",), [("front", "")]),
    ]


def test_joined_labels_name_what_did_not_match(write, read, refusal):
    path = write("m.csv", "bag_id,path\n007,1\nb,2\n")
    labels = str(write("labels.csv", "claim;label;split\n7;dent|rust;\nb;crack;test\n"))
    source = read(path, cases=labels, bag_id_column="claim")
    assert [(b.id, b.targets[0], b.split) for b in source.bags] == [
        ("007", None, None),
        ("b", ("crack",), "test"),
    ]
    assert source.schema.target.task == "one_label"
    assert source.warnings == (
        "Cases with no row in labels.csv: '007'.",
        "Rows of labels.csv that match no case: '7'.",
    )
    strangers = str(write("other.csv", "bag_id,label\nz,dent\n"))
    assert "none of its case ids ('z')" in refusal(path, cases=strangers)


def test_prediction_needs_no_labels_and_minds_no_bad_ones(write, read):
    for text in ("bag_id,path\nb,1\na,2\nb,3\n", "bag_id,path,label,split\nb,1,x,?\na,2\nb,3,X\n"):
        assert contents(read(write("m.csv", text), schema=Schema())) == [
            ("b", [("all", "1"), ("all", "3")]),
            ("a", [("all", "2")]),
        ]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (HEADER + "a,t,1,dent\n\na,t,2,crack\n", {}, ["row 4", "row 2", "'crack|dent'"]),
        (HEADER + "a,t,1,big dent\nb,t,2,BigDent\n", {}, ["row 3", "'BigDent'", "'big dent'"]),
        (HEADER + "a,t,1,(none)|dent\n", {}, ["row 2", "can't name a class"]),
        (HEADER + ",t,1,dent\n", {}, ["row 2", "case id is blank"]),
        (HEADER + "a,t,1,dent, big\n", {}, ["row 2", "'big'", "quotes"]),
        (HEADER + 'a,t,"1,dent\nb,t,2,x\n', {}, ["row 2", "quotation mark"]),
        (HEADER + "a,t,1,\n", {}, ["every label is blank"]),
        (HEADER, {}, ["no rows"]),
        ("\n", {}, ["is empty"]),
        ("bag_id,path,label,split\na,1,x,old\n", {}, ["row 2", "'old' is not a split"]),
        ("bag_id,path,label,split\na,1,x,test\na,2,x,val\n", {}, ["row 3", "one split"]),
        ("bag_id,path,label,group\na,1,x,g\na,2,x,h\n", {}, ["row 3", "one group"]),
        ("bag_id,file,label\na,1.jpg,x\n", {}, ["no column 'path'", "'file'", "--path_column"]),
        ("id,path,label\na,1,x\n", {}, ["no column 'bag_id'", "--bag_id_column"]),
        ("bag_id,path\na,1\n", {}, ["no column 'label'", "--cases"]),
        ("bag_id,path,label,Label\na,1,x,y\n", {}, ["columns 3 and 4"]),
        (HEADER + "a,t,1,x\n", {"group_column": "owner"}, ["no column 'owner'"]),
        (HEADER + "a,t,1,x\n", {"sub_bag_column": "view"}, ["no column 'view'"]),
        (HEADER + "a,t,1,x\n", {"view_columns": ("left",)}, ["no column 'left'"]),
        (HEADER + "a,t,1,x\n", {"cases": "absent.csv"}, ["absent.csv can't be read"]),
        (HEADER + "a,t,1,#N/A\n", {}, ["cell D2", "#N/A"]),
        (HEADER + "a,t,#BEZUG!,x\n", {}, ["cell C2", "#BEZUG!"]),
        (HEADER + "1.23457E+11,t,1,x\n", {}, ["cell A2", "rounded"]),
        (HEADER + "a,t,1,x\nbag_id,path,label,split\n", {}, ["row 3", "second header", "'split'"]),
    ],
)
def test_mistakes_are_explained(text, options, expected, write, refusal):
    message = refusal(write("m.csv", text), **options)
    assert [part for part in expected if part not in message] == [], message


def test_a_table_past_the_limit_is_refused(write, refusal, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 10)
    assert "the limit for such a file" in refusal(write("m.csv", HEADER + "a,t,1,x\n"))
