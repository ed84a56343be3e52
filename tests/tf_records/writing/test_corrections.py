"""What an append keeps, corrects and remembers, and what writing anew refuses to lose."""

import shutil
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from PIL import Image

import nested_mil_tf as mil
from tests.commands import samples
from tf_records.records import Records
from tf_records.writing.facts import Fact, facts


def test_a_missing_photo_is_named_and_the_records_stay_usable(desk, caplog):
    desk.write(desk.rows(range(4)))
    week = desk.rows(range(4, 16))
    week[3]["path"] = "gone.png"
    assert len(desk.append(week)) == 15
    assert "'gone.png': missing file" in caplog.text
    desk.append(desk.rows([20]))
    assert "lists them in added-1.rejections.csv" in mil.inspect(desk.out)


@pytest.mark.parametrize("inputs", [("age",), ()])
def test_a_running_table_corrects_old_cases_and_leaves_their_photos(desk, caplog, inputs):
    rows = [{"claim": f"c{n}", "age": 20 + n, "label": "ab"[n % 2]} for n in range(6)]
    for n in range(6):
        desk.photo(f"{'first' if n < 4 else 'week'}/c{n}/1.png")
    before = desk.write("first", cases=desk.table(rows[:4]), input_columns=inputs)
    rows[0]["age"], rows[1]["label"], rows[2]["age"], rows[3]["label"] = 70, "a", "", ""
    after = desk.append("week", cases=desk.table(rows))
    assert [len(case.photos) for case in after.values()] == [1] * 6
    assert after["c1"] == replace(before["c1"], targets=(("a",),))
    assert {**after["c0"].columns, **after["c0"].metadata} == {"age": "70"}
    assert (after["c2"], after["c3"]) == (before["c2"], before["c3"])
    assert "New cases: 2. Changed: 2. Already as given: 2." in caplog.text
    assert "Changed the label of 1: 'c1'." in caplog.text
    rows[2]["label"] = "b"
    assert desk.append(rows)["c2"] == replace(before["c2"], targets=(("b",),))


def test_a_remembered_table_speaks_only_for_the_folders_cases(desk):
    rows = [{"claim": f"c{n}", "verdict": "ab"[n % 2]} for n in range(5)]
    for folder in ("first/c0", "first/c1", "first/c2", "week/c4", "late/c7", "sorted/a/c8"):
        desk.photo(f"{folder}/1.png")
    desk.write("first", cases=desk.table(rows[:3], "all.csv"), label_column="verdict")
    desk.append([{"bag_id": "c0", "label": "b"}])
    desk.table(rows, "all.csv")
    desk.append("week")
    with pytest.raises(mil.InputError, match=r"'c7' are no classes.*--cases"):
        desk.append("late")
    labels = {name: case.targets[0][0] for name, case in desk.append("sorted").items()}
    assert labels == {"c0": "b", "c1": "b", "c2": "a", "c4": "a", "c8": "a"}


def test_what_a_source_is_silent_about_stays(desk):
    cells = {"sub_bag": "front", "group": "g", "caption": "bent", "note": "x", "age": 3, "km": 9}
    rows = desk.rows(range(4), **cells)
    Image.new("RGB", (1900, 1000), "red").save(desk.folder / "large.png")
    rows.append(rows[0] | {"sub_bag": "side", "path": "large.png"})
    box = {"path": "p0.png", "xmin": 1, "ymin": 2, "xmax": 9, "ymax": 20}
    box |= {"photo_width": 32, "photo_height": 32}
    boxes, proposals = desk.table([box | {"label": "a"}], "b.csv"), desk.table([box], "p.csv")
    how = {"input_columns": ("age", "km"), "boxes": boxes, "proposals": proposals}
    before = facts(desk.write(rows, stored_size=64, **how)["c0"])
    assert {fact.kind for fact in before} >= {"boxes", "proposals", "captions", "group", "metadata"}
    mark = desk.records.info.fingerprint
    for silent in (
        {"bag_id": "c0", "path": "p0.png"},
        {"bag_id": "c0", "path": "", "label": ""},
        dict.fromkeys(rows[0], "") | {"bag_id": "c0", "path": "large.png"},
        {"bag_id": "c0", "label": "", "km": ""},
    ):
        assert facts(desk.append([silent])["c0"]) == before
    assert desk.records.info.fingerprint == mark
    after = desk.append([{"bag_id": "c0", "km": 12}])["c0"]
    assert facts(after) == before | {Fact("column", "km"): "12"}
    more = [{"bag_id": "c0", "sub_bag": "top", "path": p} for p in ("p0.png", desk.photo("n.png"))]
    photos = desk.append(more)["c0"].photos
    assert [(p.sub_bag, p.name, bool(p.boxes)) for p in photos] == [
        ("side", "large.png", False),
        ("top", "p0.png", True),
        ("top", "n.png", False),
    ]


