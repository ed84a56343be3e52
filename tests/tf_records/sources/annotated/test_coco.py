import json

import pytest

from tests.tf_records.sources.samples import labels, left_out, method_task_and_classes, photo
from tf_records.bag import Box
from tf_records.schema import Schema


def document(*annotations):
    return {
        "images": [
            {"id": 5, "file_name": "a.jpg", "width": 200, "height": 100},
            {"id": 0, "file_name": "b.jpg", "width": 10, "height": 10},
        ],
        "categories": [{"id": 90, "name": "dog"}, {"id": 0, "name": "cat"}],
        "annotations": [
            {"id": 1, "image_id": 5, "category_id": 90, "bbox": [20, 10, 80, 40], **changes}
            for changes in annotations
        ],
    }


def test_boxes_crowds_and_captions(write, read, tmp_path):
    crowd = {"category_id": 0, "iscrowd": 1}
    write("annotations/instances_train2017.json", json.dumps(document({}, crowd)))
    captions = {"annotations": [{"image_id": 5, "caption": "A dog.\n"}]}
    write("annotations/captions_train2017.json", json.dumps(captions))
    path = write("images/train2017/a.jpg")
    source = read(tmp_path)
    a, b = source.bags
    assert (a.id, labels(a), a.captions, a.split) == (
        "a.jpg",
        ("cat", "dog"),
        ("A dog.",),
        "train",
    )
    corners = (0.1, 0.1, 0.5, 0.5)
    assert a.photos[0].boxes == (Box("dog", corners), Box("cat", corners))
    assert (a.photos[0].content, a.photos[0].annotated_size) == (str(path), (200, 100))
    assert (labels(b), b.captions, b.photos[0].boxes) == ((), (), ())
    assert method_task_and_classes(source) == ("miml", "several_labels", ("dog", "cat"))


@pytest.mark.parametrize("layout", ["annotations/instances_{}.json", "{}/_annotations.coco.json"])
@pytest.mark.parametrize(
    ("test_annotations", "expected"),
    [
        ([], {"train": "train", "val": "test"}),
        ([{}], {"train": "train", "val": "train", "test": "test"}),
    ],
)
def test_splits(layout, test_annotations, expected, write, read, tmp_path):
    for part, annotations in (("train", [{}]), ("val", [{}]), ("test", test_annotations)):
        write(layout.format(part), json.dumps(document(*annotations)))
    assert {bag.id: bag.split for bag in read(tmp_path).bags} == {
        f"{part}/{name}": split for part, split in expected.items() for name in ("a.jpg", "b.jpg")
    }
    assert len(read(tmp_path, schema=Schema()).bags) == 6


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (document({"bbox": [20, 10, -5, 4]}), "annotation 1: the box from (20, 10) to (15, 14)"),
        (document({"bbox": [1, 2, 3]}), "bbox is [1, 2, 3]"),
        (document({"bbox": [1, 2, float("nan"), 4]}), "width is nan"),
        (document({"bbox": None}), "entry 1 of 'annotations' has no 'bbox'"),
        (document({"category_id": 7}), "category_id 7 is not listed"),
        (document({"image_id": 7}), "image_id 7 is not listed"),
        ({"images": [{"id": 1, "file_name": "a"}] * 2}, "two images have the id 1"),
        (document(), "no annotated image"),
        ([], "no list of 'images'"),
    ],
)
def test_mistakes_are_explained(content, expected, write, refusal, tmp_path):
    write("annotations/instances_train.json", json.dumps(content))
    assert expected in refusal(tmp_path)


def one_image(file_name, label="dog", size=(200, 100)):
    return json.dumps(
        {
            "images": [{"id": 0, "file_name": file_name, "width": size[0], "height": size[1]}],
            "categories": [{"id": 1, "name": label}],
            "annotations": [{"image_id": 0, "category_id": 1, "bbox": [20, 10, 80, 40]}],
        }
    )


