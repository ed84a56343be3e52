import shlex

import pytest

from tests.tf_records.sources.samples import labels

CASES = {"c1": "dent", "c2": "rust", "c3": "dent"}


def table(header, rows=CASES):
    return "\n".join([header, *(f"{case},{label}" for case, label in rows.items())])


def suggested_flags(message):
    return dict(flag[2:].split("=", 1) for flag in shlex.split(message.split("Give: ")[1]))


@pytest.mark.parametrize("photos", ["{}/a.jpg", "{}/front/a.jpg"])
@pytest.mark.parametrize("header", ["bag_id,label", "Claim no,Damage"])
@pytest.mark.parametrize(
    ("place", "given"),
    [
        ("work/cases.csv", "work"),
        ("work/cases.csv", "work/my photos"),
        ("work/cases.csv", "work/cases.csv"),
        ("work/my photos/cases.csv", "work"),
        ("work/my photos/cases.csv", "work/my photos"),
        ("work/my photos/cases.csv", "work/my photos/cases.csv"),
    ],
)
def test_the_flags_suggested_for_a_table_of_cases_work(
    photos, header, place, given, write, read, refusal, tmp_path
):
    for case in CASES:
        write(f"work/my photos/{photos.format(case)}")
    cases = write(place, table(header))
    flags = suggested_flags(refusal(tmp_path / given))
    assert (flags["source"], flags["cases"]) == (str(tmp_path / "work/my photos"), str(cases))
    assert {bag.id: labels(bag)[0] for bag in read(**flags).bags} == CASES


def test_the_parent_given_with_labels_is_corrected(write, refusal, tmp_path):
    for case in CASES:
        write(f"work/photos/{case}/a.jpg")
    cases = str(write("work/cases.csv", table("bag_id,label")))
    flags = suggested_flags(refusal(tmp_path / "work", cases=cases))
    assert flags == {"source": str(tmp_path / "work/photos"), "cases": cases}


@pytest.mark.parametrize(
    "content",
    [
        table("bag_id,label"),
        table("class_name,kind", {"dent": "body", "rust": "body", "chip": "glass"}),
        table("file,folder", {"c1.jpg": "dent", "c2.jpg": "rust", "c3.jpg": "dent"}),
        b"\xff\x00 not a table",
    ],
)
def test_class_folders_beside_another_table_are_read(content, write, read, tmp_path):
    for case, label in CASES.items():
        write(f"photos/{label}/{case}/{case}.jpg")
    write("other.csv", content)
    source = read(tmp_path / "photos")
    assert ({bag.id: labels(bag)[0] for bag in source.bags}, source.warnings) == (CASES, ())


def test_a_manifest_beside_the_folders_is_pointed_out(write, read, tmp_path):
    for case in CASES:
        write(f"photos/{case}/a.jpg")
    manifest = write("claims.csv", table("bag_id,path", {c: f"photos/{c}/a.jpg" for c in CASES}))
    [warning] = read(tmp_path / "photos").warnings
    assert suggested_flags(warning) == {"source": str(manifest)}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train/images/a.jpg", "train/labels/a.txt", "data.yaml"], "YOLO"),
        (["images/train/a.jpg", "images/val/b.jpg", "labels/a.txt", "labels/b.txt"], "YOLO"),
        (["a.jpg", "a.json"], "LabelMe"),
        (["images/a.jpg", "annotations.xml"], "CVAT's own format"),
        (["set/dent/a.jpg", "set/rust/b.jpg"], "--source={}/set"),
        (["x/y/train/dent/1/a.jpg", "x/y/test/rust/2/b.jpg"], "--source={}/x/y"),
    ],
)
def test_other_layouts_are_named(names, expected, write, refusal, tmp_path):
    for name in names:
        write(name)
    assert expected.format(tmp_path) in refusal(tmp_path)
