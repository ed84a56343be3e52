import csv
import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tf_records.rendering.demo_objects import write_demo_manifest
from tf_records.rendering.toy_houses import ENTRANCES, WINDOWS, toy_house
from tf_records.rendering.views import VIEWS, render_views

CUES = {"door": (215, 50, 45), "garage": (45, 100, 215)}
CUES |= {"porthole": (30, 165, 95), "window": (255, 205, 40)}


def cues_in(picture):
    """The pixels of each cue's colour, however it is lit."""
    pixels = np.asarray(picture, float).reshape(-1, 3)
    directions = pixels / np.linalg.norm(pixels, axis=1, keepdims=True)
    return +Counter(
        {cue: (directions @ rgb / np.linalg.norm(rgb) > 0.998).sum() for cue, rgb in CUES.items()}
    )


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return Path(write_demo_manifest(str(tmp_path_factory.mktemp("demo") / "new"), bags=24))


@pytest.fixture(scope="module")
def rows(manifest):
    return list(csv.DictReader(manifest.read_text().splitlines()))


def test_every_class_occurs_and_some_photos_and_views_are_missing(rows):
    assert list(rows[0]) == ["bag_id", "sub_bag", "path", "label"]
    labels = {row["bag_id"]: row["label"] for row in rows}
    assert len(set(labels.values())) == 5
    photos = Counter((row["bag_id"], row["sub_bag"]) for row in rows)
    assert {photos[bag, view.sub_bag] for bag in labels for view in VIEWS} == {0, 1, 2}
    assert sum(bool(photos[bag, "front"] and photos[bag, "back"]) for bag in labels) >= 18


def test_the_front_and_the_back_each_show_half_of_the_label_clearly(manifest, rows):
    for row in (row for row in rows if row["sub_bag"] != "top" and row["label"] != "heritage"):
        with Image.open(manifest.parent / row["path"]) as picture:
            assert picture.size == (64, 64)
            cues = cues_in(picture)
        shown = row["label"].split("_")[row["sub_bag"] == "back"]
        assert cues[shown] > 60
        assert cues.total() == cues[shown]


def test_the_year_tells_which_houses_are_heritage(manifest, rows):
    cases = csv.DictReader((manifest.parent / "cases.csv").read_text().splitlines())
    old = {case["bag_id"] for case in cases if int(case["built"]) < 1900}
    assert old == {row["bag_id"] for row in rows if row["label"] == "heritage"}


@pytest.mark.parametrize("seed", range(4))
def test_the_top_views_are_the_same_for_every_class(seed):
    first, *others = (
        render_views([toy_house(*kind, np.random.default_rng(seed))], 64, VIEWS[:2])
        for kind in itertools.product(ENTRANCES, WINDOWS)
    )
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_the_seed_decides_the_photos(tmp_path):
    def photos(name, seed):
        write_demo_manifest(str(tmp_path / name), bags=2, seed=seed)
        return {path.name: path.read_bytes() for path in (tmp_path / name).rglob("*.png")}

    assert photos("first", 1) == photos("again", 1) != photos("other", 2)
