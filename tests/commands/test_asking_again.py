"""Who is accused of reusing whose photo, however often and in whatever order cases are asked."""

import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from PIL import ImageOps

import nested_mil_tf as mil
from benchmarks.faults.indexes import write_index
from nested_mil_tf.exports.lite_format import open_lite
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos, descriptors_in
from nested_mil_tf.review.reuse.fingerprints import colour_fingerprint
from nested_mil_tf.review.reuse.memory import Memory
from nested_mil_tf.review.reuse.sought import SoughtCase
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.serving.app import make_app
from nested_mil_tf.serving.batcher import Batcher
from nested_mil_tf.serving.options import ServerOptions
from tests.commands.samples import ROOT
from tests.nested_mil_tf.review.photos import jpeg, scene
from tf_records.bag import Bag, Photo

STORED = ROOT / "tests" / "stored" / "v3"
LIGHT_EXPORT = STORED / "two_targets" / "lite"
COLUMNS = {"km": "7.1", "make": "Fiat", "day": "2025-08-05", "notes": "hail"}
COPY_THRESHOLD = 0.45


def drawn(number):
    random = np.random.default_rng(number)
    return scene(random, random.uniform(0.6, 1.4, 3))


PHOTOS = [jpeg(drawn(number)) for number in range(8)]


def mirrored(number):
    return jpeg(ImageOps.mirror(drawn(number)))


def accused(model, **photos_by_case):
    """Returns, for each case that is flagged for reuse, the case that it copied from."""
    rows = [
        {"bag_id": case, "sub_bag": "front", "path": photo, **COLUMNS}
        for case, photos in photos_by_case.items()
        for photo in photos
    ]
    answers = model.predict(pd.DataFrame(rows))
    assert answers["review"][answers["reused_from"] != ""].all()
    pairs = zip(answers["bag_id"], answers["reused_from"], strict=True)
    return {case: origin for case, origin in pairs if origin}


@pytest.mark.parametrize("copy", [PHOTOS[1], mirrored(1)], ids=["same bytes", "mirrored"])
def test_a_case_that_comes_back_with_anothers_photo_stays_flagged(copy, tmp_path):
    model = mil.load(LIGHT_EXPORT, memory=tmp_path)
    a, b = [PHOTOS[0], copy], [PHOTOS[1]]
    assert accused(model, A=a[:1], B=b) == {}
    for _ in range(2):
        assert accused(model, A=a) == accused(model, A=a[1:]) == {"A": "B"}
        assert accused(model, B=b) == accused(model, A=a[:1]) == {}
        assert accused(model, A=a, B=b) == accused(model, B=b, A=a) == {"A": "B"}


@contextmanager
def serving(memory):
    model = open_lite(str(LIGHT_EXPORT))
    with EarlierPhotos(None, model.card.copy_threshold, str(memory)) as earlier:
        batcher = Batcher(model, earlier, spot_share=0.5)
        batcher.start(on_failed_warm_up=lambda: None)
        assert batcher.is_ready.wait(60)
        app = make_app(model.card, batcher, ServerOptions())

        def ask(*photos, name="a.jpg", **fields):
            files = [("front", (name, photo)) for photo in photos]
            return client.post("/predict", files=files, data=COLUMNS | fields).json()

        with TestClient(app, base_url="http://localhost") as client:
            yield ask


def test_a_clients_retry_gets_the_same_reply_with_or_without_an_id(tmp_path):
    with serving(tmp_path) as ask:
        ask(PHOTOS[0], bag_id="A")
        holder = ask(PHOTOS[1], bag_id="B")
        copier = ask(PHOTOS[0], PHOTOS[1], bag_id="A")
        nameless = ask(PHOTOS[2], PHOTOS[3])
    assert [reply["reused_from"] for reply in (holder, copier, nameless)] == ["", "B", ""]
    with serving(tmp_path) as ask:
        assert ask(PHOTOS[0], PHOTOS[1], bag_id="A") == copier
        assert ask(PHOTOS[1], bag_id="B") == holder
        assert ask(PHOTOS[2], PHOTOS[3]) == nameless
        reordered = ask(PHOTOS[3], PHOTOS[2], name="b.jpg")
        assert (reordered["bag_id"], reordered["reused_from"]) == (nameless["bag_id"], "")
        for _ in range(2):
            assert ask(PHOTOS[2], PHOTOS[3], km="9")["reused_from"] == nameless["bag_id"]
            assert ask(PHOTOS[2], PHOTOS[4])["reused_from"] == nameless["bag_id"]


