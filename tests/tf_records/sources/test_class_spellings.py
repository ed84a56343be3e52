"""A class stays one class, however a program spells it."""

import openpyxl
import pytest

import nested_mil_tf as mil
from tests.commands.samples import write_rows
from tf_records.records import Records
from tf_records.sources.class_spellings import matching_classes


@pytest.fixture
def add(tmp_path):
    """Writes or appends a case for each label. Returns the labels as stored, and the classes."""

    def add_labels(labels, as_second_target=False, **options):
        folder, column = tmp_path / "records", "grade" if as_second_target else "label"
        start = len(Records(str(folder)).entries) if folder.exists() else 0
        rows = [
            {"bag_id": f"c{number}", "f1": number, "label": "ab"[number % 2], column: label}
            for number, label in enumerate(labels, start)
        ]
        if as_second_target and not start:
            options["label_column"] = "label,grade"
        source = write_rows(tmp_path / "t.csv", rows)
        mil.records(source, folder, mil.SourceOptions(**options), append=bool(start))
        records = Records(str(folder))
        added = sorted(records.entries, key=lambda entry: int(entry.id[1:]))[start:]
        stored = ["|".join(entry.targets[-1]) for entry in added]
        return stored, list(records.schema.targets[-1].classes)

    return add_labels


@pytest.mark.parametrize("as_second_target", [False, True])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["0", "1"], ["0.0", "1.0"]),
        (["0.0", "1.0"], ["0", "1"]),
        (["01", "02"], ["1", "2"]),
        (["1", "2"], ["01", "2,0"]),
        (["-1", "1"], ["-1.000000000000000000e+00", "+1"]),
        (["0", "1"], ["False", "TRUE"]),
        (["FALSE", "TRUE"], ["0.0", "1.0"]),
        (["false", "true"], ["FALSCH", "WAHR"]),
        (["no", "yes"], ["f", "t"]),
        (["0.5", "1.5"], ["0.50", "1.50"]),
        (["0.50", "1.25"], ["0.5", "1.25"]),
        (["1|2", "3"], ["1.0|2.0", "3.0"]),
        (["7%", "100%"], ["0.07", "1"]),
        (["0.1", "0.125"], ["10.00%", "12,5 %"]),
        (["10%", "12.5%"], ["0.100", "0.125"]),
        (["$5", "$1,000"], ["5", "$1,000.00"]),
        (["2024-01-01", "2024-02-01"], ["2024-01-01 00:00:00", "2024-02-01T00:00:00"]),
        (["2024-01-01 00:00:00", "2024-02-13 00:00:00"], ["2024-01-01", "2/13/2024"]),
        (["2024-01", "2024-02"], ["Jan-24", "2024-02-01"]),
        (["16:00", "9:30"], ["4:00:00 PM", "09:30:00"]),
        (["1-2", "3-5"], ["02-Jan", "2026-03-05"]),
    ],
)
def test_an_append_takes_the_records_spelling(add, first, later, as_second_target):
    _, classes = add(first, as_second_target)
    assert add(later, as_second_target) == (first, classes)


@pytest.mark.parametrize("as_second_target", [False, True])
def test_ordered_classes_are_matched_by_value(add, as_second_target):
    order = ("grade:2" if as_second_target else "2", "1", "0")
    assert add(["0.0", "1.0", "2.0"], as_second_target, class_order=order)[1] == [
        "2.0",
        "1.0",
        "0.0",
    ]
    assert add(["2", "01"], as_second_target) == (["2.0", "1.0"], ["2.0", "1.0", "0.0"])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["0", "1", "0.0", "1.0", "1"], ["0", "1"]),
        (["TRUE", "FALSE", "true", "False", "1", "0.0"], ["FALSE", "TRUE"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["007", "7"], ["007", "7"]),
        (["t", "y", "1"], ["1", "t", "y"]),
        (["ja", "no", "si"], ["ja", "no", "si"]),
    ],
)
def test_one_table_merges_only_what_is_surely_the_same(add, labels, classes):
    assert add(labels)[1] == classes
    assert add(classes) == (classes, classes)


