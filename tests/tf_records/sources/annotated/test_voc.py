import pytest

from tests.tf_records.sources.samples import (
    element,
    labels,
    left_out,
    method_task_and_classes,
    photo,
    voc_xml,
)
from tf_records.bag import Box
from tf_records.schema import Schema


@pytest.fixture
def voc(write, tmp_path):
    def make(images, lists=None):
        for image_id, objects in images.items():
            write(f"VOCdevkit/V/JPEGImages/{image_id}.png")
            if objects is not None:
                write(f"VOCdevkit/V/Annotations/{image_id}.xml", voc_xml(objects))
        for name, ids in (lists or {}).items():
            write(f"VOCdevkit/V/ImageSets/Main/{name}.txt", "\r\n".join(ids) + "\r\n\r\n")
        return tmp_path

    return make


def test_objects_parts_and_difficult_ones(voc, read):
    person = element("person", (21, 11, 100, 100), inner=element("hand", tag="part"))
    hard = element("dog", difficult=1) + element("person", difficult=1)
    root = voc({"a": person + hard, "b": "", "c": None})
    source = read(root)
    a, b, c = source.bags
    assert (labels(a), a.unsure_labels) == (("person",), ("dog",))
    assert a.photos[0].boxes[0] == Box("person", (0.1, 0.1, 1.0, 0.5))
    assert a.photos[0].annotated_size == (200, 100)
    assert a.photos[0].content == str(root / "VOCdevkit/V/JPEGImages/a.png")
    assert (labels(b), b.photos[0].boxes) == ((), ())
    assert (labels(c), c.photos[0].boxes) == (None, None)
    assert method_task_and_classes(source) == ("miml", "several_labels", ("dog", "person"))


@pytest.mark.parametrize(
    ("test_objects", "expected"),
    [(None, {"a": "train", "b": "test"}), ("", {"a": "train", "b": "train", "c": "test"})],
)
def test_val_is_tested_on_only_without_a_labelled_test(test_objects, expected, voc, read):
    lists = {"train": "a", "val": "b", "trainval": "ab", "test": "c"}
    root = voc({"a": element("x"), "b": element("y"), "c": test_objects}, lists)
    assert {bag.id: bag.split for bag in read(root).bags} == expected
    assert [bag.id for bag in read(root, schema=Schema()).bags] == ["a", "b", "c"]


def test_boxes_are_cut_to_the_photo_and_keep_their_label(voc, read):
    source = read(voc({"a": element("x", (101, -9, 300, 50)) + element("y", (300, 1, 400, 9))}))
    assert left_out(source) == {("annotation", "y", "its box has no area on the photo")}
    [bag] = source.bags
    assert (labels(bag), bag.photos[0].boxes) == (("x", "y"), (Box("x", (0.0, 0.5, 0.5, 1.0)),))
    assert source.warnings == (
        "Boxes cut at their photo's edge: 1. The first is in a.xml, object 1.",
        "Boxes left out for having no area on their photo: 1. The first is in a.xml, object 2.",
    )


@pytest.mark.parametrize(
    ("objects", "settings", "expected"),
    [
        (element("x", (50, 1, 10, 9)), {}, "a.xml, object 1: the box from (50, 1) to (10, 9)"),
        (element("x", ("1,5", 1, 10, 9)), {}, "xmin is '1,5'"),
        (element("x", difficult="maybe"), {}, "<difficult> is 'maybe'"),
        (element("x"), {"lists": {"x_train": ["a 1"], "y_val": ["a -1"]}}, "also in x_train.txt"),
        (element("x"), {"lists": {"trainval": "a", "test": "a"}}, "also in test.txt, line 1"),
        (element("Dog") + element("dog"), {}, "letter case"),
        ("<object>", {}, "can't be read as XML"),
        (None, {}, "no listed image has an annotated object"),
    ],
)
def test_mistakes_are_explained(objects, settings, expected, voc, refusal):
    assert expected in refusal(voc({"a": objects}, **settings))


def test_two_years_must_be_told_apart(voc, write, refusal):
    write("VOCdevkit/W/JPEGImages/z.jpg")
    assert "several VOC sets: 'V', 'W'" in refusal(voc({"a": element("x")}))