def bag_of(case, *photos):
    return Bag(case, photos=tuple(Photo("all", photo, "photo.jpg", "") for photo in photos))


def answer_for(bag):
    """Colours stand in for a model's fingerprints."""
    fingerprints = np.array([colour_fingerprint(photo.content) for photo in bag.photos])
    return {"photo_prints": fingerprints, "photo_oddness": np.zeros(len(fingerprints))}


def run_with(folder, *bags):
    run = RunFolder(str(folder / "run"))
    cases = (SoughtCase.of(bag, descriptors_in(answer_for(bag))) for bag in bags)
    write_index(Path(run.photo_index), cases)
    return run


def one_call(run, memory, *bags):
    """Returns each case's origins."""
    index_folder = run.photo_index if run else None
    with EarlierPhotos(index_folder, COPY_THRESHOLD, str(memory) if memory else None) as earlier:
        found = earlier.with_reuses((bag, answer_for(bag)) for bag in bags)
        return [{reuse.position: reuse.case for reuse in reuses} for _, reuses in found]


@pytest.mark.parametrize("seed", range(3))
def test_whoever_brought_a_photo_first_is_its_origin_in_every_later_call(seed, tmp_path):
    random = np.random.default_rng(seed)
    run, first_holder = run_with(tmp_path, bag_of("A", PHOTOS[0])), {0: "A"}
    for _ in range(8):
        bags, expected = [], []
        for case in random.permutation(list("ABCD"))[:2].tolist():
            numbers = random.permutation(len(PHOTOS))[:2].tolist()
            holders = [first_holder.setdefault(number, case) for number in numbers]
            bags.append(bag_of(case, *(PHOTOS[number] for number in numbers)))
            expected.append(
                {place: holder for place, holder in enumerate(holders) if holder != case}
            )
        assert one_call(run, tmp_path / "memory", *bags) == expected


@pytest.mark.parametrize("has_memory", [False, True])
def test_a_training_case_is_not_accused_by_its_copy(has_memory, tmp_path):
    trained, copy = bag_of("trained", PHOTOS[0]), bag_of("copy", mirrored(0))
    run, memory = run_with(tmp_path, trained), tmp_path / "memory" if has_memory else None
    for _ in range(2):
        assert one_call(run, memory, copy, trained) == [{0: "trained"}, {}]


def test_the_memory_tells_which_of_two_training_cases_was_first(tmp_path):
    first, second = bag_of("first", PHOTOS[0]), bag_of("second", PHOTOS[0])
    assert one_call(None, tmp_path / "memory", first, second) == [{}, {0: "first"}]
    retrained = run_with(tmp_path, second, first)
    assert one_call(retrained, tmp_path / "memory", second, first) == [{0: "first"}, {}]
    for memory in (None, tmp_path / "new memory"):
        assert one_call(retrained, memory, first, second) == [{0: "second"}, {0: "first"}]


def test_forgetting_an_original_leaves_nothing_of_it_with_its_copy(tmp_path):
    run, copy = run_with(tmp_path, bag_of("private", PHOTOS[0])), bag_of("copy", PHOTOS[0])
    one_call(run, tmp_path / "memory", copy)
    assert one_call(None, tmp_path / "memory", copy) == [{0: "private"}]
    mil.forget(tmp_path / "memory", ["private"])
    assert b"private" not in (tmp_path / "memory" / "memory.sqlite").read_bytes()
    assert one_call(None, tmp_path / "memory", copy) == [{}]


def test_a_version_1_memory_keeps_its_photos_and_who_was_first(tmp_path):
    def stored_photos():
        with closing(sqlite3.connect(tmp_path / "memory.sqlite")) as file:
            return file.execute("SELECT * FROM photos").fetchall()

    shutil.copy(STORED / "memory" / "memory.sqlite", tmp_path)
    as_released = stored_photos()
    a, b = bag_of("A", PHOTOS[0], PHOTOS[1]), bag_of("B", PHOTOS[1])
    one_call(None, tmp_path, bag_of("A", PHOTOS[0]), b, a)
    with closing(sqlite3.connect(tmp_path / "memory.sqlite")) as file:
        file.executescript("DROP TABLE originals; PRAGMA user_version = 1")
    with Memory(str(tmp_path)) as memory:
        found = memory.check_and_add([SoughtCase.of(b), SoughtCase.of(a)], COPY_THRESHOLD)
    assert [[reuse.case for reuse in reuses] for reuses in found] == [[], ["B"]]
    assert stored_photos()[:-3] == as_released