@pytest.mark.parametrize(
    ("file", "typed"),
    [
        ("result.json", "images/a b.jpg"),
        ("result.json", "images\\a b.jpg"),
        ("result.json", "..\\..\\label-studio\\media\\upload\\4\\a b.jpg"),
        ("result.json", "/data/local-files/?d=claims/a%20b.jpg"),
        ("annotations/instances_default.json", "a b.jpg"),
        ("Annotations/coco.JSON", "a b.jpg"),
        ("images/_annotations.coco.json", "a b.jpg"),
    ],
)
def test_photos_are_found_however_the_tool_names_them(file, typed, write, read, tmp_path):
    path = write("images/a b.jpg", photo())
    for source in (read(write(file, one_image(typed))), read(tmp_path)):
        [bag] = source.bags
        assert (bag.photos[0].content, bag.split) == (str(path), None)
        assert bag.photos[0].boxes == (Box("dog", (0.1, 0.1, 0.5, 0.5)),)
        assert (source.left_out, source.warnings) == ((), ())


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        ("{}/labels.json", "{}/data"),  # FiftyOne
        ("annotations/instances_{}.json", "images/{}"),  # CVAT
        ("{}/annotations/instances_default.json", "{}/images/default"),
        ("unzipped/{}/_annotations.coco.json", "unzipped/{}"),  # Roboflow
        ("annotations/{}_labels.json", "{}"),
        ("{}.json", "pics/{}"),
    ],
)
def test_each_part_gets_its_split_and_its_own_photos(file, folder, write, read, tmp_path):
    expected = {}
    for name, split in (("Training", "train"), ("holdout", "test")):
        write(file.format(name), one_image("a.jpg"))
        expected[split] = str(write(f"{folder.format(name)}/a.jpg"))
    source = read(tmp_path)
    assert {bag.split: bag.photos[0].content for bag in source.bags} == expected
    assert (len({bag.id for bag in source.bags}), source.left_out) == (2, ())


def test_a_missing_photo_is_not_replaced_by_another_splits(write, read, tmp_path):
    write("train.json", one_image("a.jpg"))
    write("test.json", one_image("a.jpg"))
    present = str(write("train/a.jpg"))
    assert [bag.photos[0].content == present for bag in read(tmp_path).bags] == [True, False]


@pytest.mark.parametrize("parent", ["pets", "Dog"])
def test_an_unused_category_is_no_class(parent, write, read, tmp_path):
    for part, category in (("train", 90), ("test", 0)):
        content = document({"category_id": category})
        content["categories"].insert(0, {"id": 7, "name": parent, "supercategory": "none"})
        write(f"{part}/_annotations.coco.json", json.dumps(content))
    source = read(tmp_path)
    assert source.schema.target.declared_classes == ("dog", "cat")
    assert left_out(source) == {("category name", parent, "no annotation uses it")}


def test_unlisted_and_unlabelled_photos_are_left_out(write, read, tmp_path):
    write("train/_annotations.coco.json", one_image("a.jpg"))
    write("test/_annotations.coco.json", json.dumps({"images": [{"id": 1, "file_name": "t.jpg"}]}))
    for name in ("train/a.jpg", "train/spare.jpg", "test/t.jpg", "README.txt"):
        write(name)
    assert left_out(read(tmp_path)) == {
        ("photo", "t.jpg", "its COCO file has no annotations"),
        ("photo", "train/spare.jpg", "in no COCO file that was read"),
        ("file", "README.txt", "not a photo (.txt)"),
    }


def test_a_file_of_all_images_does_not_put_test_photos_in_training(write, read, refusal, tmp_path):
    write("images/a.jpg")
    write("test.json", one_image("a.jpg"))
    write("all.json", one_image("a.jpg"))
    source = read(tmp_path)
    assert [bag.split for bag in source.bags] == ["test"]
    assert [item.kind for item in source.left_out] == ["repeated image"]
    write("all.json", one_image("a.jpg", label="cat"))
    assert "has other labels in test.json" in refusal(tmp_path)


@pytest.mark.parametrize("size", [(0, 0), (None, None), (640, 60)])
def test_a_wrong_size_gives_way_to_the_photos(size, write, read, tmp_path):
    write("images/a.jpg", photo())
    write("result.json", one_image("images/a.jpg", size=size))
    source = read(tmp_path)
    assert source.bags[0].photos[0].boxes == (Box("dog", (0.1, 0.1, 0.5, 0.5)),)
    assert "result.json, image 0 (images/a.jpg)" in source.warnings[0]


def test_boxes_with_no_size_and_no_photo_are_left_out(write, read):
    source = read(write("result.json", one_image("gone.jpg", size=(0, 0))))
    assert (source.bags[0].photos[0].boxes, source.left_out[0].kind) == ((), "annotation")
