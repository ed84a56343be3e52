"""Mixed targets through every command, and tables and photos that a program holds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nested_mil_tf as mil
from nested_mil_tf.inference.model_files import stored_configs
from nested_mil_tf.methods.nested.method import Nested
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands import samples
from tests.commands.samples import read_rows, serving
from tf_records.records import Records

QUICK = {"recipe": "quick", **samples.FROZEN}
MIXED = {
    "label_column": "colour,size,marks",
    "value_column": "price",
    "class_order": ("size:small", "medium", "large"),
    "input_columns": ("age",),
}
COUNT = 120


def photo(number):
    """Returns a photo whose colour, brightness and bar each give one target."""
    pixels = np.random.default_rng(number).integers(0, 20, (32, 32, 3))
    pixels[..., number % 2] += 60 + 70 * (number % 3)
    pixels[:12, :, 2] += 200 * (number % 5 < 2)
    return Image.fromarray(pixels.astype(np.uint8))


def cases(numbers=range(COUNT)):
    return pd.DataFrame(
        {
            "bag_id": f"c{n}",
            "colour": None if n % 11 == 0 else ("red", "green")[n % 2],
            "size": ("small", "medium", "large")[n % 3],
            "marks": "bar|stripe" if n % 5 < 2 else "(none)",
            "price": None if n % 7 == 0 else 100 * (1 + n % 3) + n % 4,
            "age": n % 13,
        }
        for n in numbers
    )


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    for number in range(COUNT):
        photo(number).save(folder / f"{number}.png")
    cases().assign(path=[f"{n}.png" for n in range(COUNT)]).to_csv(folder / "all.csv", index=False)
    mil.records(folder / "all.csv", folder / "records", mil.SourceOptions(**MIXED))
    policy = {"target_accuracy": "colour:0.6,size:0.5,marks:0.5", "tolerance": "price:90%"}
    mil.train(folder / "records", folder / "run", mil.TrainOptions(**QUICK, **policy))
    return folder


@pytest.fixture(scope="module")
def saved_model(mixed):
    return mil.export(mixed / "run", mixed / "export")


def test_each_target_has_its_task_and_cases(mixed):
    targets = Records(str(mixed / "records")).by_target
    assert [(view.schema.target.name, view.schema.target.task) for view in targets] == [
        ("colour", "one_label"),
        ("size", "ordered"),
        ("marks", "several_labels"),
        ("price", "amount"),
    ]
    known = [len(view.labelled("train", "validation", "test")) for view in targets]
    assert known == cases()[["colour", "size", "marks", "price"]].count().tolist()
    assert not any(entry.metadata for entry in targets[0].entries)
    assert "Amounts of 'price'" in mil.inspect(mixed / "records")
    assert len(list((mixed / "run").rglob("backbone-*.json"))) == 1


def test_one_report_has_every_target_and_the_whole_case(mixed):
    metrics = mil.evaluate(mixed / "run")
    by_target = metrics["targets"]
    assert [by_target[name]["target_accuracy"] for name in ("colour", "size")] == [0.6, 0.5]
    assert by_target["colour"]["accuracy"] > 0.9
    price = by_target["price"]
    assert price["mean_absolute_error"] < price["median_baseline"]["mean_absolute_error"]
    assert metrics["unflagged_share"] <= by_target["size"]["unflagged_share"]
    page = (mixed / "run" / "report.html").read_text()
    assert page.count('class="target"') == 4
    assert "were right in every answer" in page


def test_predictions_are_prefixed_and_the_export_agrees(mixed, saved_model, tmp_path):
    # These have every combination of colour, size and marks.
    source = mixed / "first.csv"
    pd.read_csv(mixed / "all.csv").head(30).to_csv(source, index=False)
    page, out = tmp_path / "review.html", tmp_path / "answers.csv"
    mil.predict(source, out, run=mixed / "run", explain=True, page=page, tolerance="1")
    rows = read_rows(out)
    assert {"colour.label", "size.p_large", "marks.p_bar", "price.value_mean"} <= rows[0].keys()
    assert all(row["review"] == "true" and "price" in row["review_targets"] for row in rows)
    assert any(row["review_targets"] == "price" for row in rows)
    # A case that is blank in the first target is searched for too.
    again = pd.DataFrame(
        {"bag_id": "new", "path": [photo(n) for n in range(0, COUNT, 11)], "age": 1}
    )
    model = mil.load(mixed / "run")
    splits = {entry.id: entry.split for entry in Records(str(mixed / "records")).entries}
    found = model.predict(again.assign(bag_id=range(len(again))))["reused_from"]
    blank_colours = {f"c{n}" for n in range(0, COUNT, 11)}
    assert {name for name in blank_colours if splits[name] != "test"} <= set(found)
    exported = mil.load(saved_model)
    from_export = exported.predict(source)
    from_run = model.predict(source)
    assert np.allclose(from_export["price.value"], from_run["price.value"], rtol=1e-4)
    assert from_export["marks.label"].tolist() == from_run["marks.label"].tolist()
    assert "price: an amount" in repr(exported)


@pytest.mark.slow
def test_a_light_export_answers_every_target(mixed, saved_model, tmp_path):
    new = cases(range(20)).assign(bag_id=range(20), path=[photo(n + 600) for n in range(20)])
    samples.assert_lite_agrees(mixed / "run", new, tmp_path, saved_model=saved_model)


@pytest.mark.slow
def test_the_server_answers_every_target(mixed):
    files = {"photo": ("1.png", (mixed / "1.png").read_bytes())}
    with serving(run=mixed / "run") as server:
        reply = server.client.post(
            "/predict", files=files, data={"bag_id": "c1", "age": "1"}
        ).json()
    assert (reply["colour.label"], reply["size.label"]) == ("green", "medium")
    assert reply["price.value_low"] < 201 < reply["price.value_high"]
    assert {"marks.label", "review_targets"} <= reply.keys()


def test_policy_flags_and_costs_go_to_their_targets(mixed, tmp_path):
    (costs := tmp_path / "costs.csv").write_text(
        "target,truth,answer,cost\ncolour,*,*,9\ncolour,*,review,1\n"
    )
    policy = {"costs": costs, "target_recall": ["large:0.5"], "interval_share": 0.7}
    by_target = mil.evaluate(mixed / "run", out=tmp_path, **policy)["targets"]
    assert [name for name in by_target if "cost_a_case" in by_target[name]] == ["colour"]
    assert by_target["price"]["interval_share"] == 0.7
    with pytest.raises(mil.InputError, match="names no target"):
        mil.evaluate(mixed / "run", tolerance="cost:5")
    with pytest.raises(mil.InputError, match="--tolerance does not apply"):
        mil.evaluate(mixed / "run", tolerance="size:5")


@pytest.mark.slow
def test_audit_and_compare_cover_each_target(mixed, tmp_path):
    records = shutil.copytree(mixed / "records", tmp_path / "records")
    wrong = pd.DataFrame({"bag_id": ["c1", "c2"], "price": [9000, None], "colour": [None, "GREEN"]})
    mil.records(wrong, records, append=True)
    mil.audit(mixed / "run", records=records)
    suspects = [
        row for row in read_rows(mixed / "run" / "audit.csv") if row["kind"] == "suspect_label"
    ]
    assert {("c1", "price"), ("c2", "colour")} <= {
        (row["bag_id"], row["target"]) for row in suspects
    }
    summary = mil.compare(mixed / "run", mixed / "run", out=tmp_path / "compared")
    assert {name: target["change"] for name, target in summary["targets"].items()} == dict.fromkeys(
        ["colour", "size", "marks", "price"], 0
    )


@pytest.mark.slow
def test_auto_starts_a_later_target_from_the_backbone_that_is_served(mixed, tmp_path, monkeypatch):
    sizes = [{"image_size": size} for size in (16, 24, 32)]
    monkeypatch.setattr(Nested, "encoder_changes_to_try", lambda *_: sizes)
    flags = samples.FROZEN | {"image_size": None, "time_budget": 10}
    mil.train(mixed / "records", tmp_path, mil.TrainOptions(**flags))
    first, second, *_ = RunFolder(str(tmp_path)).targets
    plan = json.loads(Path(second.file("plan.json")).read_text())
    served = {config.image_size for config in stored_configs(first)}

    def sizes_of(kind):
        return {step["changes"]["image_size"] for step in plan["steps"] if step["kind"] == kind}

    assert sizes_of("encoder") == served
    assert sizes_of("spare_encoder") == {16, 24, 32} - served


def test_a_target_joins_records_without_their_photos(tmp_path):
    frame = cases(range(30)).assign(path=[photo(n) for n in range(30)])
    mil.records(frame, tmp_path, mil.SourceOptions(label_column="colour"))
    mil.records(cases(range(30)), tmp_path, mil.SourceOptions(value_column="price"), append=True)
    colour, price = Records(str(tmp_path)).by_target
    assert colour.schema.target.name == "colour"
    assert [price.entries[price.positions[name]].target for name in ("c0", "c1")] == [None, 201]
    assert not list(tmp_path.glob("added-*.tfrecord"))
    mil.records(cases([31]).assign(path=[photo(31)]), tmp_path, append=True)
    grown = Records(str(tmp_path))
    entry = grown.entries[grown.positions["c31"]]
    assert entry.targets == (("green",), 203)


def test_a_column_may_have_a_comma_in_its_name(tmp_path):
    frame = (
        cases(range(9))
        .assign(path=[photo(n) for n in range(9)])
        .rename(columns={"size": "size, cm"})
    )
    mil.records(frame, tmp_path / "one", mil.SourceOptions(label_column="size, cm"))
    mil.records(frame, tmp_path / "two", mil.SourceOptions(label_column=["size, cm", "colour"]))
    names = [Records(str(tmp_path / n)).schema.target_names for n in ("one", "two")]
    assert names == [[""], ["size, cm", "colour"]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"label_column": "colour,shape"}, "no column 'shape'"),
        ({"label_column": "colour", "value_column": "colour"}, "Name each column once"),
        ({**MIXED, "input_columns": ("price",)}, "is the target"),
        ({**MIXED, "class_order": ("small", "large")}, "which target"),
    ],
)
def test_mistaken_targets_are_refused(mixed, tmp_path, flags, message):
    with pytest.raises(mil.InputError, match=message):
        mil.records(mixed / "all.csv", tmp_path, mil.SourceOptions(**flags))


def test_fit_takes_frames_and_answers_in_the_labels_types(tmp_path, capsys):
    numbers = range(40)
    photos = pd.DataFrame({"bag_id": numbers, "path": [[photo(n), photo(n + 60)] for n in numbers]})
    table = pd.DataFrame({"bag_id": numbers, "code": [7 + n % 2 for n in numbers]})
    table["is_barred"] = [n % 5 < 2 for n in numbers]
    options = mil.SourceOptions(cases=table, label_column=["code", "is_barred"])
    answers = mil.fit(photos, tmp_path / "run", options, mil.TrainOptions(**QUICK)).predict(photos)
    assert "Target 2 of 2: is_barred." in capsys.readouterr().out
    assert (answers["code.label"] == table["code"]).mean() > 0.9
    assert [str(answers[f"{name}.label"].dtype) for name in ("code", "is_barred")] == [
        "int64",
        "bool",
    ]
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["targets"].keys() == {
        "code",
        "is_barred",
    }
