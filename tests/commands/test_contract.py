"""Every task, with every input and every method, from a source to the export's answers."""

import itertools
from functools import partial

import pandas as pd
import pytest

import nested_mil_tf as mil
from nested_mil_tf.encoders.inputs import INPUTS
from nested_mil_tf.inference.model_files import stored_configs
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
# None gives the default model. For photos that is a linear probe, and epochs train by steps.
EPOCHS = {"nested": None}
# Each task trains a nested head by steps on vectors, so one shows that photos can feed it too.
STEPS_ON_PHOTOS = ("one_label", "photos", "nested", 10)
ANSWERED_CASES = 18
EVERYDAY = {
    ("ordered", "vectors", "nested", None),
    ("amount", "photos", "nested", None),
    ("several_labels", "vectors", "miml", 10),
}


def as_photos(manifest):
    return manifest, samples.FROZEN


def as_vectors(manifest):
    """Returns a table of each photo's mean colour, and no flags."""
    rows = read_rows(manifest)
    for row in rows:
        pixels = samples.pixels(manifest.parent / row.pop("path"))
        row |= dict(zip(samples.COLOURS, pixels.mean(axis=(0, 1)), strict=True))
    return write_rows(manifest.with_name("features.csv"), rows), {}


SOURCES = {"photos": as_photos, "vectors": as_vectors}


def combinations():
    every = [
        (task, kind, method, EPOCHS.get(method, 10))
        for task, kind, method in itertools.product(TASKS, INPUTS, CONFIGS)
    ]
    for combination in (*every, STEPS_ON_PHOTOS):
        yield pytest.param(*combination, marks=() if combination in EVERYDAY else pytest.mark.slow)


def assert_same_table(found, expected):
    """Checks that texts and flags are equal, and numbers close. Ties may rank either way."""
    found, expected = (
        pd.read_csv(path).drop(columns=["review_rank", "picture"], errors="ignore")
        for path in (found, expected)
    )
    if "kind" in expected:  # An export holds no training case.
        expected = expected[expected["kind"] != "similar_case"].reset_index(drop=True)
    assert len(expected)
    pd.testing.assert_frame_equal(found, expected, atol=1e-3, rtol=1e-4, check_dtype=False)


@pytest.mark.parametrize(("task", "kind", "method", "epochs"), [*combinations()])
def test_it_learns_and_both_exports_give_the_runs_answers(
    tmp_path, monkeypatch, task, kind, method, epochs
):
    sample, reading_flags, figure = TARGETS[task]
    source, flags = SOURCES[kind](sample(tmp_path / "data"))
    records, run = tmp_path / "records", tmp_path / "run"
    reading = mil.SourceOptions(**reading_flags)
    mil.records(source, records, reading)
    schema = Records(str(records)).schema
    assert (schema.target.task, schema.input) == (task, kind)

    options = mil.TrainOptions(recipe="quick", model=method, epochs=epochs, **flags)
    if refusal := REFUSED.get((task, method)):
        with pytest.raises(InputError, match=refusal):
            mil.train(records, run, options)
        return
    mil.train(records, run, options)
    (config,) = stored_configs(samples.only_target(run))
    assert config.is_linear_probe == (kind == "photos" and epochs is None)
    assert mil.evaluate(run)[figure] > 0.85
    assert "How far to trust" in (run / "report.html").read_text(encoding="utf-8")

    first_rows = [row for row in read_rows(source) if int(row["bag_id"]) < ANSWERED_CASES]
    source = write_rows(source.with_name("first.csv"), first_rows)
    export = mil.export(run, tmp_path / "export")
    for name, model in {"run": {"run": run}, "export": {"saved_model": export}}.items():
        mil.predict(source, tmp_path / f"{name}.csv", reading, explain=True, **model)
    answers = pd.read_csv(tmp_path / "run.csv")
    assert set(answers["status"]) == {"ok"}
    assert answers["value" if task == "amount" else "label"].nunique() >= 3
    assert_same_table(tmp_path / "export.csv", tmp_path / "run.csv")
    assert_same_table(tmp_path / "export.evidence.csv", tmp_path / "run.evidence.csv")

    samples.assert_lite_agrees(run, source, tmp_path, reading, saved_model=export)

    # Every case a suspect, so that the task's own part of the page is drawn.
    monkeypatch.setattr("nested_mil_tf.reports.audit.command._SUSPECT_THRESHOLD", 0)
    monkeypatch.setattr(
        "nested_mil_tf.reports.audit.command.right_bags", lambda _, results: results.bags < 0
    )
    assert mil.audit(run)["suspect_label"] == 60
    assert (run / "audit.html").read_text().count("<dl>") == 40
