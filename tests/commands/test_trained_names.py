"""A model holds its callers to the views and features that it was trained on."""

import unicodedata

import numpy as np
import pytest
import tensorflow as tf

import nested_mil_tf as mil
from tests.commands.samples import read_rows, write_rows

SPELLINGS = {
    "Außen": ["außen", "AUSSEN", "AUẞEN", " Außen\N{NO-BREAK SPACE}"],
    "Tür": ["TÜR", unicodedata.normalize("NFD", "Tür"), unicodedata.normalize("NFD", "TÜR")],
    "Τροχός": ["ΤΡΟΧΌΣ", "τροχόσ", unicodedata.normalize("NFD", "τροχός")],
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("names"), np.random.default_rng(0)
    rows = [
        {"bag_id": bag, "sub_bag": view, "label": "ab"[bag % 2]}
        | {"width": random.normal(bag % 2), "height": random.normal()}
        for bag in range(20)
        for view in SPELLINGS
    ]
    mil.records(write_rows(folder / "cases.csv", rows), folder / "records")
    options = mil.TrainOptions(recipe="quick", model="nested")
    mil.train(folder / "records", folder / "run", options)
    mil.export(folder / "run", folder / "model")
    return folder


def test_the_saved_model_takes_every_spelling_of_a_view(trained):
    model = tf.saved_model.load(str(trained / "model" / "1"))

    def ask(names):
        return model.signatures["serving_default"](
            features=tf.ones([len(names), 1, 2]),
            mask=tf.ones([len(names), 1], tf.bool),
            sub_bags=tf.constant(names)[:, None],
        )

    as_trained = ask(list(SPELLINGS))["probabilities"].numpy()
    assert len(np.unique(as_trained.round(4), axis=0)) == len(SPELLINGS)
    for expected, spellings in zip(as_trained, SPELLINGS.values(), strict=True):
        answer = ask(spellings)
        assert set(answer["status"].numpy()) == {b"ok"}
        np.testing.assert_allclose(answer["probabilities"], [expected] * len(spellings), atol=1e-6)
    assert set(ask(["Tur", "Ausen"])["status"].numpy()) == {b"unknown_sub_bag"}


def test_predict_takes_every_spelling_of_a_view(trained, tmp_path):
    names = [name for spellings in SPELLINGS.values() for name in spellings]
    rows = [
        {"bag_id": case, "sub_bag": view, "Width": 1, "HEIGHT": 2}
        for case, view in enumerate(names)
    ]
    mil.predict(write_rows(tmp_path / "new.csv", rows), tmp_path / "p.csv", run=trained / "run")
    assert [row["status"] for row in read_rows(tmp_path / "p.csv")] == ["ok"] * len(names)


@pytest.mark.parametrize(("flag", "folder"), [("run", "run"), ("saved_model", "model")])
def test_renamed_features_are_refused(trained, tmp_path, flag, folder):
    row = {"bag_id": "007", "sub_bag": "Tür", "breadth": 1.5, "height": 2.5}
    source = write_rows(tmp_path / "new.csv", [row])
    with pytest.raises(mil.InputError, match=r"lacks '?width'?, and adds '?breadth"):
        mil.predict(source, tmp_path / "p.csv", **{flag: trained / folder})
    assert not (tmp_path / "p.csv").exists()