def test_the_rows_of_a_case_may_spell_its_label_in_two_ways(read, write, refusal):
    table = "bag_id,path,label\na,1.jpg,1\na,2.jpg,{}\nb,3.jpg,0\n"
    bags = read(write("m.csv", table.format("1.0"))).bags
    assert [bag.targets[0] for bag in bags] == [("1",), ("0",)]
    assert "Give a case one label" in refusal(write("m.csv", table.format("0.0")))


@pytest.mark.parametrize("later", [["1.9", "1.10"], ["1.1", "1.10"]])
def test_a_later_version_number_is_a_new_class(add, later):
    add(["1.1", "1.9"])
    assert add(later) == (later, ["1.1", "1.9", "1.10"])


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["1.1", "1.9"], ["1.10"]),
        (["1.9", "1.10"], ["1.1"]),
        (["007", "7"], ["07"]),
        (["01", "02"], ["01", "1"]),
    ],
)
def test_a_label_that_may_or_may_not_be_new_is_refused(add, first, later):
    add(first)
    with pytest.raises(mil.InputError, match=f"label '{later[-1]}', and the records have"):
        add(later)


def test_named_classes_and_boxes_are_matched_by_value(read, write):
    table = write("m.csv", "bag_id,path,label\na,1.jpg,0.0\nb,2.jpg,1.0\n")
    header = "path,label,xmin,ymin,xmax,ymax,photo_width,photo_height\n"
    boxes = write("b.csv", header + "2.jpg,1.0,1,1,5,5,9,9\n")
    bags = list(read(table, class_names=("0", "1", "2"), boxes=boxes).bags)
    assert [bag.targets[0] for bag in bags] == [("0",), ("1",)]
    assert bags[1].photos[0].boxes[0].label == "1"


def test_a_truth_word_is_no_number_among_other_classes():
    assert matching_classes(["TRUE", "no"], ["0", "1", "2"]) == {}
    assert matching_classes(["1.1", "1.10"], ["1.1", "1.2"]) == {"1.1": "1.1"}


def test_ids_and_groups_that_became_floats_are_the_stored_ones(tmp_path):
    def write(*cases, append=True):
        rows = [
            {"bag_id": case, "group": group, "f1": float(case), "label": int(float(case)) % 2}
            for case, group in cases
        ]
        mil.records(write_rows(tmp_path / "t.csv", rows), tmp_path / "records", append=append)

    write(("1", "7"), ("2", "8.0"), append=False)
    write(("1.0", "7.0"), ("3", "7.0"), ("4", "8"))
    groups = {entry.id: entry.group for entry in Records(str(tmp_path / "records")).entries}
    assert groups == {"1": "7", "2": "8.0", "3": "7", "4": "8.0"}
    with pytest.raises(mil.InputError, match="spells the id '1' in two ways"):
        write(("1", "7"), ("1.0", "7"))


def test_cells_formatted_as_percentages_join_the_classes_that_were_typed(add, tmp_path):
    add(["10%", "20%"] * 5)
    book = openpyxl.Workbook()
    for row in (["bag_id", "f1", "label"], ["c10", 1, 0.1], ["c11", 2, 0.2]):
        book.active.append(row)
    book.active["C2"].number_format = book.active["C3"].number_format = "0%"
    book.save(tmp_path / "later.xlsx")
    mil.records(tmp_path / "later.xlsx", tmp_path / "records", append=True)
    assert list(Records(str(tmp_path / "records")).schema.target.classes) == ["10%", "20%"]


@pytest.mark.parametrize(
    ("label", "stored"),
    [
        ("10", "10%"),
        ("€5", "$5"),
        ("2 - 1", "1-2"),
        ("01/02/2024", "02/01/2024"),
        ("2025-01-01", "2024-01-01"),
        ("2024-01-01 08:00", "2024-01-01 16:00"),
        ("2024-01-01 8h30", "2024-01-01"),
    ],
)
def test_a_label_of_another_value_names_no_class(label, stored):
    assert matching_classes([label], [stored]) == {}


def test_a_date_that_may_be_either_of_two_classes_is_refused(add):
    add(["2024-01-02", "2024-02-01"] * 5)
    with pytest.raises(mil.InputError, match="spell it as the records do"):
        add(["01/02/2024"])