def splits(source):
    return {bag.id: bag.split for bag in source.bags}


@pytest.mark.parametrize(
    "names",
    [
        ("train", "validation", "test"),
        ("Training", "dev", "HOLDOUT"),
        ("a_train", "Valid", "testing"),
    ],
)
@pytest.mark.parametrize(
    "line", ["{}", "{}.png", "C:\\data\\JPEGImages\\{}.png", "./JPEGImages/{}.png"]
)
def test_lists_give_their_stated_splits(names, line, voc, read):
    ids = ("a.1", "scan 1", "c")
    lists = {name: [line.format(image)] for name, image in zip(names, ids, strict=True)}
    source = read(voc(dict.fromkeys(ids, element("x")), lists))
    assert splits(source) == {"a.1": "train", "scan 1": "validation", "c": "test"}
    assert source.left_out == ()


@pytest.mark.parametrize("whole", [{}, {"trainval": "abc"}, {"train": "ab"}])
def test_the_lists_of_classes_hold_images_out(whole, voc, read):
    lists = {"big_dent_train": ["a  1", "b.png -1"], "big_dent_val": ["c  1"], **whole}
    source = read(voc({"a": element("big_dent"), "b": "", "c": element("big_dent")}, lists))
    assert (splits(source), source.left_out) == ({"a": "train", "b": "train", "c": "test"}, ())


def test_the_val_list_of_a_class_is_not_trained_on_beside_a_test_list(voc, read):
    lists = {"x_train": ["a 1"], "x_val": ["b 1"], "x_test": ["c 1"]}
    source = read(voc(dict.fromkeys("abc", element("x")), lists))
    assert splits(source) == {"a": "train", "b": "validation", "c": "test"}


def test_whole_lists_overrule_those_of_a_class_named_train(voc, read):
    lists = {"train": "a", "val": "b", "train_train": ["a 1", "b 1"], "train_val": ["b -1"]}
    source = read(voc({"a": element("train"), "b": element("bus")}, lists))
    assert splits(source) == {"a": "train", "b": "test"}
    assert [(item.kind, item.origin) for item in source.left_out] == [
        ("line", "train_train.txt, line 2"),
        ("label", "train_train.txt, line 2"),
    ]


def test_cvat_tags_are_labels(voc, read):
    lists = {"default": "ab", "dent_default": ["a  1", "b -1"], "rust_default": ["a  1", "b  1"]}
    source = read(voc({"a": "", "b": ""}, lists))
    assert [(labels(bag), bag.split) for bag in source.bags] == [
        (("dent", "rust"), None),
        (("rust",), None),
    ]


def test_what_no_split_holds_is_left_out(voc, write, read):
    images = {"a": element("x"), "b": element("x"), "c": None}
    root = voc(images, {"train": "a", "test": "c", "later": "b"})
    write("VOCdevkit/V/Annotations/gone.xml", voc_xml(element("x")))
    write("VOCdevkit/V/SegmentationClass/a.png")
    source = read(root)
    assert splits(source) == {"a": "train"}
    assert {(name.removeprefix("VOCdevkit/V/"), why) for _, name, why in left_out(source)} == {
        ("JPEGImages/b.png", "in no split's list"),
        ("JPEGImages/c.png", "most of its split has no XML file"),
        ("Annotations/b.xml", "its photo is left out"),
        ("Annotations/gone.xml", "it has no photo"),
        ("ImageSets/Main/later.txt", "its name is not that of a split"),
        ("SegmentationClass/a.png", "outside JPEGImages"),
    }


def test_of_two_photos_with_one_id_the_other_is_left_out(voc, write, read):
    write("VOCdevkit/V/JPEGImages/a.jpg")
    source = read(voc({"a": element("x")}))
    assert [(bag.photos[0].name, labels(bag)) for bag in source.bags] == [("a.png", ("x",))]
    assert [item.name for item in source.left_out] == ["VOCdevkit/V/JPEGImages/a.jpg"]


