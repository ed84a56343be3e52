import re
import shlex
import unicodedata

import pytest

from tf_records.schema import Schema
from tf_records.sources.manifests.advice import joined_label_warnings

MANIFEST = "bag_id,path\na,1.jpg\nb,2.jpg\n"


def advised(message):
    """The flags that a message first advises."""
    words = shlex.split(re.search(r"(?:try|Give:) (--.*?)(?:\. |\.?$)", message)[1])
    flags = dict(word.removeprefix("--").split("=") for word in words)
    return {k: tuple(v.split(",")) if k.endswith("columns") else v for k, v in flags.items()}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("im.0.JPG", "im.0"),
        ("im_0", "im_0.png"),
        (unicodedata.normalize("NFD", "café.jpg"), "café"),
        ("7", "7.0"),
        ("a/1.jpg", "a\\1.jpg"),
    ],
)
def test_ids_join_however_they_are_written(ours, theirs, write, read):
    labels = write("l.csv", f"bag_id,label\n{theirs},dent\n")
    source = read(write("m.csv", f"bag_id,path\n{ours},1.jpg\n"), cases=str(labels))
    assert [(bag.id, bag.targets[0]) for bag in source.bags] == [(ours, ("dent",))]


def test_a_loose_id_never_takes_another_case(write, read, refusal):
    path = write("m.csv", "bag_id,path\n1.jpg,1.jpg\n1.png,1.png\n")
    assert "'1.jpg', '1.png'" in refusal(path, cases=str(write("l.csv", "bag_id,label\n1,x\n")))
    source = read(path, cases=str(write("l.csv", "bag_id,label\n1.jpg,x\n1.gif,y\n")))
    assert [bag.targets[0] for bag in source.bags] == [("x",), None]


def test_all_that_did_not_join_is_listed(write, read):
    path = write("m.csv", "bag_id,path\n" + "".join(f"{n},{n}.jpg\n" for n in range(20)))
    labels = write("l.csv", "bag_id,label\n" + "".join(f"{n},x\n" for n in range(19, 40)))
    left_out = read(path, cases=str(labels)).left_out
    assert [int(item.name) for item in left_out if item.kind == "row"] == list(range(20, 40))
    assert [int(item.name) for item in left_out if item.kind == "label"] == list(range(19))


def test_prediction_checks_a_labels_table_that_it_does_not_need(write, read, refusal):
    path, others = write("m.csv", MANIFEST), str(write("l.csv", "bag_id,damage\nz,dent\n"))
    source = read(path, schema=Schema(), cases=others, label_column="damage")
    assert [bag.targets for bag in source.bags] == [(), ()]
    assert "prediction uses none of it" in source.warnings[0]
    assert "absent.csv can't be read" in refusal(path, schema=Schema(), cases="absent.csv")


@pytest.mark.parametrize("schema", [None, Schema()])
@pytest.mark.parametrize("flag", ["sheet", "cases_sheet", "folder_layout"])
def test_a_flag_with_no_use_is_refused(flag, schema, write, refusal):
    message = refusal(write("m.csv", MANIFEST), schema=schema, **{flag: "x"})
    assert f"--{flag} ('x') does not apply" in message


def test_an_id_column_must_be_in_one_of_the_tables(write, refusal):
    labels = str(write("l.csv", "bag_id,label\na,x\n"))
    message = refusal(write("m.csv", MANIFEST), cases=labels, bag_id_column="claim")
    assert "no column 'claim'" in message


def test_one_column_a_label(write, read, refusal):
    text = "bag_id,path,Dent,rust\na,1,1.0,TRUE\nb,2,0,no\nc,3,,x\nd,4,,\n"
    columns = {"label_columns": ("dent", "rust")}
    source = read(write("m.csv", text), **columns)
    assert [bag.targets[0] for bag in source.bags] == [("Dent", "rust"), (), ("rust",), None]
    assert source.schema.target.task == "several_labels" and not source.bags[0].metadata
    assert "cell C6 ('Dent') is '2'" in refusal(write("m.csv", text + "e,5,2,0\n"), **columns)
    assert "no column 'dent'" in refusal(write("m.csv", MANIFEST), **columns)
    assert "Give one of them" in refusal(write("m.csv", text), label_column="rust", **columns)
    assert len(read(write("m.csv", MANIFEST), schema=Schema(), **columns).bags) == 2


def test_the_first_error_says_how_to_read_label_columns(write, read, refusal):
    path = write("l.csv", "file,dent,rust\n1.jpg,1,0\n2.jpg,1,1\n")
    write("1.jpg"), write("2.jpg")
    source = read(path, **advised(refusal(path)))
    assert [(bag.photos[0].name, bag.targets[0]) for bag in source.bags] == [
        ("1.jpg", ("dent",)),
        ("2.jpg", ("dent", "rust")),
    ]
    assert "--label_columns=dent,rust" in refusal(path, bag_id_column="file", label_column="dent")


@pytest.mark.parametrize(
    "text",
    [
        "bag_id,label,city\nc1,x,Oslo\nc2,y,Rome\n",
        "city,Claim No,label\nOslo,c1,x\nRome,c2,y\n",
        "bag_id,label,age,price,city\nc1,x,1,2,Oslo\nc2,y,3,4,Rome\n",
    ],
)
def test_a_table_of_cases_is_pointed_to_its_folder(text, write, read, refusal):
    path = write("cases.csv", text)
    write("other/c9/1.jpg"), write("my photos/c1/1.jpg"), write("my photos/c2/1.jpg")
    flags = advised(refusal(path))
    source = read(flags.pop("source"), **flags)
    assert [(bag.id, *bag.targets[0], len(bag.photos)) for bag in source.bags] == [
        ("c1", "x", 1),
        ("c2", "y", 1),
    ]


def test_other_layouts_are_suggested(write, read, refusal):
    assert "--source=FOLDER --cases=" in refusal(write("c.csv", "bag_id,label\na,x\nb,y\n"))
    path = write("c.csv", "claim_no,front,back,label\n1,a.jpg,b.jpg,x\n")
    assert advised(refusal(path)) == {
        "bag_id_column": "claim_no",
        "view_columns": ("front", "back"),
    }
    write("photos/c1/1.jpg"), write("photos/c2/1.jpg")
    assert "--label_columns=x,y" in refusal(write("c.csv", "bag_id,x,y\nc1,1,0\nc2,0,1\n"))
    [warning] = read(write("c.csv", "bag_id,label,age\nc1,x,30\nc2,y,40\n")).warnings
    assert "no photo is used" in warning and "--source=" in warning


@pytest.mark.parametrize("label", ["dent rust", "Dent, rust", "dent;hole", "rust + dent"])
def test_labels_that_look_joined(label, write, read):
    text = f'bag_id,path,label\na,1,dent\nb,2,rust\nc,3,"{label}"\n'
    [warning] = read(write("m.csv", text)).warnings
    assert repr(label) in warning and "'|'" in warning


def test_labels_of_several_words_are_not_joined():
    assert not list(joined_label_warnings(["dog", "hot dog", "sea, calm", "1", "1 1"]))


def test_names_that_look_alike(write, read):
    text = "bag_id,sub_bag,path,label\na,top,1,1\nb,top.,2,01\n"
    views, labels = read(write("m.csv", text)).warnings
    assert "'top' and 'top.'" in views and "'1' and '01'" in labels
