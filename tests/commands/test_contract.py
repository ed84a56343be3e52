"""Every task, with every input and every method, from a source to the export's answers."""

import itertools
from functools import partial

import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf.encoders.inputs import INPUTS
from nested_mil_tf.methods import CONFIGS
from nested_mil_tf.tasks import TASKS
from tests.commands import samples
from tests.commands.samples import read_rows, write_rows
from tf_records.errors import InputError
from tf_records.records import Records

# A new task or input fails here until it has a sample.
TARGETS = {
    "one_label": (samples.claims, {}, "accuracy"),
    "several_labels": (partial(samples.claims, several_labels=True), {}, "mean_ap"),
    "ordered": (samples.claims, {"class_order": tuple(samples.COLOURS)}, "quadratic_kappa"),
    "amount": (samples.priced_claims, {"value_column": "price"}, "r2"),
}
REFUSED = {("amount", "miml"): "--model=miml .* can't give amounts. Use --model=nested"}
EVERYDAY = {
    ("ordered", "vectors", "nested"),
    ("amount", "vectors", "nested"),
    ("several_labels", "vectors", "miml"),
}


def as_photos(manifest):
    return manifest, samples.FROZEN


def as_vectors(manifest):
    """Each photo's mean colour."""
    rows = read_rows(manifest)
    for row in rows:
        pixels = samples.pixels(manifest.parent / row.pop("path"))
        row |= dict(zip(samples.COLOURS, pixels.mean(axis=(0, 1)), strict=True))
    return write_rows(manifest.with_name("features.csv"), rows), {}


SOURCES = {"photos": as_photos, "vectors": as_vectors}


def figures(path):
    columns = zip(*(row.values() for row in read_rows(path)), strict=True)
    return np.array([cells for cells in columns if "." in "".join(cells)], float).T


def combinations():
    for task, kind, method in itertools.product(TASKS, INPUTS, CONFIGS):
        is_slow = (task, kind, method) not in EVERYDAY
        yield pytest.param(task, kind, method, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(("task", "kind", "method"), [*combinations()])
def test_it_learns_and_the_export_gives_the_runs_answers(tmp_path, monkeypatch, task, kind, method):
    sample, reading, figure = TARGETS[task]
    source, flags = SOURCES[kind](sample(tmp_path / "data"))
    records, run, reading = tmp_path / "records", tmp_path / "run", mil.SourceOptions(**reading)
    mil.records(source, records, reading)
    data = Records(str(records)).description
    assert (data.task, data.input) == (task, kind)

    options = mil.TrainOptions(recipe="quick", model=method, epochs=10, **flags)
    if refusal := REFUSED.get((task, method)):
        with pytest.raises(InputError, match=refusal):
            mil.train(records, run, options)
        return
    mil.train(records, run, options)
    assert mil.evaluate(run)[figure] > 0.85
    assert "How far to trust" in (run / "report.html").read_text(encoding="utf-8")

    export = mil.export(run, tmp_path / "export")
    mil.predict(source, tmp_path / "run.csv", reading, run=run, explain=True)
    mil.predict(source, tmp_path / "export.csv", reading, saved_model=export, explain=True)
    assert {row["status"] for row in read_rows(tmp_path / "export.csv")} == {"ok"}
    assert figures(tmp_path / "run.csv").std(axis=0).max() > 0.1
    np.testing.assert_allclose(
        figures(tmp_path / "export.csv"), figures(tmp_path / "run.csv"), atol=1e-4, rtol=1e-4
    )
    from_run, from_export = (read_rows(tmp_path / f"{n}.evidence.csv") for n in ("run", "export"))
    assert [row["kind"] for row in from_run] == [row["kind"] for row in from_export] != []

    samples.assert_lite_agrees(run, source, tmp_path, reading)

    # Every case a suspect, so that the task's own part of the page is drawn.
    monkeypatch.setattr("nested_mil_tf.reports.audit._LEAST_SUSPICION", 0)
    monkeypatch.setattr(
        "nested_mil_tf.reports.audit.right_bags", lambda _, results: results.bags < 0
    )
    assert mil.audit(run)["suspect_label"] == 60
    assert (run / "audit.html").read_text().count("<dl>") == 40
