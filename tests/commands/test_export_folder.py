"""Where an export may be written, and that it loads from there."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
import tensorflow as tf

import nested_mil_tf as mil
from nested_mil_tf.exports import saved_model
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands.samples import STORED, probabilities
from tf_records import storage

VERSION_1 = STORED / "v1"
RUN, EXPORT = VERSION_1 / "vectors" / "run", VERSION_1 / "vectors" / "saved_model"


def assert_answers_as_stored(export, tmp_path):
    source = VERSION_1 / "sources" / "vectors" / "cases.csv"
    mil.predict(source, tmp_path / "p.csv", saved_model=export)
    expected = probabilities(VERSION_1 / "vectors" / "predictions.csv")
    assert probabilities(tmp_path / "p.csv") == pytest.approx(expected, abs=1e-5)


@pytest.fixture
def no_graph(monkeypatch):
    """Skips tracing and saving, which take seconds, in tests of the folder alone."""

    def save(module, folder, *_):
        Path(folder).mkdir()
        Path(folder, "saved_model.pb").write_text(folder)

    monkeypatch.setattr(saved_model, "trace_signatures", lambda graph: {})
    monkeypatch.setattr(tf.saved_model, "save", save)


def test_an_export_is_written_and_loaded_under_any_name(tmp_path):
    out = tmp_path / "model [v2]" / "100% {new}? *ß\\"
    assert mil.export(RUN, f"{out}/") == str(out / "1")
    for folder in (out, out / "1", out / "1" / "variables"):
        (folder / ".DS_Store").write_bytes(b"\0")
    assert_answers_as_stored(f"{out}/", tmp_path)


@pytest.mark.parametrize("name", ["model [v2]", "model\\"])
def test_a_stored_export_loads_where_tensorflow_alone_cannot(tmp_path, name):
    version = shutil.copytree(EXPORT, tmp_path / name) / "1"
    with pytest.raises(OSError, match="Failed to find any matching files"):
        tf.saved_model.load(str(version))
    assert_answers_as_stored(f"{version}/", tmp_path)


def test_tensorflow_alone_loads_through_a_plainly_named_link(tmp_path):
    (tmp_path / "a link").symlink_to(shutil.copytree(EXPORT, tmp_path / "model [v2]"))
    assert "serving_default" in tf.saved_model.load(str(tmp_path / "a link" / "1")).signatures


def test_the_newest_version_is_a_folder_whose_number_may_have_zeros(tmp_path):
    shutil.copytree(EXPORT / "1", tmp_path / "models" / "0010")
    (tmp_path / "models" / "9").mkdir()
    (tmp_path / "models" / "2024").write_text("mine")
    assert_answers_as_stored(tmp_path / "models", tmp_path)


def test_an_export_that_is_given_as_a_run_is_named_as_one(tmp_path):
    source = VERSION_1 / "sources" / "vectors" / "cases.csv"
    for export in (EXPORT, EXPORT / "1"):
        with pytest.raises(mil.InputError, match=r"is an export\. Give it as --saved_model"):
            mil.predict(source, tmp_path / "p.csv", run=export)


@pytest.mark.usefixtures("no_graph")
def test_export_warns_of_a_model_that_flags_every_case(nested, tmp_path, caplog):
    mil.export(nested.run, tmp_path / "model")
    assert "sends every case to a person" not in caplog.text
    mil.export(nested.run, tmp_path / "model", target_accuracy=0.999)
    assert "sends every case to a person" in caplog.text


@pytest.mark.usefixtures("no_graph")
def test_an_export_keeps_a_link_and_all_that_the_folder_holds(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    (real / "new").mkdir(parents=True)
    mine = [real / "1", real / "notes.txt", real / "new" / "notes.txt"]
    for path in mine:
        path.write_text("mine")
    link.symlink_to(real)
    assert mil.export(RUN, link) == str(link / "2")
    assert link.is_symlink()
    assert sorted(os.listdir(real)) == ["1", "2", "new", "notes.txt"]
    assert {path.read_text() for path in mine} == {"mine"}


@pytest.mark.usefixtures("no_graph")
def test_two_exports_that_choose_one_number_both_arrive(tmp_path, monkeypatch):
    move, both_chose = storage.move, Barrier(2, timeout=60)

    def move_together(source, target):
        if target == str(tmp_path / "1"):
            both_chose.wait()
        move(source, target)

    monkeypatch.setattr(storage, "move", move_together)
    model = load_model(RunFolder(str(RUN)))
    with ThreadPoolExecutor(2) as threads:
        written = list(
            threads.map(saved_model.export_saved_model, [model] * 2, [str(tmp_path)] * 2)
        )
    assert sorted(written) == [str(tmp_path / "1"), str(tmp_path / "2")]
    assert sorted(os.listdir(tmp_path)) == ["1", "2"]
    assert len({Path(path, "saved_model.pb").read_text() for path in written}) == 2


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("", "--out is empty"),
        ("notes.txt", "is a file, and a folder is needed"),
        ("notes.txt/model", "notes.txt is not a folder"),
        (EXPORT / "1", "is itself a SavedModel"),
        ("nowhere://bucket/model", "can't read or write"),
    ],
)
def test_the_destination_is_checked_before_the_graph_is_made(tmp_path, monkeypatch, out, message):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("mine")
    monkeypatch.setattr(
        saved_model, "ScoringGraph", lambda *_, **__: pytest.fail("The work began.")
    )
    with pytest.raises((mil.InputError, OSError), match=message):
        mil.export(RUN, out)
    assert os.listdir() == ["notes.txt"]
