"""A table of cases joined to each kind of source, in training and in prediction."""

import json
import shlex

import numpy as np
import pytest

from tf_records.errors import InputError
from tf_records.schema import Column, Schema
from tf_records.sources import SourceOptions, read_source

CASES = 'bag_id,label,Car Age,price\na,dent,3,£950\nb,rust,,"£1,250"\nc,dent,5,N/A\n'
AGE = (Column("Car Age", "number"),)


@pytest.fixture
def photos(write, tmp_path):
    for case in "abd":
        write(f"photos/{case}/1.jpg")
    return tmp_path / "photos"


@pytest.fixture
def cases(write):
    return str(write("cases.csv", CASES))


def predicted(source, columns, **options):
    return read_source(str(source), SourceOptions(**options), Schema(columns=columns))


def test_a_case_may_lack_its_photos_or_its_row(photos, cases, read):
    source = read(photos, cases=cases, input_columns=("car_age",))
    assert source.schema.columns == AGE
    assert [(b.id, b.targets[0], len(b.photos), b.columns) for b in source.bags] == [
        ("a", ("dent",), 1, {"Car Age": "3"}),
        ("b", ("rust",), 1, {}),
        ("d", None, 1, {}),
        ("c", ("dent",), 0, {"Car Age": "5"}),
    ]
    assert [bag.id for bag in read(photos, cases=cases).bags] == ["a", "b", "d"]


def test_a_workbook_with_its_own_name_for_ids(photos, save_sheets, read):
    rows = [["Claims"], ["Age", "Claim No", "Label"], [3, "a", "dent"], [4, "b", "rust"]]
    source = read(photos, cases=str(save_sheets(Claims=rows)), input_columns=("age",))
    assert [bag.columns for bag in source.bags] == [{"Age": "3"}, {"Age": "4"}, {}]


def test_class_folders_take_columns_from_a_table(write, read, tmp_path):
    write("p/dent/a/1.jpg"), write("p/rust/b/1.jpg")
    table = str(write("t.csv", "bag_id,age\na,1\nb,2\n"))
    source = read(tmp_path / "p", cases=table, input_columns=("age",))
    assert [(*bag.targets[0], bag.columns["age"]) for bag in source.bags] == [
        ("dent", "1"),
        ("rust", "2"),
    ]


def test_coco_keeps_its_labels_unless_the_table_has_a_target(write, read):
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 9, "height": 9} for n in (1, 2)]
    boxes = [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 4]}]
    coco = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "dent"}]}
    path = write("d/result.json", json.dumps(coco))
    write("d/1.jpg"), write("d/2.jpg")
    table = {"cases": str(write("t.csv", "bag_id,age,cost\n1,7,10\n2,8,0\n"))}
    source = read(path, input_columns=("age",), **table)
    assert [(b.targets[0], b.columns["age"]) for b in source.bags] == [(("dent",), "7"), ((), "8")]
    source = read(path, value_column="cost", **table)
    assert (
        source.schema.target.task,
        source.schema.method,
        source.schema.target.declared_classes,
    ) == ("amount", "nested", ())
    assert [(*b.targets, b.photos[0].boxes) for b in source.bags] == [
        (10, None),
        (0, None),
    ]


def test_an_input_or_an_amount_is_no_feature(write, read):
    path = write("f.csv", "bag_id,label,age,cost,f1\na,x,3,5,.1\na,x,3,5,.2\nb,y,4,6,.3\n")
    source = read(path, input_columns=("age",), value_column="cost")
    assert source.schema.feature_names == ("f1",) and source.schema.method == "nested"
    np.testing.assert_allclose(source.bags[0].vectors[0].values, [[0.1], [0.2]])


def test_columns_in_a_manifest(write, read, refusal):
    text = "bag_id,path,label,paid\na,1.jpg,x,yes\na,2.jpg,x,Yes\na,3.jpg,x,\nb,,y,no\n"
    source = read(write("m.csv", text), input_columns=("paid",))
    assert [(len(b.photos), b.columns["paid"]) for b in source.bags] == [(3, "yes"), (0, "no")]
    message = refusal(write("m.csv", text + "a,4.jpg,x,no\n"), input_columns=("paid",))
    assert "cell D6" in message and "cell D2" in message


def test_amounts(photos, cases, write, read, refusal):
    source = read(photos, cases=cases, value_column="PRICE")
    assert (source.schema.target.task, source.schema.target.amount_name) == ("amount", "price")
    assert [bag.targets for bag in source.bags] == [(950,), (1250,), (None,)]
    table = str(write("t.csv", "bag_id;v\na;0\nb;(1.250,5)\nd;-\n"))
    assert [bag.targets[0] for bag in read(photos, cases=table, value_column="v").bags] == [
        0,
        -1250.5,
        None,
    ]
    table = str(write("t.csv", "bag_id,v\na,1\nb,POA\n"))
    assert "cell B3 ('v') is 'POA'" in refusal(photos, cases=table, value_column="v")


