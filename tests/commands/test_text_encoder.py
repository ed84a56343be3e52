"""Text read by a sentence encoder, and LightGBM's trees, from `train` to both exports."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

import nested_mil_tf as mil
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.search import auto
from nested_mil_tf.tabular.sentence_encoder import KNOWN_ENCODERS, SMALL_ENCODER, SentenceEncoder
from tests.tiny_sentence_encoder import write_checkpoint

COLUMNS = {"input_columns": ("note", "age", "floor"), "column_kinds": ("note:text",)}
TARGETS = mil.SourceOptions(label_column="kind", value_column="cost", **COLUMNS)
LINEAR = {"model": "nested", "head_width": 0}


@pytest.fixture(scope="module")
def encoder_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    write_checkpoint(folder)
    return str(folder)


def stand_in_for_the_small_encoder(patch, source):
    patch.setattr(auto, "SMALL_ENCODER", source)
    patch.setitem(KNOWN_ENCODERS, source, KNOWN_ENCODERS[SMALL_ENCODER])


def cases(encoder_folder, count, seed):
    """Returns cases whose kind only the encoder can tell, and whose cost has sharp steps."""
    random = np.random.default_rng(seed)
    notes = ["".join(random.choice(list("abcdefghiklmnopqrstuwxyz"), 9)) for _ in range(count)]
    vectors = SentenceEncoder.from_checkpoint(encoder_folder).embed(notes)
    age, floor = random.integers(100, size=(2, count))
    return pd.DataFrame(
        {
            "bag_id": [f"c{seed}-{number}" for number in range(count)],
            "note": notes,
            "age": age,
            "floor": floor,
            "kind": np.where(vectors[:, 0] > np.median(vectors[:, 0]), "leak", "fire"),
            "cost": 100 + 50 * (age // 10 % 2) + random.normal(size=count),
            "noise": random.normal(size=count),
        }
    )


@pytest.fixture(scope="module")
def folder(encoder_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    mil.records(cases(encoder_folder, 500, seed=0), folder / "records", TARGETS)
    with pytest.MonkeyPatch.context() as patch:
        stand_in_for_the_small_encoder(patch, encoder_folder)
        options = mil.TrainOptions(pooling="mean", **LINEAR)
        mil.train(folder / "records", folder / "run", options)
    return folder


@pytest.fixture(scope="module")
def new(encoder_folder):
    table = cases(encoder_folder, 100, seed=1)
    table.loc[:2, "note"] = [None, "DIE TÜR 😀", "long " * 500]
    return table


def test_auto_keeps_the_encoder_and_lightgbm_where_the_folds_reward_them(folder, new):
    kind, cost = (
        target.stack.experts for target in load_model(RunFolder(str(folder / "run"))).targets
    )
    assert kind.encoder.sentences and not cost.encoder.sentences
    assert cost.trees.features.shape[1] == 31
    answers = mil.load(folder / "run").predict(new)
    assert (answers["kind.label"] == new["kind"]).mean() > 0.85
    assert (answers["cost.value"] - new["cost"]).abs().median() < 8
    leaderboard = json.loads((folder / "run" / "training.json").read_text())["leaderboard"]
    assert "with a sentence encoder" in leaderboard[0]["candidate"]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["saved_model", "lite"])
def test_both_exports_answer_and_explain_as_the_run_does(folder, new, tmp_path, format):
    export = mil.load(mil.export(folder / "run", tmp_path / "export", format=format))
    run = mil.load(folder / "run")
    for name in ("kind.p_leak", "cost.value"):
        assert np.allclose(export.predict(new)[name], run.predict(new)[name], atol=2e-3)
    assert np.allclose(
        export.explain(new[:5])["effect"], run.explain(new[:5])["effect"], atol=2e-3, equal_nan=True
    )


def test_text_loses_weight_only_for_a_target_that_the_numbers_tell(encoder_folder, tmp_path):
    table = cases(encoder_folder, 200, seed=3)
    random = np.random.default_rng(0)
    notes = random.choice(table["note"][:40], size=(len(table), 6))
    table["note"] = [" ".join(words) for words in notes]
    table["kind"] = np.where(np.isin(notes, notes[0, :4]).any(axis=1), "leak", "fire")
    table["cost"] = 100 + table["age"] + random.normal(scale=20, size=len(table))
    mil.records(table, tmp_path / "records", TARGETS)
    options = mil.TrainOptions(text_encoder="none", pooling="mean", **LINEAR)
    mil.train(tmp_path / "records", tmp_path / "run", options)
    targets = load_model(RunFolder(str(tmp_path / "run"))).targets
    assert [target.stack.experts.encoder.text_gain for target in targets] == [1, 0.25]
    answers = mil.load(tmp_path / "run").predict(table)
    assert (answers["cost.value"] - 100 - table["age"]).abs().median() < 6


def test_an_encoder_that_is_named_is_used_by_every_target_and_stored_once(
    folder, encoder_folder, tmp_path
):
    options = mil.TrainOptions(recipe="quick", text_encoder=encoder_folder, **LINEAR)
    mil.train(folder / "records", tmp_path / "run", options)
    first, second = load_model(RunFolder(str(tmp_path / "run"))).cell_readers
    assert first.sentences and first.sentences is second.sentences
    assert len(list(tmp_path.rglob("sentences-*.safetensors"))) == 1


def test_a_text_is_read_once_for_all_commands_until_its_case_is_forgotten(
    encoder_folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path / "cache"))
    table = cases(encoder_folder, 60, seed=2).drop(columns="cost")
    reading = mil.SourceOptions(label_column="kind", **COLUMNS)
    read = []
    batches = SentenceEncoder._batches
    monkeypatch.setattr(
        SentenceEncoder, "_batches", lambda self, texts: read.extend(texts) or batches(self, texts)
    )
    options = mil.TrainOptions(recipe="quick", text_encoder=encoder_folder, **LINEAR)

    def train_and_evaluate(name):
        read.clear()
        mil.records(table, tmp_path / f"{name}-records", reading)
        mil.train(tmp_path / f"{name}-records", tmp_path / name, options)
        mil.evaluate(tmp_path / name)
        return mil.load(tmp_path / name)

    first = train_and_evaluate("first")
    assert sorted(read) == sorted(table["note"])
    second = train_and_evaluate("second")
    assert read == []
    assert np.allclose(first.predict(table)["p_leak"], second.predict(table)["p_leak"], atol=1e-5)
    mil.forget(bag_ids=[table["bag_id"][7]], records=tmp_path / "first-records")
    train_and_evaluate("third")
    assert read == [table["note"][7]]


@pytest.mark.parametrize("text_encoder", [None, "none"])
def test_without_the_default_encoder_the_words_do(
    folder, tmp_path, monkeypatch, caplog, text_encoder
):
    stand_in_for_the_small_encoder(monkeypatch, str(tmp_path / "nowhere"))
    options = mil.TrainOptions(text_encoder=text_encoder, pooling="mean", **LINEAR)
    with caplog.at_level(logging.WARNING):
        mil.train(folder / "records", tmp_path / "run", options)
    assert ("as words alone" in caplog.text) == (text_encoder is None)
    assert not list(tmp_path.rglob("sentences-*"))


def test_an_encoder_that_cannot_be_obeyed_is_refused(folder, encoder_folder, tmp_path):
    with pytest.raises(mil.InputError, match="could not be downloaded or read"):
        options = mil.TrainOptions(text_encoder=str(tmp_path), **LINEAR)
        mil.train(folder / "records", tmp_path / "run", options)
    with pytest.raises(mil.InputError, match="has none in use"):
        options = mil.TrainOptions(text_encoder=encoder_folder, ignore_columns=["note"])
        mil.train(folder / "records", tmp_path / "other", options)
