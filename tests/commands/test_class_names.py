"""From names and no labels to a promise. The test's backbone knows three colours by name."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nested_mil_tf as mil
from nested_mil_tf.backbones import catalogue
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.prediction.active_learning import choose_cases
from nested_mil_tf.train_loop.workspace import Workspace
from tests.commands import samples
from tests.commands.samples import read_rows
from tf_records.records import Records

COLOURS = ("red", "green", "blue")
OPTIONS = mil.TrainOptions(**samples.FROZEN)


def pixels(number, side=32):
    noise = np.random.default_rng(number).integers(0, 120, (side, side, 3))
    noise[..., number % 3] += 110
    return noise.astype(np.uint8)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Writes unlabelled photos and their records, and teaches the backbone the colours' names."""
    (folder := tmp_path / "photos").mkdir()
    for number in range(150):
        Image.fromarray(pixels(number)).save(folder / f"{number}.png")
    mil.records(folder, tmp_path / "records", mil.SourceOptions(class_names=COLOURS))
    workspace = Workspace(Records(str(tmp_path / "records")), np.arange(3))
    encoder = workspace.encoder(
        NestedConfig(slots=[1], epochs=1, seed=0, batch_size=1, learning_rate=1, **samples.FROZEN)
    )
    known = encoder(np.stack([pixels(n, 16) for n in range(3)]), {}).numpy()

    def embed(texts):
        found = [[name in text for name in COLOURS].index(True) for text in texts]
        return (known - known.mean(axis=0))[found]

    monkeypatch.setitem(vars(catalogue.spec_for("small_cnn")), "embed_texts", embed)
    return folder


def true_colour(bag_id):
    return COLOURS[int(re.match(r"\d+", bag_id)[0]) % 3]


def accuracy(answers):
    return np.mean([row["label"] == true_colour(row["bag_id"]) for row in answers])


def labelled(page):
    """Returns the table that a review page saves, once a person has decided each case."""
    review = json.loads(re.search(r'id="review">(.*?)</script>', page.read_text())[1])
    rows = [
        [*row, "answered", "", true_colour(row[0])]
        for case in review["cases"]
        for row in case["rows"]
    ]
    return pd.DataFrame(rows, columns=review["header"])


def test_rounds_lead_from_names_alone_to_a_promise(photos, tmp_path, caplog):
    records, out, page = tmp_path / "records", tmp_path / "out.csv", tmp_path / "page.html"
    mil.train(records, tmp_path / "0", OPTIONS)
    assert "The accuracy is not known yet" in caplog.text
    mil.predict(records, out, run=tmp_path / "0", page=page, label_next=10)
    rows = read_rows(out)
    assert accuracy(rows) > 0.8
    assert all(row["review"] == "true" for row in rows)
    assert sum(row["label_next"] == "true" for row in rows) == 10
    assert sum(row["spot_check"] == "true" for row in rows) == 1
    fresh = mil.load(tmp_path / "0").predict(photos).set_index("bag_id")["p_red"]
    assert np.allclose(
        [float(row["p_red"]) for row in rows], fresh[[row["bag_id"] for row in rows]], atol=1e-4
    )

    mil.records(labelled(page), records, append=True)
    assert sum(entry.was_picked for entry in Records(str(records)).entries) == 9
    mil.train(records, tmp_path / "1", OPTIONS)
    mil.predict(records, out, run=tmp_path / "1", page=page, label_next=130, spot_share=1)
    assert len(read_rows(out)) == 140
    assert accuracy(read_rows(out)) > 0.9

    mil.records(labelled(page), records, append=True)
    mil.train(records, tmp_path / "2", replace(OPTIONS, recipe="quick", target_accuracy=0.9))
    metrics = mil.evaluate(tmp_path / "2")
    assert metrics["unflagged_share"] > 0.5
    assert metrics["bags"] < 40
    assert "Whether to label more" in (tmp_path / "2" / "report.html").read_text()


def answers_after(labels, photos, tmp_path, **flags):
    """Trains on all the photos, with `labels` by photo number, and returns their answers."""
    frame = pd.DataFrame(
        {
            "bag_id": range(150),
            "path": [str(photos / f"{n}.png") for n in range(150)],
            "split": "train",
        }
    )
    frame["label"] = pd.Series(labels)
    return mil.fit(frame, tmp_path / "run", mil.SourceOptions(**flags), OPTIONS).predict(frame)