def test_ordered_classes(photos, cases, write, read, refusal):
    source = read(photos, cases=cases, class_order=("Rust", "hole", "dent"))
    assert (source.schema.target.task, source.schema.target.declared_classes) == (
        "ordered",
        ("rust", "hole", "dent"),
    )
    table = str(write("t.csv", "bag_id,label\na,x|y\nb,x\n"))
    assert "row 2" in refusal(photos, cases=table, class_order=("x", "y"))


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"input_columns": ("label",)}, "is the target"),
        ({"input_columns": ("price",), "value_column": "price"}, "is the target"),
        ({"input_columns": ("price",), "group_column": "price"}, "is the group"),
        ({"input_columns": ("colour",)}, "no column 'colour'"),
        ({"input_columns": ("price", "Price")}, "each column once"),
        ({"column_kinds": ("price:text",)}, "not among --input_columns"),
        ({"input_columns": ("price",), "column_kinds": ("price:money",)}, "COLUMN:KIND"),
        ({"input_columns": ("price",), "column_kinds": ("price:date",)}, "has no date"),
        ({"value_column": "cost"}, "no column 'cost'"),
        ({"value_column": "price", "class_order": ("a", "b")}, "Give one of them"),
        ({"class_order": ("dent", "hole")}, "row 3: the label 'rust'"),
        ({"class_order": ("dent", "rust", "Dent")}, "each once"),
        ({"arff_labels": "other.xml"}, "does not apply"),
    ],
)
def test_refusals(options, told, photos, cases, refusal):
    assert told in refusal(photos, cases=cases, **options)


def test_prediction_reads_the_models_columns(photos, cases, write):
    repeated = {"input_columns": ("car age",), "value_column": "price"}
    for options in ({}, repeated):
        source = predicted(photos, AGE, cases=cases, **options)
        assert [bag.columns.get("Car Age") for bag in source.bags] == ["3", None, None, "5"]
    alone = predicted(write("new.csv", "bag_id,car_age,price\nz,07,1\ny,,2\n"), AGE)
    assert [(b.id, b.columns, b.vectors) for b in alone.bags] == [
        ("z", {"Car Age": "07"}, ()),
        ("y", {}, ()),
    ]


def test_prediction_refuses_what_contradicts_the_model(photos, cases):
    for columns, options, told in [
        (AGE, {}, "--cases"),
        ((Column("colour", "text"),), {"cases": cases}, "no column 'colour'"),
        (AGE, {"cases": cases, "input_columns": ("price",)}, "trained with 'Car Age'"),
        ((), {"cases": cases, "input_columns": ("price",)}, "trained with no column"),
        (AGE, {"cases": cases, "column_kinds": ("car age:text",)}, "as a number"),
    ]:
        with pytest.raises(InputError, match=told):
            predicted(photos, columns, **options)


def test_a_new_file_is_read_as_in_training_unless_the_user_says(write):
    columns = (Column("n", "number", decimal_comma=True), Column("d", "date", day_first=False))
    table = write("t.csv", "bag_id,n,d\na,1.200,03/04/2025\nb,1.5,25/04/2025\n")
    source = predicted(table, columns)
    assert source.bags[0].columns == {"n": "1.200", "d": "2025-03-04"}
    assert "read as 1200" in source.warnings[1] and "d:date_dmy" in source.warnings[2]
    source = predicted(table, columns, column_kinds=("n:number_point", "d:date_dmy"))
    assert source.bags[0].columns == {"n": "1.2", "d": "2025-04-03"}


def test_a_placeholder_among_amounts_is_not_learnt(photos, write, read):
    table = {"cases": str(write("t.csv", "bag_id,v\na,900\nb,-999\nd,50\n")), "value_column": "v"}
    source = read(photos, **table)
    assert [bag.targets[0] for bag in source.bags] == [900, None, 50] and "B3" in source.warnings[0]
    assert read(photos, keep_placeholders=("v",), **table).bags[1].targets[0] == -999


def test_prediction_keeps_each_cases_group(photos, write):
    table = str(write("t.csv", "bag_id,label,car age,group\na,x,1,smith\nb,y,2,\n"))
    for columns in (AGE, ()):
        groups = [bag.group for bag in predicted(photos, columns, cases=table).bags]
        assert groups == ["smith", None, None]


def test_usable_columns_are_offered_as_a_flag(write, read):
    rows = "".join(f"{n},{n}_{k}.jpg,x,R{n},{n % 7},{k},same\n" for n in range(30) for k in (0, 1))
    path = write("m.csv", "bag_id,path,label,ref,car age,shot,kind\n" + rows)
    assert shlex.split(read(path).notes[-1].split(": ")[-1]) == ["--input_columns=car age"]


def test_labels_that_look_like_amounts(write, read, refusal):
    def manifest(labels):
        return write("m.csv", "bag_id,path,label\n" + "".join(f"{n},1.jpg,{n}\n" for n in labels))

    assert "--value_column=label" in read(manifest(range(50, 500, 7))).warnings[0]
    assert not read(manifest(range(100))).warnings
    assert "--value_column=label" in refusal(manifest(range(1, 3000)))


def test_an_encoding_serves_a_table_of_proposals_beside_a_folder(write, read, tmp_path):
    write("p/x/ő.jpg"), write("p/y/b.jpg")
    text = "path,xmin,ymin,xmax,ymax,photo_width,photo_height\nx/ő.jpg,0,0,5,5,9,9\n"
    table = write("r.txt", (text + "y/b.jpg,1,1,1,1,9,9\n").encode("cp1250"))
    source = read(tmp_path / "p", proposals=str(table), encoding="cp1250")
    assert [bag.photos[0].proposals is not None for bag in source.bags] == [True, False]
    assert sum("no area" in item.reason for item in source.left_out) == 1
