"""Amounts through the commands."""

import numpy as np
import pytest

import nested_mil_tf as mil
from tests.commands.samples import feature_bags, read_rows, write_rows
from tf_records.errors import InputError

READING = mil.SourceOptions(value_column="cost")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A cost is 1,000 times the front's size, give or take 50, but for one slip in typing."""
    folder, random, rows = tmp_path_factory.mktemp("amounts"), np.random.default_rng(0), []
    for bag in range(150):
        size = random.uniform(-1, 3)
        cost = 1e12 if bag == 1 else round(1000 * size + random.normal(0, 50), 2)
        shared = {"bag_id": f"{bag:03d}", "cost": cost, "split": "train" if bag % 5 else "test"}
        for view, feature in (("front", size), ("side", random.normal())):
            rows.append({**shared, "sub_bag": view, "size": round(feature, 4)})
    mil.records(write_rows(folder / "costs.csv", rows), folder / "records", READING)
    mil.records(feature_bags(folder / "labels.csv"), folder / "labelled")
    return folder


@pytest.mark.slow
def test_cross_validation_explaining_and_the_tolerance(folder):
    flags = {"model": "nested", "folds": 2, "tolerance": "25%"}
    mil.train(folder / "records", folder / "run", mil.TrainOptions(recipe="quick", **flags))
    found = mil.evaluate(folder / "run")
    assert found["r2"] > 0.9 and found["r2_log"] is None and found["coverage"] > 0.7
    worth = found["hiding_each_sub_bag"]
    assert worth["front"]["drop"] > 500 > worth["side"]["drop"]
    assert mil.evaluate(folder / "run", split="folds")["median_absolute_error"] < 200

    mil.predict(folder / "costs.csv", folder / "p.csv", READING, run=folder / "run", explain=True)
    rows = read_rows(folder / "p.csv")
    assert list(rows[0])[:5] == ["bag_id", "value", "value_low", "value_high", "review"]
    value, low, high = (np.array([float(row[n]) for row in rows]) for n in list(rows[0])[1:4])
    unsure = np.array(["low_confidence" in row["review_reason"] for row in rows])
    assert (unsure == (high - low > np.abs(value) / 4)).all() and 0 < unsure.mean() < 1
    assert max(float(row["effect"] or 0) for row in read_rows(folder / "p.evidence.csv")) > 1000

    with pytest.raises(InputError, match="cases without an amount"):
        mil.evaluate(folder / "run", records=folder / "labelled")


@pytest.mark.parametrize(
    ("records", "flags", "message"),
    [
        ("records", {"target_accuracy": 0.8}, "--target_accuracy is for labels, .* --tolerance"),
        ("records", {"tolerance": "wide"}, "--tolerance=wide is not a width"),
        ("labelled", {"tolerance": "5"}, "--tolerance is for amounts"),
        ("labelled", {"interval_share": 0.9}, "--interval_share is for amounts"),
    ],
)
def test_flags_that_the_task_cannot_obey_are_refused(folder, tmp_path, records, flags, message):
    with pytest.raises(InputError, match=message):
        mil.train(folder / records, tmp_path / "run", mil.TrainOptions(model="nested", **flags))


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [{"recipe": "paper"}, {"recipe": "quick", "towers": "individual"}, {"time_budget": 1}],
    ids=str,
)
def test_every_recipe_learns_an_amount(folder, tmp_path, flags):
    mil.train(folder / "records", tmp_path, mil.TrainOptions(model="nested", **flags))
    found = mil.evaluate(tmp_path)
    assert found["mean_absolute_error"] < found["median_baseline"]["mean_absolute_error"]
    with pytest.raises(InputError, match=r"--protocol=paper .* needs a nested model of classes"):
        mil.evaluate(tmp_path, protocol="paper")