def test_a_class_without_an_example_is_still_answered(photos, tmp_path):
    labels = {n: COLOURS[n % 3].upper() for n in range(60) if n % 3 < 2}
    answers = answers_after(labels, photos, tmp_path, class_names=COLOURS)
    assert (answers["label"][2::3] == "blue").mean() > 0.5
    assert (answers["label"][60::3] == "red").mean() > 0.9


def test_misleading_names_do_no_harm(photos, tmp_path):
    names = pd.DataFrame({"class": COLOURS, "description": ["green one", "blue one", "red one"]})
    answers = answers_after(
        {n: COLOURS[n % 3] for n in range(21)}, photos, tmp_path, class_names=names
    )
    assert accuracy(answers.to_dict("records")) > 0.95


@pytest.mark.parametrize("flags", [{"several_labels": True}, {"class_order": COLOURS}])
def test_names_serve_every_kind_of_label(photos, tmp_path, flags):
    answers = answers_after({0: "red"}, photos, tmp_path, class_names=COLOURS, **flags)
    assert (
        answers[[f"p_{name}" for name in COLOURS]].to_numpy().argmax(axis=1) == np.arange(150) % 3
    ).mean() > 0.8


def test_mistakes_with_names_are_refused(photos, tmp_path):
    with pytest.raises(mil.InputError, match="'pink', which is not in --class_names"):
        answers_after({0: "pink"}, photos, tmp_path, class_names=COLOURS)
    with pytest.raises(mil.InputError, match="must know its --class_names"):
        mil.train(tmp_path / "records", tmp_path / "other", replace(OPTIONS, head_width=8))


def test_picks_are_unsure_unlike_each_other_and_no_copies():
    random = np.random.default_rng(0)
    kinds = np.arange(200) % 5
    looks = np.eye(16)[kinds] + 0.15 * random.normal(size=(200, 16))
    looks[100:] = looks[:100]
    doubts, lots = np.tile(random.random(100), 2), random.random(200)
    drawn, picked = choose_cases(lots, doubts, looks, np.arange(200), 10, 0.2)
    assert drawn == np.argsort(lots)[:2].tolist()
    assert doubts[picked[3:]].mean() > 0.75
    assert len(set(kinds[picked])) == 5
    assert len({case % 100 for case in (*drawn, *picked)}) == 10


@pytest.mark.parametrize("labelled", [0, 12])
def test_columns_learn_from_the_photos_of_unlabelled_cases(photos, tmp_path, labelled):
    numbers = np.arange(150)
    frame = pd.DataFrame({"bag_id": numbers, "path": [str(photos / f"{n}.png") for n in numbers]})
    frame["paint"] = np.array(["rust", "moss", "sky"])[numbers % 3]
    frame["label"] = pd.Series(np.array(COLOURS)[numbers[:labelled] % 3])
    flags = mil.SourceOptions(class_names=COLOURS, input_columns=["paint"])
    model = mil.fit(frame, tmp_path / "run", flags, replace(OPTIONS, keep_columns=["paint"]))
    without_photos = frame[["bag_id", "paint"]][:3].assign(path="")
    assert model.predict(without_photos)["label"].tolist() == list(COLOURS)
    mil.export(tmp_path / "run", tmp_path / "light", format="lite")
    assert mil.load(tmp_path / "light").predict(without_photos)["label"].tolist() == list(COLOURS)


def test_the_records_own_cases_are_answered_without_decoding_a_photo(photos, tmp_path, monkeypatch):
    mil.train(tmp_path / "records", tmp_path / "run", OPTIONS)
    monkeypatch.delattr("tf_records.photos.prepared_bags.prepare_photo")
    monkeypatch.delattr("nested_mil_tf.encoders.embedders.PhotoBatch.decoded")
    mil.predict(tmp_path / "records", tmp_path / "out.csv", run=tmp_path / "run")
    assert accuracy(read_rows(tmp_path / "out.csv")) > 0.8