def test_an_amount_stays_unless_another_is_given(desk):
    rows = [row | {"cost": 10 + n, "age": n} for n, row in enumerate(desk.rows(range(4)))]
    desk.write(rows, value_column="cost", input_columns=("age",))
    desk.append([rows[0] | {"cost": ""}])
    desk.append([{"bag_id": "c1", "age": 50, "label": "a"}])
    cases = desk.append([{"bag_id": "c2", "cost": 0}])
    assert [(*c.targets, c.columns["age"]) for c in cases.values()] == [
        (10, "0"),
        (11, "50"),
        (0, "2"),
        (13, "3"),
    ]


def test_vectors_are_kept_corrected_and_not_replaced_by_strangers(desk):
    rows = [{"bag_id": f"c{n // 2}", "label": "ab"[n // 2 % 2], "x": n, "y": 0.5} for n in range(8)]
    desk.write(rows)
    desk.append([{"bag_id": "c0", "label": "b", "checked": 1}])
    case = desk.append([rows[0] | {"label": ""}, rows[0] | {"label": "", "x": 9}])["c0"]
    assert (case.targets[0], case.vectors[0].values[:, 0].tolist()) == (("b",), [0, 1, 9])
    with pytest.raises(mil.InputError, match=r"wholly other vectors .*'c1'"):
        desk.append([rows[2] | {"x": 77}])


def test_a_stock_picture_does_not_make_a_stranger_known(desk):
    rows = desk.rows(range(4))
    stock = [row | {"path": desk.photo("none.png")} for row in rows]
    desk.write(rows + stock)
    with pytest.raises(mil.InputError, match="wholly other photos"):
        desk.append([stock[0], rows[0] | {"path": desk.photo("other.png")}])


def test_flags_are_remembered_where_they_fit_and_one_given_now_wins(desk, caplog):
    def polish(name, numbers):
        lines = [f"c{n};{desk.photo(f'front_{n}.png')};{'łż'[n % 2]};k{n};x" for n in numbers]
        text = "\n".join(["nr;foto;szkoda;klient;label", *lines])
        (desk.folder / name).write_bytes(text.encode("cp1250"))
        return name

    flags = {"bag_id_column": "nr", "path_column": "foto", "label_column": "szkoda"}
    flags |= {"group_column": "klient", "encoding": "cp1250", "ignore_file_names": True}
    desk.write(polish("first.csv", range(4)), **flags)
    reviewed = [{"bag_id": "r", "path": desk.photo("r.png"), "label": "ż", "group": "k9"}]
    desk.append(reviewed)
    desk.append([{"nr": "c0", "szkoda": "ł", "verdict": "ż"}], label_column="verdict")
    cases = desk.append(polish("week.csv", [4]))
    assert [(cases[name].targets[0], cases[name].group) for name in ("r", "c0", "c4")] == [
        (("ż",), "k9"),
        (("ż",), "k0"),
        (("ł",), "k4"),
    ]
    assert "--label_column=szkoda" in caplog.text


def test_a_sheet_and_columns_of_views_and_ticks_are_remembered(desk):
    def workbook(name, numbers):
        book = openpyxl.Workbook()
        for title, sheet_numbers in (("Old", [99]), ("Claims", numbers)):
            sheet = book.create_sheet(title)
            sheet.append(["bag_id", "front", "dent", "rust"])
            for n in sheet_numbers:
                sheet.append([f"c{n}", desk.photo(f"p{n}.png"), n % 2, 1])
        book.save(desk.folder / name)
        return name

    flags = {"sheet": "Claims", "view_columns": ("front",), "label_columns": ("dent", "rust")}
    desk.write(workbook("first.xlsx", range(4)), **flags)
    desk.append([{"bag_id": "c0", "label": "(none)"}])
    cases = desk.append(workbook("week.xlsx", [5]))
    assert (len(cases), cases["c0"].targets[0], cases["c5"].targets[0]) == (5, (), ("dent", "rust"))


def test_a_layout_is_remembered_for_folders_that_have_it(desk):
    for name in ("first/train/a", "first/train/b", "week/test-2/b", "flat/b"):
        desk.photo(f"{name}/{name.replace('/', '')}.png")
    desk.write("first", folder_layout="split/label/photo")
    assert desk.append("week")["weektest-2b.png"].split == "test"
    assert desk.append("flat")["flatb.png"].targets[0] == ("b",)


def test_records_that_version_2_broke_by_an_append_open_and_grow(desk):
    shutil.copytree(samples.ROOT / "tests/stored/v2/broken/records", desk.out)
    assert "missing file" in mil.inspect(desk.out)
    before = desk.cases()
    name, label = next(iter(before)), "another"
    assert desk.append([{"bag_id": name, "label": label}]) == before | {
        name: replace(before[name], targets=((label,),))
    }


def test_a_class_goes_with_its_last_case_but_not_from_an_earlier_state(desk):
    desk.write([*desk.rows(range(4)), *desk.rows([4], label="bb")])
    mark = desk.records.info.fingerprint
    desk.append([{"bag_id": "c4", "label": "b"}])
    assert desk.records.schema.target.classes == ("a", "b")
    assert "bb" not in (desk.out / "warnings.csv").read_text()
    assert Records(str(desk.out), mark).schema.target.classes == ("a", "b", "bb")


def test_an_order_keeps_its_classes_until_another_is_given(desk):
    desk.write([*desk.rows(range(4)), *desk.rows([4], label="c")], class_order=("c", "b", "a"))
    with pytest.raises(mil.InputError, match="--class_order lacks 'c'"):
        desk.append([{"bag_id": "c0", "label": "b"}], class_order=("b", "a"))
    desk.append([{"bag_id": "c4", "label": "b"}])
    assert desk.records.schema.target.classes == ("c", "b", "a")
    desk.append([{"bag_id": "c4", "label": "b"}], class_order=("b", "a"))
    assert desk.records.schema.target.classes == ("b", "a")


def test_a_formats_classes_stay_and_a_corrected_label_loses_its_boxes(desk):
    before = desk.write(samples.marked_photos(desk.folder / "coco", 8))
    after = desk.append(
        [{"bag_id": name, "label": ("red", "blue")[n % 2]} for n, name in enumerate(before)]
    )
    assert desk.records.schema.target.classes == ("red", "green", "blue")
    for name, case in after.items():
        true = [box for box in before[name].photos[0].boxes if box.label in case.targets[0]]
        assert (list(case.photos[0].boxes or ()), case.captions) == (true, before[name].captions)


def test_writing_anew_is_refused_only_where_it_loses_something(desk):
    rows = desk.rows(range(6))
    Image.fromarray(np.zeros((200, 200, 3), np.uint8)).save(desk.folder / "p0.png")
    desk.write(rows[:4], stored_size=32)
    rows[1]["label"] = "a"
    desk.write(rows[:5])
    with pytest.raises(mil.InputError, match=r"cases that it lacks: 'c4'.*--overwrite"):
        desk.write(rows[:4])
    with pytest.raises(mil.InputError, match="other photos: 'c0'"):
        desk.write([rows[0] | {"path": "p5.png"}, *rows[1:5]])
    corrected = desk.append([{"bag_id": "c2", "label": "b"}])
    with pytest.raises(mil.InputError, match="corrected in these cases: 'c2'"):
        desk.write(rows)
    assert desk.cases() == corrected
    (desk.out / "index.jsonl").rename(desk.folder / "index")
    with pytest.raises(mil.InputError, match="--overwrite"):
        desk.write(rows)
    (desk.folder / "index").rename(desk.out / "index.jsonl")
    rows[2]["label"] = "b"
    assert len(desk.write(rows)) == 6
    assert len(desk.write(rows[2:5], overwrite=True)) == 3
