"""`embed`, and the labelled cases that an explained case is most like."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nested_mil_tf as mil
from tests.commands import samples

COLOURS = ("red", "green", "blue")


def write_cases(folder, numbers):
    """Returns a manifest of cases with two noisy photos of their colour."""
    rows = []
    for number in numbers:
        for view in ("front", "back"):
            pixels = np.random.default_rng([number, len(view)]).integers(0, 90, (32, 32, 3))
            pixels[..., number % 3] += 150
            path = folder / f"{number}-{view}.png"
            Image.fromarray(pixels.astype(np.uint8)).save(path)
            label = COLOURS[number % 3]
            rows.append(
                {"bag_id": f"claim{number}x", "sub_bag": view, "path": str(path), "label": label}
            )
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("similar")
    mil.records(write_cases(folder, range(60)), folder / "records")
    options = mil.TrainOptions(recipe="quick", target_accuracy=0.999, **samples.FROZEN)
    mil.train(folder / "records", folder / "run", options)
    return folder


@pytest.fixture(scope="module")
def new(folder):
    return write_cases(folder, range(100, 106)).drop(columns="label")


def features_in(table):
    return table.filter(like="feature_").to_numpy()


def test_a_cases_features_are_the_mean_of_its_photos(folder, new, tmp_path):
    model = mil.load(folder / "run")
    by_photo = model.embed(new, by_photo=True)
    assert sorted(by_photo["instance"]) == sorted(new["path"])
    means = by_photo.filter(like="feature_").groupby(by_photo["bag_id"]).mean()
    by_case = model.embed(new)
    assert list(by_case.index) == [0, 2, 4, 6, 8, 10]
    assert np.allclose(features_in(by_case), means, atol=1e-6)
    assert features_in(by_case).std(axis=0).max() > 0

    for _ in range(2):  # It may write over its own file.
        mil.embed(new, tmp_path / "features.parquet", run=folder / "run")
    assert pd.read_parquet(tmp_path / "features.parquet").equals(by_case.reset_index(drop=True))


def test_records_give_the_features_of_their_source(folder, tmp_path):
    mil.embed(folder / "records", tmp_path / "all.parquet", run=folder / "run")
    stored = pd.read_parquet(tmp_path / "all.parquet").set_index("bag_id")
    fresh = mil.load(folder / "run").embed(write_cases(folder, range(3)))
    assert len(stored) == 60
    assert np.allclose(features_in(stored.loc[fresh["bag_id"]]), features_in(fresh), atol=1e-4)


def test_a_case_without_a_usable_photo_keeps_its_row(folder, new, tmp_path, caplog):
    (tmp_path / "broken.png").write_text("no photo")
    broken = new.assign(path=[str(tmp_path / "broken.png")] * 2 + list(new["path"][2:]))
    table = mil.load(folder / "run").embed(broken)
    assert list(table["photos_used"]) == [0, 2, 2, 2, 2, 2]
    assert np.isnan(features_in(table)[0]).all() and np.isfinite(features_in(table)[1:]).all()
    assert "can't be used" in caplog.text


def test_embed_leaves_a_users_file_alone(folder, new, tmp_path):
    new.to_parquet(tmp_path / "mine.parquet")
    with pytest.raises(mil.InputError, match="left alone"):
        mil.embed(new, tmp_path / "mine.parquet", run=folder / "run")
    with pytest.raises(mil.InputError, match=r"ends in \.parquet"):
        mil.embed(new, tmp_path / "features.csv", run=folder / "run")


def similar_rows(model, table):
    evidence = model.explain(table)
    return evidence[evidence["kind"] == "similar_case"]


def test_an_explained_case_names_training_cases_of_its_kind(folder, new):
    similar = similar_rows(mil.load(folder / "run"), new)
    for case, rows in similar.groupby("bag_id"):
        assert list(rows["sub_bag"]) == [COLOURS[int(case[5:-1]) % 3]] * 3
        assert rows["effect"].is_monotonic_decreasing
    assert len(similar) == 18


def test_cases_searched_together_get_what_each_gets_alone(folder, new, tmp_path, monkeypatch):
    model = mil.load(folder / "run")
    alone = pd.concat([similar_rows(model, rows) for _, rows in new[2:].groupby("bag_id")])
    monkeypatch.setattr("nested_mil_tf.review.similar_cases._CASES_A_BLOCK", 7)
    first_has_no_photo = new.assign(path=[str(tmp_path / "gone.png")] * 2 + list(new["path"][2:]))
    together = similar_rows(model, first_has_no_photo)
    assert list(together["label"]) == list(alone["label"])
    assert np.allclose(together["effect"], alone["effect"], atol=1e-3)


def test_no_case_is_similar_to_itself(folder):
    similar = similar_rows(mil.load(folder / "run"), write_cases(folder, range(9)))
    assert len(similar) == 27 and (similar["label"] != similar["bag_id"]).all()


@pytest.mark.slow
def test_an_export_holds_no_training_case_and_gives_no_features(folder, new, tmp_path):
    mil.export(folder / "run", tmp_path / "light", format="lite")
    export = mil.load(tmp_path / "light")
    assert similar_rows(export, new).empty
    assert not any(b"claim1x" in path.read_bytes() for path in tmp_path.rglob("*.*"))
    with pytest.raises(mil.InputError, match="Load its run"):
        export.embed(new)


def test_a_forgotten_case_leaves_the_run_and_the_cards_that_showed_it(folder, new, tmp_path):
    run, memory = shutil.copytree(folder / "run", tmp_path / "run"), tmp_path / "memory"
    shown = similar_rows(mil.load(run), new)["label"].iloc[0]
    mil.predict(new, tmp_path / "answers.csv", run=run, memory=memory, spot_share=0)

    def cards():
        with closing(sqlite3.connect(memory / "memory.sqlite")) as database:
            return " ".join(card for (card,) in database.execute("SELECT card FROM cards"))

    assert shown in cards()
    mil.forget(memory, [shown], run=run)
    assert shown not in cards() and "forgotten" not in cards()
    assert not any(
        shown.encode() in path.read_bytes() for path in run.rglob("*.*") if path.is_file()
    )
    assert len(similar_rows(mil.load(run), new)) == 18
