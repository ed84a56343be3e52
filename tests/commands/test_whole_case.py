"""Columns beside the photos. The photo shows the colour, and a column the size."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import nested_mil_tf as mil
from tests.commands import samples
from tests.commands.samples import probabilities, read_rows, write_rows

COLUMNS = ("weight", "shop", "sold", "note")
CASES, WITHOUT_PHOTO, WITHOUT_COLUMNS = 120, "007", "008"
FIRST_TEST_CASE = 96


def write_cases(folder, validation_count=0):
    """Writes photos and a table. Without a `validation_count`, `records` draws those cases."""
    random, rows = np.random.default_rng(0), []
    for number in range(CASES):
        name, colour, is_big = f"{number:03d}", ["red", "blue"][number % 2], number // 2 % 2
        weight = (1500 if is_big else 500) + random.uniform(-300, 300)
        cells = [f"£{weight:,.2f}", random.choice(["North", "south"]), "2024-05-01", "seen it"]
        cells = [""] * len(cells) if name == WITHOUT_COLUMNS else cells
        price = (10 + 20 * is_big + 40 * (colour == "red")) * random.uniform(0.95, 1.05)
        if number >= FIRST_TEST_CASE:
            split = "test"
        elif number >= FIRST_TEST_CASE - validation_count:
            split = "validation"
        else:
            split = "train"
        rows.append(
            {"bag_id": name, **dict(zip(COLUMNS, cells, strict=True))}
            | {"label": f"{['small', 'big'][is_big]}_{colour}", "price": round(price, 2)}
            | {"split": split}
        )
        if name != WITHOUT_PHOTO:
            (folder / "photos" / name).mkdir(parents=True)
            pixels = random.normal(samples.COLOURS[colour], 25, (20, 24, 3)).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / "photos" / name / "1.png")
    return write_rows(folder / "cases.csv", rows)


def trained(folder, reading=None, validation_count=0, **options):
    """Trains and predicts. Returns the paths, and the answers by case as `rows`."""
    cases = write_cases(folder, validation_count)
    made = SimpleNamespace(cases=cases, photos=folder / "photos", run=folder / "run")
    made.records, made.predictions = folder / "records", folder / "p.csv"
    made.reading = mil.SourceOptions(cases=str(made.cases))
    reading = mil.SourceOptions(cases=str(made.cases), input_columns=COLUMNS, **reading or {})
    mil.records(made.photos, made.records, reading)
    options = {"recipe": "quick", "epochs": 8, **samples.FROZEN, **options}
    mil.train(made.records, made.run, mil.TrainOptions(**options))
    mil.predict(made.photos, made.predictions, made.reading, run=made.run, explain=True)
    made.rows = {row["bag_id"]: row for row in read_rows(made.predictions)}
    return made


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("whole"))


@pytest.fixture(scope="module")
def export(whole):
    return mil.export(whole.run, whole.run.parent / "export")


def test_both_together_tell_what_neither_does_alone(whole):
    metrics = mil.evaluate(whole.run)
    inputs = metrics["inputs"]
    assert metrics["accuracy"] == 1
    assert max(inputs[part]["accuracy"] for part in ("photos_alone", "columns_alone")) < 0.75
    worth = {name: row["drop"] for name, row in inputs["hiding_each_column"].items()}
    assert worth["weight"] > 0.25
    assert max(worth[name] for name in ("note", "sold", "shop")) < 0.1


def test_a_case_is_answered_from_either_half_and_is_flagged(whole):
    no_photo, no_columns = whole.rows[WITHOUT_PHOTO], whole.rows[WITHOUT_COLUMNS]
    assert (no_photo["status"], no_photo["photos_used"]) == ("ok", "0")
    assert float(no_photo["p_big_red"]) + float(no_photo["p_big_blue"]) > 0.8
    assert float(no_columns["p_big_red"]) + float(no_columns["p_small_red"]) > 0.8
    assert max(float(row["confidence"]) for row in (no_photo, no_columns)) < 0.8
    assert no_photo["review"] == no_columns["review"] == "true"


def test_a_columns_effect_is_what_blanking_it_really_changes(whole, tmp_path):
    rows = [row | {"weight": ""} for row in read_rows(whole.cases)]
    reading = mil.SourceOptions(cases=str(write_rows(tmp_path / "blank.csv", rows)))
    mil.predict(whole.photos, tmp_path / "p.csv", reading, run=whole.run)
    before, after = whole.rows["000"], read_rows(tmp_path / "p.csv")[0]
    found = read_rows(whole.predictions.with_suffix(".evidence.csv"))
    (row,) = (
        r for r in found if (r["bag_id"], r["kind"], r["sub_bag"]) == ("000", "column", "weight")
    )
    change = float(before["p_small_red"]) - float(after["p_small_red"])
    assert float(row["effect"]) == pytest.approx(change, abs=1e-5)
    assert change > 0.2


def test_a_missing_column_is_refused_by_name(whole, tmp_path):
    rows = [{k: v for k, v in row.items() if k != "shop"} for row in read_rows(whole.cases)]
    reading = mil.SourceOptions(cases=str(write_rows(tmp_path / "less.csv", rows)))
    with pytest.raises(mil.InputError, match="'shop'"):
        mil.predict(whole.photos, tmp_path / "p.csv", reading, run=whole.run)


@pytest.mark.slow
def test_the_export_takes_cells_as_they_were_typed(whole, export):
    photo, typed = (whole.photos / "002" / "1.png").read_bytes(), read_rows(whole.cases)[2]
    cells = [typed[name] for name in COLUMNS]
    retyped = [cells[0][1:].replace(",", ""), f" {cells[1].upper()}", "1 May 2024", "Seen it"]
    strange = ["heavy", "Atlantis", "soon", b"\xff"]
    answers = tf.saved_model.load(export).signatures["serving_default"](
        photos=tf.constant([[photo]] * 3 + [[b""]] * 2),
        sub_bags=tf.constant([[""]] * 5),
        columns=tf.constant([cells, retyped, strange, cells, ["", " N/A", "-", "null"]]),
    )
    expected = probabilities(whole.predictions)[list(whole.rows).index("002")]
    np.testing.assert_allclose(answers["probabilities"][:2], [expected] * 2, atol=1e-4)
    assert answers["status"].numpy().tolist() == [b"ok"] * 4 + [b"no_photos"]
    assert answers["label"][2].numpy().endswith(b"red")


@pytest.mark.slow
@pytest.mark.parametrize("columns", [("shop",), ("note",), ("sold",)])
def test_columns_that_say_nothing_cost_nothing(tmp_path, columns):
    cases = write_cases(tmp_path)
    rows = [row | {"label": row["label"].partition("_")[2]} for row in read_rows(cases)]
    rows = [
        row | {"note": "seen it", "sold": "2024-05-01"}
        for row in rows
        if row["bag_id"] != WITHOUT_PHOTO
    ]
    reading = mil.SourceOptions(cases=str(write_rows(cases, rows)), input_columns=columns)
    mil.records(tmp_path / "photos", tmp_path / "records", reading)
    options = mil.TrainOptions(recipe="quick", epochs=8, **samples.FROZEN)
    mil.train(tmp_path / "records", tmp_path / "run", options)
    assert mil.evaluate(tmp_path / "run")["accuracy"] == 1


def test_the_papers_recipe_refuses_columns(whole, tmp_path):
    with pytest.raises(mil.InputError, match="has input columns"):
        mil.train(
            whole.records, tmp_path / "run", mil.TrainOptions(recipe="paper", **samples.FROZEN)
        )


@pytest.mark.slow
def test_the_export_needs_only_tensorflow(whole, export):
    script = """
