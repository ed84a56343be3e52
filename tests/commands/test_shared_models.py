"""One loaded model in several threads and processes."""

import copy
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from ai_edge_litert.interpreter import Interpreter

import nested_mil_tf as mil
from nested_mil_tf.exports.lite_format import open_lite
from nested_mil_tf.litert import graph
from nested_mil_tf.prediction.answers import answers
from tests.commands.samples import ROOT, STORED, read_rows, write_rows
from tf_records.photos.prepared_bags import prepare_bags
from tf_records.sources import read_source

MODEL = STORED / "v3" / "two_targets"
SOURCE = STORED / "v3" / "sources" / "two_targets" / "cases.csv"
SLOW = pytest.mark.slow


def test_threads_that_share_a_light_model_get_their_own_answers():
    model = open_lite(str(MODEL / "lite"))
    source = read_source(str(SOURCE), schema=model.card)
    bags = [ready.bag for ready in prepare_bags(source.bags, model.card.stored_size)]

    def cost_of(bag):
        ((_, answer),) = answers(model, [bag])
        return answer["cost.value"]

    expected = list(map(cost_of, bags))
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(list(threads.map(cost_of, bags * 5)), expected * 5)


def test_a_light_export_writes_a_page_of_many_photos(tmp_path):
    rows = [
        row | {"bag_id": f"{row['bag_id']}-{repeat}", "path": SOURCE.parent / row["path"]}
        for repeat in range(3)
        for row in read_rows(SOURCE)
    ]
    source, page = write_rows(tmp_path / "many.csv", rows), tmp_path / "page.html"
    mil.predict(source, tmp_path / "out.csv", saved_model=MODEL / "lite", page=page, spot_share=1)
    assert len(rows) > 64
    assert all(row["bag_id"] in page.read_text() for row in rows)


def test_a_light_export_opens_at_any_path_and_leaves_stderr_alone(tmp_path, monkeypatch, capfd):
    class AsOnWindows(Interpreter):
        def __init__(self, model_path=None, **settings):
            assert model_path is None or model_path.isascii()
            os.write(2, b"opening\n")
            super().__init__(model_path, **settings)

        def allocate_tensors(self):
            os.write(2, b"allocating\n")
            super().allocate_tensors()

    monkeypatch.setattr(graph, "Interpreter", AsOnWindows)
    moved = shutil.copytree(MODEL / "lite", tmp_path / "Müller 模型")
    found = mil.load(moved).predict(SOURCE)
    assert {"opening", "allocating"} <= set(capfd.readouterr().err.split())
    pd.testing.assert_frame_equal(found, mil.load(MODEL / "lite").predict(SOURCE))


@pytest.mark.parametrize(
    "kind", ["lite", pytest.param("run", marks=SLOW), pytest.param("saved_model", marks=SLOW)]
)
def test_a_pickle_and_a_copy_answer_alike_from_any_folder(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(MODEL)
    model = mil.load(kind, spot_share=0.5)
    expected, pickled = model.predict(SOURCE), pickle.dumps(model)
    monkeypatch.chdir(tmp_path)
    for other in (model, pickle.loads(pickled), copy.deepcopy(model), copy.copy(model)):
        pd.testing.assert_frame_equal(other.predict(SOURCE), expected)
        assert repr(other) == repr(model)


def test_a_pickle_never_answers_with_another_model(tmp_path):
    folder = shutil.copytree(MODEL / "lite", tmp_path / "light")
    pickled = pickle.dumps(mil.load(folder))
    shutil.copytree(STORED / "v3" / "lite" / "1", folder / "2")
    shutil.move(folder / "1", tmp_path / "first")
    for _ in ("gone", "replaced"):
        with pytest.raises(mil.InputError, match="gone or have changed"):
            pickle.loads(pickled).predict(SOURCE)
        shutil.copytree(folder / "2", folder / "1", dirs_exist_ok=True)
    shutil.copytree(tmp_path / "first", folder / "1", dirs_exist_ok=True)
    assert "cost.value" in pickle.loads(pickled).predict(SOURCE)


IN_WORKERS = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
import joblib
import nested_mil_tf as mil
from nested_mil_tf.api import loaded
from tf_records.photos import prepared_bags

def inherited(source):
    return model.predict(source)

def loaded_anew(source):
    return mil.load(path).predict(source)

if __name__ == "__main__":
    path, source = sys.argv[1:]
    prepared_bags._WORTH_WORKERS = 1
    model = mil.load(path)
    expected = model.predict(source)
    fork = multiprocessing.get_context("fork")
    found = []
    # As if another thread were in the middle of a call.
    with next(iter(loaded._LOCKS.values())):
        with ProcessPoolExecutor(1, fork) as pool:
            found += pool.map(inherited, [source])
            found += pool.map(loaded_anew, [source])
    with fork.Pool(1) as pool:
        found += pool.map(model.predict, [source] * 2, chunksize=1)
    if "tensorflow" in sys.modules:
        with fork.Pool(1) as pool:
            pool.apply_async(mil.evaluate, [path], error_callback=print).wait()
        assert len(found) == 4
    else:
        # These workers start afresh from a pickle, which is the same for every kind of model.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            found += pool.map(model.predict, [source] * 2, chunksize=1)
        found += joblib.Parallel(2)([joblib.delayed(model.predict)(source)])
        assert len(found) == 7
    assert all(answers.equals(expected) for answers in found)
"""


@SLOW
@pytest.mark.parametrize("kind", ["lite", "run", "saved_model"])
def test_workers_of_every_kind_give_the_same_answers(kind, tmp_path):
    (tmp_path / "program.py").write_text(IN_WORKERS)
    done = subprocess.run(
        [sys.executable, tmp_path / "program.py", MODEL / kind, SOURCE],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert ('get_context("spawn")' in done.stdout) == (kind == "saved_model")
