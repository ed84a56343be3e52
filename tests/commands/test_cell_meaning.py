"""A cell means the same by every way in, and whatever the other rows hold."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf

import nested_mil_tf as mil
from tests import spellings
from tests.commands import samples
from tests.commands.samples import read_rows, serving, write_rows

pytestmark = pytest.mark.slow

USUAL = {"kg": "12,5 kg", "count": "40", "day": "2025-03-04", "zip": "10001", "note": "hit a post"}
USUAL |= {"flag": "TRUE", "bit": "1", "waited": "1 days 02:00:00", "share": "50"}
CELLS = [*spellings.EVERY, *spellings.mistyped(60)]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Returns a run's answers for every spelling in every column, the other cells being usual.

    The training table has decimal commas, and nothing settles the order of day and month in it.
    Each column moves the price.
    """
    folder, random = tmp_path_factory.mktemp("cells"), np.random.default_rng(0)
    rows = list({row["bag_id"]: row for row in read_rows(samples.claims(folder, 90))}.values())
    for number, row in enumerate(rows):
        kg, count, day, flag, bit, waited, share = random.random(7)
        row |= {
            "kg": f"{2000 * kg:.1f} kg".replace(".", ",") if number % 15 else "-999",
            "count": int(2000 * count),
            "day": np.datetime64("2025-01-01") + int(200 * day),
            "zip": ["02134", "10001", "Škoda"][number % 3],
            "note": ["hit a post", f"hail on roof {number}"][number % 2],
            "flag": ["FALSE", "TRUE"][round(flag)],
            "bit": round(bit),
            "waited": str(pd.Timedelta(minutes=int(6000 * waited))),
            "share": int(100 * share),
        }
        others = round(flag) + round(bit) + waited + share
        row["price"] = round(100 * (kg + count + day + number % 3 + number % 2 + others))
    reading = mil.SourceOptions(value_column="price", input_columns=tuple(USUAL))
    mil.records(write_rows(folder / "m.csv", rows), folder / "records", reading)
    options = mil.TrainOptions(recipe="quick", epochs=2, **samples.FROZEN)
    mil.train(folder / "records", folder / "run", options)
    cases = [USUAL | {name: cell} for name in USUAL for cell in CELLS]
    cases = [case | {"bag_id": f"c{number}"} for number, case in enumerate(cases)]
    mil.predict(write_rows(folder / "new.csv", cases), folder / "out.csv", run=folder / "run")
    return SimpleNamespace(folder=folder, cases=cases, answers=read_rows(folder / "out.csv"))


def assert_same(made, values, reasons, step=1):
    """Checks values and review reasons against `predict`'s, for every `step`th case."""
    differing = []
    for case, expected, value, reason in zip(
        made.cases[::step], made.answers[::step], values, reasons, strict=True
    ):
        is_close = value == pytest.approx(float(expected["value"]), rel=1e-4)
        if not is_close or reason != expected["review_reason"]:
            differing.append(case)
    assert differing == []


def test_the_saved_model_reads_raw_cells_as_predict_does(made):
    export = tf.saved_model.load(mil.export(made.folder / "run", made.folder / "export"))
    cells = tf.constant([[case[name] for name in USUAL] for case in made.cases])
    nothing = tf.fill([len(made.cases), 1], "")
    answers = export.signatures["serving_default"](photos=nothing, sub_bags=nothing, columns=cells)
    reasons = [reason.decode() for reason in answers["review_reason"].numpy()]
    assert_same(made, answers["value"].numpy(), reasons)


def test_the_light_export_reads_them_alike(made):
    export = mil.export(made.folder / "run", made.folder / "lite", format="lite")
    answers = mil.load(export).predict(pd.DataFrame(made.cases)).sort_index()
    assert_same(made, answers["value"], answers["review_reason"])


def test_a_frame_in_another_order_gets_the_same(made):
    frame = pd.DataFrame(made.cases).sample(frac=0.5, random_state=0)
    model = mil.load(made.folder / "run")
    halves = [model.predict(half) for half in (frame, pd.DataFrame(made.cases).drop(frame.index))]
    answers = pd.concat(halves).sort_index()
    assert_same(made, answers["value"], answers["review_reason"])


def test_a_polars_frame_is_answered_in_its_own_order(made):
    cases = pl.DataFrame(made.cases[::7]).lazy()
    answers = mil.load(made.folder / "run").predict(cases)
    assert_same(made, answers["value"], answers["review_reason"], step=7)


def test_the_server_gives_each_case_alone_the_same(made):
    with serving(run=made.folder / "run") as server:
        answers = [
            server.client.post("/predict", files={n: (None, c) for n, c in case.items()}).json()
            for case in made.cases[::3]
        ]
    values = [answer["value"] for answer in answers]
    reasons = [answer["review_reason"] for answer in answers]
    assert_same(made, values, reasons, step=3)


def test_what_each_kind_of_cell_does_to_the_answer(made):
    def answer(name, cell):
        """Returns the price with this cell in this column, and whether the case is flagged."""
        row = made.answers[list(USUAL).index(name) * len(CELLS) + CELLS.index(cell)]
        return float(row["value"]), "unfamiliar_case" in row["review_reason"]

    for name, same in [
        ("kg", ["1.250", "1.250 kg", "1'250", "1.25E3"]),
        ("kg", ["", "-999", "unknown"]),
        ("day", spellings.THE_24TH_OF_MARCH_2025),
        ("zip", ["02134", "2134", "2134.0"]),
        *((name, spellings.TRUTHS) for name in ("flag", "bit")),
        *((name, spellings.FALSEHOODS) for name in ("flag", "bit")),
        ("flag", ["", "NA", "None"]),
        ("waited", ["3 days 16:30:00", "3 days, 16:30:00", "88:30", "P3DT16H30M"]),
        ("share", ["12%", "12 %"]),
    ]:
        assert len({answer(name, cell) for cell in same}) == 1, same
        assert not answer(name, same[0])[1]
    assert answer("kg", "1.250")[0] > answer("kg", "2,500")[0] + 10
    assert all(answer(name, "TRUE")[0] > answer(name, "0")[0] + 10 for name in ("flag", "bit"))
    assert answer("share", "12%")[0] > answer("share", "7.")[0]
    for name, unreadable in [
        ("kg", [*spellings.NO_NUMBERS, "12 lbs", "12%"]),
        ("count", ["604 kg", "TRUE", "14:30"]),
        ("day", [*spellings.NO_DATES, "03/04/2025"]),
        ("zip", ["#N/A"]),
    ]:
        assert {answer(name, cell) for cell in unreadable} == {(answer(name, "")[0], True)}
    assert all(answer("day", cell)[1] for cell in ("9999-12-31", "1753-01-01"))
