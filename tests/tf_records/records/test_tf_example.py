from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tests.tf_records.builders import noise_photo, vector_bag
from tf_records.bag import Bag, Box
from tf_records.records import tf_example


def stored_and_read(bag):
    return tf_example.parse(tf_example.serialise(bag))


@pytest.mark.parametrize("labels", [None, (), ("dent", "Riß")])
def test_unknown_labels_differ_from_none(labels):
    bag = Bag("案件 7", (labels,), captions=("a dent", "é"))
    assert stored_and_read(bag) == bag


def test_each_photo_keeps_its_own_boxes():
    dent, crack = Box("dent", (0, 0.25, 0.5, 1)), Box("crack", (0.5, 0.5, 0.75, 0.625))
    boxes = [None, (dent, crack), (), None, (crack,)]
    photos = tuple(
        noise_photo(f"{index}.png", "side", boxes=marked) for index, marked in enumerate(boxes)
    )
    read = stored_and_read(Bag("x", (("dent",),), photos)).photos
    assert read == tuple(replace(photo, origin=photo.name) for photo in photos)


def test_each_photo_keeps_its_own_proposals():
    first, last = np.split(np.random.default_rng(0).random((5, 4), np.float32), [3])
    photos = tuple(noise_photo("p", proposals=regions) for regions in (first, None, last))
    read = stored_and_read(Bag("x", ((),), photos)).photos
    np.testing.assert_array_equal(read[0].proposals, first)
    assert read[1].proposals is None
    np.testing.assert_array_equal(read[2].proposals, last)


def test_vectors_are_exact():
    bag = vector_bag("x", {"front": 3, "side": 1})
    read = stored_and_read(bag)
    for given, found in zip(bag.vectors, read.vectors, strict=True):
        assert found.sub_bag == given.sub_bag
        np.testing.assert_array_equal(found.values, given.values)


def test_a_file_name_that_is_not_utf_8_survives():
    name = b"caf\xe9.jpg".decode(errors="surrogateescape")
    read = stored_and_read(Bag(name, ((),), (replace(noise_photo("p"), name=name),)))
    assert (read.id, read.photos[0].name) == (name, name)


def test_the_bytes_are_those_of_tensorflows_own_class(monkeypatch):
    marked = noise_photo("p", "side", boxes=(Box("dent", (0, 0.25, 0.5, 1)),))
    bags = [Bag("x", (("dent",),), (marked, noise_photo("q"))), vector_bag("y", {"front": 3})]
    ours = [tf_example.serialise(bag) for bag in bags]
    monkeypatch.setattr(tf_example, "Example", tf.train.Example)
    assert ours == [tf_example.serialise(bag) for bag in bags]
