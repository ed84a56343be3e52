import pytest

from tests.tf_records.sources.samples import labels, left_out
from tf_records.bag import SPLITS
from tf_records.schema import Schema


@pytest.fixture
def tree(write, tmp_path):
    def make(*names):
        for name in names:
            write(f"photos/{name}")
        return tmp_path / "photos"

    return make


def contents(source):
    """Returns each case's id, labels, split and views."""
    return [
        (b.id, labels(b) if b.targets else None, b.split, [p.sub_bag for p in b.photos])
        for b in source.bags
    ]


def test_label_bag_sub_bag_photo(tree, read):
    photos = ("dent/007/Front/a.jpg", "dent/007/b", "rust/7/top/c.HEIC")
    root = tree(*photos, "dent/.DS_Store", "rust/7/Thumbs.db", "notes.txt")
    (root / "rust" / "8").mkdir()
    source = read(root)
    assert contents(source) == [
        ("007", ("dent",), None, ["front", "untagged"]),
        ("7", ("rust",), None, ["top"]),
        ("8", ("rust",), None, []),
    ]
    assert source.bags[1].photos[0].content == str(root / "rust/7/top/c.HEIC")
    assert left_out(source) == {("file", "notes.txt", "not a photo (.txt)")}


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("x/p.jpg", {}, ("p.jpg", ("x",), None, ["all"])),
        ("x/y/p.jpg", {}, ("y", ("x",), None, ["all"])),
        ("val/x/p.jpg", {}, ("p.jpg", ("x",), "validation", ["all"])),
        ("test/x/y/z/p.jpg", {}, ("y", ("x",), "test", ["z"])),
        ("p.jpg", {"schema": Schema()}, ("p.jpg", None, None, ["all"])),
        ("x/p.jpg", {"schema": Schema()}, ("x", None, None, ["all"])),
        ("x/y/p.jpg", {"schema": Schema()}, ("x", None, None, ["y"])),
        ("x/y/z/p.jpg", {"schema": Schema()}, ("y", None, None, ["z"])),
        (
            "x/y/p.jpg",
            {"schema": Schema(), "folder_layout": "label/bag/photo"},
            ("y", None, None, ["all"]),
        ),
    ],
)
def test_the_depth_gives_the_layout(name, options, expected, tree, read):
    assert contents(read(tree(name), **options)) == [expected]


def test_folders_that_may_be_classes_are_pointed_out(tree, read):
    [warning] = read(tree("x/p.jpg"), schema=Schema()).warnings
    assert "--folder_layout=label/photo" in warning


def test_folders_that_a_table_names_are_surely_cases(tree, write, read):
    table = write("cases.csv", "bag_id,label\nx,dent\n")
    source = read(tree("x/p.jpg"), schema=Schema(), cases=str(table))
    assert not any("--folder_layout" in warning for warning in source.warnings)


def test_a_name_used_under_two_labels_is_two_bags(tree, read):
    assert [bag.id for bag in read(tree("a/1/p.jpg", "b/1/p.jpg")).bags] == ["a/1", "b/1"]


def test_labels_from_a_table(tree, write, read):
    table = str(write("labels.csv", "bag_id,label\n1,dent\n"))
    assert contents(read(tree("1/top/p.jpg"), cases=table)) == [("1", ("dent",), None, ["top"])]


def test_a_manifest_in_the_folder_is_read_instead(tree, write, read):
    write("photos/manifest.csv", "bag_id,path,label\nq,x/p.jpg,dent\n")
    assert contents(read(tree("x/p.jpg"))) == [("q", ("dent",), None, ["all"])]


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        (["a/1/p.jpg", "a/q.jpg"], {}, "'a/q.jpg' does not fit the layout label/bag/photo"),
        (["p.jpg"], {}, "gives no labels"),
        (["notes.txt"], {}, "holds no photos"),
        (["a/b/c/d/e/p.jpg"], {}, "lies deeper"),
        (["a/p.jpg", "a /q.jpg", "b c/r.jpg", "bc/s.jpg"], {}, "letter case or spaces"),
        (["a/p.jpg"], {"folder_layout": "bag/label/photo"}, "--folder_layout is"),
        (["a/b/p.jpg"], {"folder_layout": "split/label/photo"}, "'a' is not a split"),
        (["a/p.jpg"], {"folder_layout": "voc"}, "holds no VOC annotations"),
        (["train/a/1/p.jpg", "test/a/q.jpg"], {}, "'test/a/q.jpg' does not fit"),
        (["train/p.jpg", "dev/q.jpg", "test/r.jpg"], {}, "split/photo, which gives no labels"),
        (["a/p.jpg"], {"label_column": "x"}, "--label_column ('x') does not apply"),
    ],
)
def test_mistakes_are_explained(names, options, expected, tree, refusal):
    assert expected in refusal(tree(*names), **options)


