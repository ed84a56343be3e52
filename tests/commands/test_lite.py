"""The light export: the SavedModel's answers, without TensorFlow."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest

import nested_mil_tf as mil
from tests.commands import samples
from tests.commands.samples import ROOT, STORED

SOURCE = STORED / "v2" / "sources" / "photos_one_label"
FLAGS = [f"--source={SOURCE / 'cases.csv'}", f"--saved_model={STORED / 'v3' / 'lite'}", "--explain"]


def assert_gives_the_stored_answers(out):
    for suffix in (".csv", ".evidence.csv"):
        found = pd.read_csv(out.with_suffix(suffix))
        stored = pd.read_csv(STORED / "v3" / f"exported{suffix}")
        pd.testing.assert_frame_equal(found[stored.columns], stored, atol=1e-3)


def test_a_stored_light_export_answers_without_importing_tensorflow(tmp_path):
    script = (
        "import sys, launch.main as m; m.main(sys.argv[1:]); sys.exit('tensorflow' in sys.modules)"
    )
    out, page = f"--out={tmp_path / 'out.csv'}", f"--page={tmp_path / 'page.html'}"
    subprocess.check_call([sys.executable, "-c", script, "predict", *FLAGS, out, page], cwd=ROOT)
    assert_gives_the_stored_answers(tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("example", ["photos_amount", "photos_one_label", "small_marks"])
def test_columns_untagged_photos_and_small_marks_agree(example, tmp_path):
    source = STORED / "v2" / "sources" / example
    flags = samples.FROZEN | {"region_side": 96 if example == "small_marks" else 0}
    mil.train(source / "records", tmp_path / "run", mil.TrainOptions(recipe="quick", **flags))
    samples.assert_lite_agrees(tmp_path / "run", source / "cases.csv", tmp_path)


@pytest.mark.slow
def test_int8_is_refitted_or_refused(nested, tmp_path, caplog, monkeypatch):
    caplog.set_level("INFO", "nested_mil_tf")
    flags = {"format": "lite", "precision": "int8", "target_accuracy": 0.6}
    quantised = mil.export(nested.run, tmp_path / "int8", **flags)
    assert "change their answer" in caplog.text
    from_run = mil.load(nested.run).predict(nested.source)
    from_export = mil.load(quantised).predict(nested.source)
    assert (from_run["label"] == from_export["label"]).mean() > 0.9
    assert json.loads(Path(quantised, "nested_mil_lite.json").read_text())["precision"] == "int8"

    def ruined(graph, quantised, as_trained, records, bags):
        return [100 * np.random.default_rng(0).normal(size=(len(bags), 3)).astype(np.float32)]

    monkeypatch.setattr("nested_mil_tf.exports.int8_refit._score_moves", ruined)
    with pytest.raises(mil.InputError, match="the promise can't be kept"):
        mil.export(nested.run, tmp_path / "int8", **flags)
    assert os.listdir(tmp_path / "int8") == ["1"]


def test_what_a_format_cannot_do_is_refused(tmp_path):
    with pytest.raises(mil.InputError, match="can't take region proposals"):
        mil.export(STORED / "v1" / "proposals" / "run", tmp_path, format="lite")
    with pytest.raises(mil.InputError, match="int8 is not for --format=saved_model"):
        mil.export(STORED / "v1" / "vectors" / "run", tmp_path, precision="int8")
    with pytest.raises(mil.InputError, match="int8 is for a frozen backbone"):
        mil.export(STORED / "v1" / "vectors" / "run", tmp_path, format="lite", precision="int8")


@pytest.mark.slow
def test_a_light_install_predicts_and_serves(tmp_path):
    subprocess.check_call([sys.executable, "-m", "venv", tmp_path / "venv"])
    programs, copy = tmp_path / "venv" / "bin", tmp_path / "source"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "tests", "build", "*.egg-info"))
    install = [
        programs / "pip",
        "install",
        "--quiet",
        "--no-deps",
        ".",
        "-r",
        "requirements-lite.txt",
    ]
    subprocess.check_call(install, cwd=copy)
    subprocess.check_call(
        [programs / "nested-mil", "predict", *FLAGS, "--out=out.csv"], cwd=tmp_path
    )
    assert_gives_the_stored_answers(tmp_path / "out")
    train = [programs / "nested-mil", "train", f"--records={SOURCE / 'records'}", "--run=run"]
    assert (
        "needs TensorFlow"
        in subprocess.run(train, cwd=tmp_path, capture_output=True, text=True).stderr
    )

    serve = [programs / "nested-mil", "serve", FLAGS[1], "--port=0"]
    with subprocess.Popen(serve, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            printed = ""
            for line in server.stdout:
                printed += line
                if "Ready." in printed and "http://" in printed:
                    break
            address = re.search(r"http://[^;]+", printed)[0]
            photo = next(SOURCE.rglob("*.png")).read_bytes()
            files = {"untagged": ("photo.png", photo)}
            assert (
                httpx.post(f"{address}/predict", files=files, timeout=60).json()["status"] == "ok"
            )
        finally:
            server.terminate()
