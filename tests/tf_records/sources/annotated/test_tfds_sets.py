"""Each set is prepared in a temporary TFDS_DATA_DIR, and read from those files alone."""

import io

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from tests.tf_records.sources.samples import labels, method_task_and_classes
from tf_records.bag import Box
from tf_records.schema import Schema


def png(shade):
    file = io.BytesIO()
    Image.new("RGB", (4, 4), (shade, 0, 0)).save(file, "PNG")
    return file.getvalue()


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))

    def prepare_set(name, features, splits):
        features = tfds.features.FeaturesDict(features)
        folder = tmp_path / name / "1.0.0"
        identity = tfds.core.DatasetIdentity(name, tfds.core.Version("1.0.0"), folder, "tests")
        info = tfds.core.DatasetInfo(builder=identity, features=features)
        folder.mkdir(parents=True)
        writer = tfds.core.SequentialWriter(info, max_examples_per_shard=10)
        writer.initialize_splits(list(splits))
        writer.add_examples(splits)
        writer.close_all()
        return f"tfds:{name}"

    return prepare_set


def test_classified_images_are_bags_of_one_photo(prepare, read):
    features = {"img": tfds.features.Image(), "kind": tfds.features.ClassLabel(names=["a", "b"])}
    class_numbers = {"train": [1, 0], "validation": [0], "test": [-1]}
    splits = {
        name: [{"img": io.BytesIO(png(label + 1)), "kind": label} for label in numbers]
        for name, numbers in class_numbers.items()
    }
    name = prepare("tiny_classes", features, splits)
    source = read(name)
    assert method_task_and_classes(source) == ("nested", "one_label", ("a", "b"))
    assert [(item.name, item.reason) for item in source.left_out] == [("test", "it has no labels")]
    for _ in range(2):
        assert [(b.id, labels(b), b.split, b.photos[0].content) for b in source.bags] == [
            ("train/0", ("b",), "train", png(2)),
            ("train/1", ("a",), "train", png(1)),
            ("validation/0", ("a",), "validation", png(1)),
        ]
    assert {bag.id: bag.targets for bag in read(name, schema=Schema()).bags}["test/0"] == ()


def test_boxes_difficult_objects_and_captions(prepare, read):
    objects = {
        "label": tfds.features.ClassLabel(names=["cat", "dog"]),
        "bbox": tfds.features.BBoxFeature(),
        "is_difficult": np.bool_,
    }
    features = {
        "image": tfds.features.Image(),
        "image/filename": tfds.features.Text(),
        "objects": tfds.features.Sequence(objects),
        "captions": tfds.features.Sequence({"text": np.str_}),
    }
    corners = (0.25, 0.0, 0.5, 1.0)

    def example(*class_numbers):
        box = tfds.features.BBox(*corners)
        return {
            "image": io.BytesIO(png(9)),
            "image/filename": "a.jpg",
            "objects": [{"label": n, "bbox": box, "is_difficult": n == 0} for n in class_numbers],
            "captions": [{"text": "A dog."}],
        }

    splits = {"train": [example(1, 0)], "validation": [example(1)], "test": [example()]}
    source = read(prepare("tiny_boxes", features, splits))
    train, validation = source.bags
    assert (source.schema.method, source.schema.target.task) == ("miml", "several_labels")
    assert (labels(train), train.unsure_labels, train.captions) == (
        ("dog",),
        ("cat",),
        ("A dog.",),
    )
    assert train.photos[0].boxes == (Box("dog", corners), Box("cat", corners))
    assert (train.photos[0].name, train.split, validation.split) == ("a.jpg", "train", "test")


def test_unsuitable_and_unknown_sets_are_explained(prepare, refusal):
    name = prepare("tiny_text", {"text": tfds.features.Text()}, {"train": [{"text": "hi"}]})
    assert "has the features 'text'" in refusal(name)
    assert "has no such set" in refusal("tfds:no_set_has_this_name")