@pytest.mark.parametrize("order", ["{split}/{label}", "{label}/{split}"])
@pytest.mark.parametrize("below", ["{id}.jpg", "{id}/p.jpg", "{id}/front/p.jpg"])
@pytest.mark.parametrize(
    "names",
    [
        ("train", "dev", "test"),
        ("Training", "Validation", "Testing"),
        ("TRAIN", "valid", "hold-out"),
        ("training_set", "val set", "TestData"),
        ("train2017", "val2017", "test2017"),
        ("seg_train", "seg_val", "seg_test"),
    ],
)
def test_splits_at_either_level(names, below, order, tree, read):
    expected = {
        (f"{label}{number}", (label,), split): f"{order}/{below}".format(
            split=name, label=label, id=f"{label}{number}"
        )
        for number, (name, split) in enumerate(zip(names, SPLITS, strict=True))
        for label in ("dent", "rust")
    }
    source = read(tree(*expected.values()))
    found = {(bag.id.removesuffix(".jpg"), labels(bag), bag.split) for bag in source.bags}
    assert (found, source.left_out, source.warnings) == (set(expected), (), ())


@pytest.mark.parametrize(
    "names",
    [
        ("train/a.jpg", "car/b.jpg"),
        ("valid/a.jpg", "invalid/b.jpg"),
        ("x/train_1/a.jpg", "x/test_1/a.jpg", "y/train_2/a.jpg"),
    ],
)
def test_classes_and_cases_may_be_named_like_splits(names, tree, read):
    bags = read(tree(*names)).bags
    assert sorted((labels(bag)[0], bag.split) for bag in bags) == sorted(
        (name.split("/")[0], None) for name in names
    )


def test_a_lone_split_name_among_few_classes_is_pointed_out(tree, read):
    [warning] = read(tree("train/x/a.jpg", "Pruefung/x/b.jpg")).warnings
    assert "'train' is taken as a class" in warning


@pytest.mark.parametrize(
    ("training", "unlabelled"),
    [
        ("train/{}/{}.jpg", "test/u.jpg"),
        ("train/{}/{}.jpg", "test/unknown/u.jpg"),
        ("train/{}/{}.jpg", "Test/test/u.jpg"),
        ("train/{}/{}/a.jpg", "holdout/u.jpg"),
        ("train/{}/{}/a.jpg", "test/7/u.jpg"),
    ],
)
def test_an_unlabelled_split_is_left_out_but_predicted(training, unlabelled, tree, read):
    root = tree(training.format("dent", 1), training.format("rust", 2), unlabelled)
    source = read(root)
    assert [labels(bag) for bag in source.bags] == [("dent",), ("rust",)]
    assert left_out(source) == {("photo", unlabelled, "its split has no class folders")}
    assert f"{unlabelled.split('/')[0]}/: left out" in source.notes[-1]
    photos = [photo.name for bag in read(root, schema=Schema()).bags for photo in bag.photos]
    assert len(photos) == 3
    assert unlabelled in photos


def test_a_test_split_may_have_classes_of_its_own(tree, read):
    source = read(tree("train/a/1.jpg", "train/b/2.jpg", "test/c/3.jpg"))
    assert contents(source)[0] == ("3.jpg", ("c",), "test", ["all"])


def test_photos_in_an_unlabeled_folder_have_no_label(tree, read):
    source = read(tree("_unlabeled/1.jpg", "a/2.jpg", "b/3.jpg"))
    assert [labels(bag) for bag in source.bags] == [None, ("a",), ("b",)]


def test_everything_is_in_a_bag_or_left_out(tree, read):
    sidecars = [f"train/a/{number}.xmp" for number in range(30)]
    others = ["LICENSE", "samples/x/y/4.jpg", "train/a/.5.jpg", "train/b/clip.MOV", *sidecars]
    litter = ["train/a/._1.jpg", "__MACOSX/a.jpg", "~$cases.xlsx", "test/.DS_Store"]
    root = tree("train/a/1.jpg", "train/b/2.jpg", "test/a/3.jpg", *others, *litter)
    (root / "train" / "c").mkdir()
    source = read(root)
    assert [bag.id for bag in source.bags] == ["3.jpg", "1.jpg", "2.jpg"]
    assert sorted(item.name for item in source.left_out) == sorted([*others, "train/c"])


def test_a_labelled_case_with_an_empty_folder_is_counted_once(tree, write, read):
    root = tree("1/p.jpg", "2/p.jpg", "3/.DS_Store")
    source = read(root, cases=str(write("cases.csv", "bag_id,label\n1,a\n2,b\n3,a\n")))
    assert contents(source)[2] == ("3", ("a",), None, [])  # which the writer counts
    assert source.left_out == ()


def test_a_link_back_to_the_top_is_refused(tree, refusal):
    root = tree("a/p.jpg")
    (root / "a" / "again").symlink_to(root)
    assert "is a link to a folder that holds it" in refusal(root)


@pytest.mark.parametrize("ending", ["/", "\\", "//", '"'])
def test_the_end_of_a_folders_path_changes_nothing(ending, tree, read):
    root = tree("a/p.jpg", "b/q.jpg")
    assert read(f"{root}{ending}") == read(root)