@pytest.mark.parametrize(
    ("photos", "xml"),
    [
        ("{id}.jpg", "{id}.xml"),  # labelImg
        ("{id}.JPG", "{id}.JPG.xml"),
        ("{id}.jpg", "renamed {id}.xml"),
        ("pics/{id}.jpg", "boxes/{id}.xml"),
        ("batch {id}/{id}.jpg", "batch {id}/{id}.xml"),
        ("images/{id}.jpg", "Annotations/{id}.xml"),  # Label Studio
        ("data/{id}.jpg", "labels/{id}.xml"),  # FiftyOne
        ("JPEGImages/day {id}/p.jpg", "Annotations/day {id}/p.xml"),  # CVAT
        ("{split}/{id}.jpg", "{split}/{id}.xml"),  # Roboflow
        ("export/{split}/p.jpg", "export/{split}/p.xml"),
        ("{split}/data/p.jpg", "{split}/labels/p.xml"),
        ("images/{split}/p.jpg", "annotations/{split}/p.xml"),
        ("{split}/JPEGImages/p.jpg", "{split}/Annotations/p.xml"),
    ],
)
def test_layouts_of_labelling_tools(photos, xml, write, read, tmp_path):
    expected = {}
    for image, split, label in (("a", "train", "x"), ("b", "validation", "y"), ("c", "test", "z")):
        path = write(photos.format(id=image, split=split), photo())
        write(xml.format(id=image, split=split), voc_xml(element(label), file_name=path.name))
        box = Box(label, (0, 0, 0.5, 0.25))
        expected[str(path)] = ((label,), (box,), split if "split" in photos else None)
    source = read(tmp_path)
    found = {b.photos[0].content: (labels(b), b.photos[0].boxes, b.split) for b in source.bags}
    assert (found, source.left_out, source.warnings) == (expected, (), ())
    assert len(splits(source)) == 3
    assert splits(read(tmp_path, schema=Schema())) == splits(source)


def test_photos_without_xml_beside_them(write, read, tmp_path):
    for name in ("train/a.jpg", "train/b.jpg", "test/c.jpg"):
        write(name)
    write("train/a.xml", voc_xml(element("x")))
    source = read(tmp_path)
    assert [(bag.id, labels(bag)) for bag in source.bags] == [("a.jpg", ("x",)), ("b.jpg", None)]
    assert left_out(source) == {("photo", "test/c.jpg", "no photo in its folder has an XML file")}
    assert "'b.jpg'" in source.warnings[0]


def test_class_folders_stay_classes_unless_the_flag_says_voc(write, read, tmp_path):
    for label in ("dent", "rust"):
        write(f"{label}/{label}.jpg")
        write(f"{label}/{label}.xml", voc_xml(element(label)))
    source = read(tmp_path)
    assert source.schema.method == "nested"
    assert "--folder_layout=voc" in source.warnings[0]
    assert all(bag.photos[0].boxes for bag in read(tmp_path, folder_layout="voc").bags)


@pytest.mark.parametrize(
    ("stated", "box", "orientation", "size", "warning"),
    [
        ((200, 100), (1, 1, 50, 50), None, (200, 100), None),
        ((200, 100), (1, 1, 50, 50), 6, (200, 100), None),
        ((100, 200), (1, 1, 50, 50), 6, (100, 200), None),
        ((100, 200), (1, 1, 50, 50), None, (200, 100), "wrong"),
        ((640, 60), (1, 1, 50, 50), None, (200, 100), "wrong"),
        ((0, 0), (1, 1, 50, 50), None, (200, 100), "wrong"),
        (("", ""), (1, 1, 50, 50), 6, (100, 200), "wrong"),
        ((0, 0), (1, 1, 150, 50), 6, (200, 100), "wrong"),
        ((401, 200), (1, 1, 50, 50), None, (401, 200), "resized"),
        ((900, 900), (1, 1, 800, 50), None, (900, 900), "resized"),
    ],
)
def test_a_stated_size_is_checked(stated, box, orientation, size, warning, write, read, tmp_path):
    write("a.jpg", photo(orientation))
    write("a.xml", voc_xml(element("x", box), stated))
    source = read(tmp_path)
    [found] = source.bags[0].photos
    assert found.boxes == (Box("x", (0, 0, box[3] / size[1], box[2] / size[0])),)
    assert found.annotated_size == size
    if warning is None:
        assert source.warnings == ()
    else:
        [text] = source.warnings
        assert warning in text and "a.xml" in text
