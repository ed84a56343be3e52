"""`evaluate --segments`."""

import numpy as np
import pandas as pd
import pytest

import nested_mil_tf as mil
from tests.commands.test_settled_amounts import trained

TARGETS = {
    "label_column": "grade",
    "value_column": "cost",
    "input_columns": ("age",),
}
REGIONS = ["North", "South", "<b>East</b>", "West"]


@pytest.fixture(scope="module")
def table():
    """Returns cases whose features say nothing in the West. Insurers differ only by chance."""
    random = np.random.default_rng(0)
    count = 1600
    regions = random.choice(REGIONS, count, p=[0.4, 0.3, 0.2, 0.1])
    signal = random.normal(size=count)
    truth = np.where(regions == "West", random.normal(size=count), signal)
    cases = pd.DataFrame(
        {
            "bag_id": [f"c{number:04d}" for number in range(count)],
            "split": np.where(np.arange(count) % 2, "test", "train"),
            "grade": np.where(truth > 0, "high", "low"),
            "cost": 100 + 10 * truth + random.normal(size=count),
            "age": np.arange(count) % 40,
            "Region": np.where(np.arange(count) % 7, regions, np.char.upper(regions)),
            "insurer": [f"insurer {number}" for number in random.integers(40, size=count)],
            "sent": pd.date_range("2024-01-01", periods=count, freq="2h").strftime("%d.%m.%Y"),
            "reference": [f"R{number}" for number in range(count)],
        }
    )
    cases.loc[:9, "insurer"] = None
    return cases, pd.DataFrame({"bag_id": cases["bag_id"], "signal": signal})


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    cases, vectors = table
    folder = tmp_path_factory.mktemp("segments")
    cases.to_csv(folder / "cases.csv", index=False)
    options = TARGETS | {"cases": str(folder / "cases.csv")}
    return trained(folder, vectors, options, target_accuracy=0.9)


@pytest.fixture(scope="module")
def metrics(run):
    return mil.evaluate(run, segments=["region", "insurer", "age", "sent"])["targets"]


@pytest.mark.parametrize("target", ["grade", "cost"])
def test_only_the_segment_that_is_worse_is_named(metrics, target):
    segments = metrics[target]["segments"]
    rows = [row for rows in segments.values() for row in rows]
    assert [row["segment"] for row in rows if row["clearly_worse"]] == ["West"]
    for of_column in segments.values():
        assert sum(row["bags"] for row in of_column) == metrics[target]["bags"]


def test_a_segments_figures_are_those_of_its_answers(run, table, metrics):
    cases, vectors = table
    is_chosen = (cases["split"] == "test") & (cases["Region"].str.lower() == "south")
    answers = mil.load(run).predict(vectors.assign(age=cases["age"])[is_chosen])
    is_right = answers["grade.label"] == cases["grade"][is_chosen]
    is_flagged = answers["review_targets"].str.contains("grade")
    (row,) = (row for row in metrics["grade"]["segments"]["Region"] if row["segment"] == "South")
    assert row["bags"] == is_chosen.sum()
    assert row["accuracy"] == pytest.approx(is_right.mean())
    assert row["interval"][0] < row["accuracy"] < row["interval"][1]
    assert row["flagged_share"] == pytest.approx(is_flagged.mean())
    assert row["promise"]["right"] == pytest.approx(is_right[~is_flagged].mean())


def test_spellings_are_joined_and_numbers_and_dates_are_put_into_ranges(metrics):
    names = {
        column: {row["segment"] for row in rows}
        for column, rows in metrics["grade"]["segments"].items()
    }
    assert names["Region"] == set(REGIONS)
    assert "(blank)" in names["insurer"]
    assert names["age"] == {"0 to 9", "10 to 19", "20 to 29", "30 to 39"}
    assert names["sent"] == {f"from 2024-0{month}" for month in range(1, 6)}


def test_the_report_names_it_and_keeps_names_as_text(run, metrics):
    page = (run / "report.html").read_text()
    assert "It is clearly worse where <bdi>Region</bdi> is <bdi>West</bdi>" in page
    assert "The promise clearly fails where <bdi>Region</bdi> is <bdi>West</bdi>" in page
    assert "&lt;b&gt;East" in page and "<b>East" not in page


@pytest.mark.parametrize(
    ("column", "message"),
    [("regoin", "have these columns: .*Region"), ("reference", "1,600 values")],
)
def test_a_column_that_is_unknown_or_too_varied_is_refused(run, column, message):
    with pytest.raises(mil.InputError, match=message):
        mil.evaluate(run, segments=column)