import json, sys
sys.modules.update(dict.fromkeys(["nested_mil_tf", "tf_records", "keras_hub", "tensorflow_text"]))
import tensorflow as tf
none, cells = tf.constant([[b""]]), tf.constant([["£1,600.00", "", "", ""]])
model = tf.saved_model.load(sys.argv[1])
answer = model.signatures["serving_default"](photos=none, sub_bags=none, columns=cells)
print(json.dumps(answer["label"].numpy()[0].decode()))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", script, export]))[:3] == "big"


@pytest.mark.slow
def test_an_amounts_interval_is_wider_where_half_the_case_is_missing(tmp_path):
    made = trained(tmp_path, {"value_column": "price"}, epochs=30)
    assert mil.evaluate(made.run)["r2"] > 0.85
    widths = {
        name: (float(row["value_high"]) - float(row["value_low"])) / float(row["value"])
        for name, row in made.rows.items()
    }
    assert min(widths[WITHOUT_PHOTO], widths[WITHOUT_COLUMNS]) > 1.3 * np.median([*widths.values()])


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"model": "miml"},
        # A fine-tuned network scores only the validation cases, and the stack learns from those.
        {"fine_tune": True, "validation_count": 36},
        {"recipe": "auto", "time_budget": 1, "folds": 2},
    ],
    ids=["miml", "fine-tuned", "auto with folds"],
)
def test_columns_stack_with_any_model_of_the_photos(tmp_path, options):
    made = trained(tmp_path, **options)
    metrics = mil.evaluate(made.run)
    assert metrics["accuracy"] > 0.9
    assert metrics.get("cross_validation", metrics)["accuracy"] > 0.85
