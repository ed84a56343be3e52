"""What `predict` writes, removes and refuses."""

import os
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import nested_mil_tf as mil
from nested_mil_tf.exports import saved_model as export
from nested_mil_tf.prediction.prediction_files import PredictionFiles
from tests.commands.samples import ROOT, probabilities, read_rows, write_rows

STORED = ROOT / "tests" / "stored" / "v1"
VECTORS, MARKS = (STORED / "sources" / name / "cases.csv" for name in ("vectors", "marks"))


@pytest.fixture(scope="module")
def loaded():
    return {
        name: export.LoadedSavedModel(str(STORED / name / "saved_model"))
        for name in ("vectors", "windows")
    }


@pytest.fixture
def predict(loaded, tmp_path, monkeypatch):
    """Gives a `predict` that works in an empty current folder, and loads each export once."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(export, "LoadedSavedModel", loaded.get)

    def call(out, source=VECTORS, model="vectors", explain=False, **options):
        mil.predict(source, out, mil.SourceOptions(**options), saved_model=model, explain=explain)

    return call


@pytest.fixture
def with_a_lost_photo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    first = read_rows(MARKS)[0]
    photos = [shutil.copy(MARKS.parent / first["path"], folder), "lost.png"]
    return write_rows(folder / "cases.csv", [{"bag_id": "007", "path": path} for path in photos])


@pytest.mark.parametrize(
    ("out", "mine"),
    [
        ("claims.csv", "claims.csv"),
        ("claims.csv", "claims.rejections.csv"),
        ("claims.csv", "claims.left_out.csv"),
        ("claims.csv", "claims.evidence.csv"),
        ("claims.csv", "claims.regions/holiday.jpg"),
        ("claims.xlsx", "claims.xlsx"),
        ("claims.xlsx", "claims.rejections.xlsx"),
    ],
)
def test_a_users_file_is_refused_before_the_model_or_source_is_read(tmp_path, out, mine):
    path = tmp_path / mine
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        book.active.append(["bag_id", "reason"])
        book.save(path)
    else:
        path.write_text("bag_id,reason\n007,fraud\n")
    content = path.read_bytes()
    with pytest.raises(mil.InputError, match=f"{Path(mine).parts[0]} exists and `predict` did not"):
        mil.predict("no source", tmp_path / out, run="no run", explain=True)
    assert path.read_bytes() == content
    assert len(os.listdir(tmp_path)) == 1


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("", "does not name a file"),
        ("new/", "such as new/predictions.csv"),
        (".", "does not name a file"),
        ("p.parquet", "a format that `predict` does not write"),
        ("notes.txt/p.csv", "notes.txt is not a folder"),
        ("nowhere://bucket/p.csv", "can't read or write"),
    ],
)
def test_an_impossible_destination_is_refused_first(tmp_path, monkeypatch, out, message):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("mine")
    with pytest.raises((mil.InputError, OSError), match=message):
        mil.predict("no source", out, run="no run")
    assert os.listdir() == ["notes.txt"]


def test_without_explain_a_users_evidence_stays(predict):
    mine = [Path("claims.evidence.csv"), Path("claims.regions/000001_007_0.jpg")]
    Path("claims.regions").mkdir()
    for path in mine:
        path.write_text("bag_id,witness\n")
    predict("claims.csv")
    assert {path.read_text() for path in mine} == {"bag_id,witness\n"}


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_earlier_evidence_goes(predict, with_a_lost_photo, suffix):
    predict(f"p.{suffix}", with_a_lost_photo, "windows", explain=True)
    assert os.listdir("p.regions") == ["000001_007_0.jpg"]
    assert Path(f"p.evidence.{suffix}").exists()
    Path("p.regions/.DS_Store").write_bytes(b"\0")
    predict(f"p.{suffix}")
    assert set(os.listdir()) == {f"p.{suffix}", f"p.rejections.{suffix}"}


def test_new_side_files_hold_nothing_of_the_earlier_ones(predict, with_a_lost_photo):
    predict("p.csv", with_a_lost_photo, "windows", explain=True)
    assert [row["path"] for row in read_rows("p.rejections.csv")] == ["lost.png"]
    predict("p.csv", explain=True)
    assert read_rows("p.rejections.csv") == []
    assert {row["kind"] for row in read_rows("p.evidence.csv")} == {"sub_bag", "vector"}
    assert not Path("p.regions").exists()


def test_what_the_source_left_out_is_listed_until_it_is_mended(predict, with_a_lost_photo):
    rows = read_rows(with_a_lost_photo)[:1]
    source = write_rows(with_a_lost_photo, [*rows, {"bag_id": "Total", "path": ""}])
    predict("p.csv", source, "windows")
    assert [row["name"] for row in read_rows("p.left_out.csv")] == ["Total"]
    predict("p.csv", write_rows(source, rows), "windows")
    assert os.listdir() == ["p.csv"]


def test_a_workbook_has_ids_as_text_and_probabilities_as_numbers(predict):
    rows = read_rows(VECTORS)
    renamed = [row | {"bag_id": row["bag_id"].replace("01", "=1+1")} for row in rows]
    predict("p.xlsx", write_rows("cases.csv", renamed))
    header, *cases = openpyxl.load_workbook("p.xlsx").active.rows
    assert [(row[0].value, row[0].data_type) for row in cases[:2]] == [("00", "s"), ("=1+1", "s")]
    columns = [index for index, cell in enumerate(header) if cell.value.startswith("p_")]
    assert {row[index].data_type for row in cases for index in columns} == {"n"}
    expected = probabilities(STORED / "vectors" / "predictions.csv")
    assert expected == pytest.approx(
        np.array([[row[index].value for index in columns] for row in cases]), abs=1e-5
    )


def test_labels_that_do_not_exist_are_refused(predict):
    with pytest.raises(mil.InputError, match=r"missing\.csv"):
        predict("p.csv", MARKS, "windows", cases="missing.csv")
    assert os.listdir() == []


@pytest.mark.parametrize("added", ["checked by", "", "value", "status"])
@pytest.mark.parametrize("name", ["out.csv", "out.evidence.csv"])
def test_a_table_to_which_a_user_added_a_column_is_left_alone(predict, name, added):
    predict("out.csv", explain=True)
    header, *lines = Path(name).read_text().splitlines()
    edited = "\n".join([f"{header},{added}", *(f"{line},mine" for line in lines)])
    Path(name).write_text(edited)
    with pytest.raises(mil.InputError, match=f"{name} .* left alone"):
        predict("out.csv", explain=True)
    assert Path(name).read_text() == edited


def test_the_answers_of_any_release_are_written_over(predict):
    for earlier in ("v1/resnet", "v2/photos_amount", "v3/two_targets"):
        shutil.copy(STORED.parent / earlier / "predictions.csv", "out.csv")
        predict("out.csv")
        assert len(read_rows("out.csv")) == 12


def test_every_stored_table_of_predictions_may_be_written_over_even_if_saved_again(tmp_path):
    stored = sorted(STORED.parent.glob("v*/*/predictions.csv"))
    assert len(stored) > 30
    for path in stored:
        table = pd.read_csv(path)  # This drops the last zeros, and may respell labels.
        table.to_csv(tmp_path / "p.csv", index=False)
        table.to_excel(tmp_path / "p.xlsx", index=False)
        for out in (shutil.copy(path, tmp_path), tmp_path / "p.csv", tmp_path / "p.xlsx"):
            PredictionFiles(str(out), explain=False).check()


def earlier_predictions():
    """Returns two answered cases, and one without an answer."""
    columns = ["bag_id", "label", "confidence", "review", "photos_rejected", "p_dent", "p_hail"]
    rows = [
        ["a", "dent", 0.7, "false", 0, 0.7, 0.3],
        ["b", "hail", 0.6, "true", 0, 0.4, 0.6],
        ["c", None, None, "true", 1, None, None],
    ]
    return pd.DataFrame(rows, columns=columns)


def save(table, path):
    if path.suffix == ".xlsx":
        table.to_excel(path, index=False)
    else:
        table.to_csv(path, index=False)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("position", "cells"),
    [
        pytest.param(7, ["Ann", None, None], id="text"),
        pytest.param(7, [0.1, 250, None], id="over 1"),
        pytest.param(7, [0.1, -0.1, None], id="negative"),
        pytest.param(7, [0.1, None, None], id="blank beside an answer"),
        pytest.param(7, [0.1, 0.1, 0.1], id="filled beside no answer"),
        pytest.param(7, [0.1, 1 / 7, None], id="not rounded"),
        pytest.param(7, [0, 1, None], id="more than the answer leaves"),
        pytest.param(6, [0.1, 0.5, None], id="likewise, between the classes"),
        pytest.param(3, [0.1, 0.1, None], id="apart from the classes"),
    ],
)
def test_a_users_column_that_is_named_as_a_probability_is_left_alone(
    tmp_path, suffix, position, cells
):
    out = tmp_path / f"out.{suffix}"
    table = earlier_predictions()
    save(table, out)
    PredictionFiles(str(out), explain=False).check()

    table.insert(position, "p_fraud", cells)
    save(table, out)
    content = out.read_bytes()
    with pytest.raises(mil.InputError, match=r"left alone: 'p_fraud'\. Move it"):
        mil.predict("no source", out, run="no run")
    assert out.read_bytes() == content


def test_a_users_probability_under_one_of_several_targets_is_left_alone(tmp_path):
    table = pd.read_csv(STORED.parent / "v3" / "two_targets" / "predictions.csv")
    prefix = next(name for name in table if name.endswith(".label")).removesuffix("label")
    table[f"{prefix}p_mine"] = 0.5
    save(table, tmp_path / "out.csv")
    with pytest.raises(mil.InputError, match=rf"left alone: '{prefix}p_mine'\. Move it"):
        mil.predict("no source", tmp_path / "out.csv", run="no run")


def test_a_table_too_long_to_read_whole_may_be_written_over(tmp_path):
    table = pd.concat([earlier_predictions()] * 200).assign(bag_id="x" * 5000)
    save(table, tmp_path / "out.csv")
    PredictionFiles(str(tmp_path / "out.csv"), explain=False).check()
