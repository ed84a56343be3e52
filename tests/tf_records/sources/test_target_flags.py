"""The flags that name targets and their classes. A column's name may hold a colon."""

import pytest

from tf_records.sources.names import split_off_name

TABLE = """bag_id,path,Q1: damage,Q1,Q2: age
a,a.jpg,light,door,1
b,b.jpg,heavy,roof,2
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Q1: damage:0.8", ("Q1: damage", "0.8")),
        ("q1:DAMAGE:heavy:0.9", ("Q1: damage", "heavy:0.9")),
        ("Q1:door", ("Q1", "door")),
        ("Size::1:2", ("Size:", "1:2")),
        ("Q1: damage", ("Q1", " damage")),
        ("Q3:0.8", (None, "Q3:0.8")),
        (":0.8", (None, ":0.8")),
    ],
)
def test_the_longest_known_name_is_split_off(text, expected):
    assert split_off_name(text, ["Q1", "Q1: damage", "Size:", ""]) == expected


def test_flags_take_names_with_colons(read, write):
    source = read(
        write("m.csv", TABLE),
        label_column="Q1,Q1: damage",
        class_order=("Q1: damage:light", "heavy"),
        class_names=("Q1:roof", "door", "Q1: damage:heavy", "light"),
        input_columns=("Q2: age",),
        column_kinds=("Q2: age:category",),
    )
    part, damage = source.schema.targets
    assert part.declared_classes == ("roof", "door")
    assert (damage.task, damage.declared_classes) == ("ordered", ("light", "heavy"))
    assert [column.kind for column in source.schema.columns] == ["category"]


def test_targets_are_one_list_with_labels_before_amounts(read, write):
    table = write("m.csv", "bag_id,path,cost,kind,part\na,1.jpg,5,x,\nb,2.jpg,,y,door|roof\n")
    source = read(table, value_column="cost", label_column="part,kind")
    assert [(target.name, target.task) for target in source.schema.targets] == [
        ("part", "several_labels"),
        ("kind", "one_label"),
        ("cost", "amount"),
    ]
    assert [bag.targets for bag in source.bags] == [
        (None, ("x",), 5),
        (("door", "roof"), ("y",), None),
    ]


def test_named_classes_keep_their_order_in_a_folder_with_no_labels(read, write, tmp_path):
    write("photos/a/1.jpg")
    flags = {"class_names": ("heavy", "light"), "class_order": ("light", "heavy")}
    target = read(tmp_path / "photos", **flags).schema.target
    assert (target.task, target.declared_classes) == ("ordered", ("light", "heavy"))
