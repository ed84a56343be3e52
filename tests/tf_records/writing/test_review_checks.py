"""No answer of a model, and no decision on other photos, is stored as truth."""

import shutil

import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf.calibration.amount_scale import AmountScale
from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.reports.review_page.saved_table import saved_header
from tests.commands.samples import read_rows
from tests.stored_formats.examples import STORED
from tests.tf_records.builders import noise_photo
from tf_records.reviews import StatedAmount, photo_checksum
from tf_records.writing.review_checks import cases_with_model_amounts

FLAGGED = {"spot_check": "false", "review": "true", "predicted_on": "2027-01-06"}


def version_3_rows(knee, typical, count, random):
    """Returns each case's value and metadata, as the page of version 3 saved them."""
    scale = AmountScale(knee=knee, sign=1)
    scores = scale.scores(typical * random.lognormal(0, 0.7, count))
    half_widths = random.uniform(0.3, 0.9, count) * (1 if knee else scores)
    ends = scale.amounts(np.float32([scores, scores - half_widths, scores + half_widths]))
    return [
        (float(f"{value:.7g}"), FLAGGED | {"model_answer": f"{low:.7g} to {high:.7g}"})
        for value, low, high in ends.T
    ]


@pytest.mark.parametrize("typical", [0.5, 150, 5000, 300_000])
@pytest.mark.parametrize("knee_share", [None, 0.01, 0.3])
def test_an_earlier_pages_guesses_are_told_from_amounts_typed_close_to_them(typical, knee_share):
    random = np.random.default_rng(0)
    rows = version_3_rows(knee_share and knee_share * typical, typical, 200, random)
    stated = [StatedAmount(f"guess {index}", *row) for index, row in enumerate(rows[:100])]
    for index, (value, metadata) in enumerate(rows[100:]):
        typed = round(value * random.uniform(0.9, 1.1), 2)
        if metadata["model_answer"].startswith("0 to"):  # Then only a short amount is surely typed.
            typed = float(f"{typed:.4g}")
        stated.append(StatedAmount(f"typed {index}", typed, metadata))
    assert sorted(cases_with_model_amounts(stated, "")) == sorted(
        case.case_id for case in stated[:100]
    )


def test_a_lone_guess_and_one_whose_interval_ends_at_zero_are_found():
    cut_off = FLAGGED | {"model_answer": "0 to 19000.12"}
    for amount, expected in ((5344.123, ["a"]), (5344.12, ["a"]), (5344.0, []), (0.0, [])):
        assert cases_with_model_amounts([StatedAmount("a", amount, cut_off)], "") == expected


def test_an_earlier_pages_zero_is_the_models_if_its_interval_is_low():
    stated = [
        StatedAmount(name, amount, FLAGGED | {"model_answer": f"0 to {high}"})
        for name, amount, high in (
            ("guess", 5344.123, 9e3),
            ("zero", 0.0, 800),
            ("typed", 0.0, 2e4),
        )
    ]
    assert cases_with_model_amounts(stated, "") == ["guess", "zero"]


@pytest.mark.parametrize("name", ["review", "label", "promised"])
def test_an_input_column_may_have_the_name_of_one_of_the_pages(desk, name):
    rows = [row | {"kind": row.pop("label"), name: "fine"} for row in desk.rows(range(4))]
    desk.write(rows, label_column="kind", input_columns=(name,))
    schema = desk.records.schema
    header = saved_header(ModelCard(schema.targets, columns=schema.columns))
    assert len(set(header)) == len(header)
    row = dict.fromkeys(header, "") | desk.rows([5])[0] | FLAGGED | {header[3]: "lovely"}
    case = desk.append([row])["c5"]
    assert (case.targets[0], case.columns) == (("b",), {name: "lovely"})


def test_what_a_version_3_page_stored_goes_when_its_table_is_appended_again(desk, caplog):
    shutil.copytree(STORED / "v3/sources/two_targets/records", desk.out)
    rows = read_rows(shutil.copytree(STORED / "v3/week", desk.folder / "week") / "reviewed.csv")
    typed = {row['\ufeff"bag_id"']: row["cost"] for row in rows if row["spot_check"] == "true"}
    before, after = desk.cases(), desk.append("week/reviewed.csv")
    reviewed = [name for name, case in before.items() if "spot_check" in case.metadata]
    assert len(reviewed) > len(typed) > 0
    for name in reviewed:
        assert before[name].targets[1] is not None
        assert after[name].targets[1] == (float(typed[name]) if name in typed else None)
        assert after[name].targets[0] == before[name].targets[0]
    assert "only repeat the model's own answer" in caplog.text


def test_todays_page_keeps_every_typed_amount_but_a_copy_of_the_models(desk):
    desk.write(
        [row | {"cost": 5 + index} for index, row in enumerate(desk.rows(range(4)))],
        value_column="cost",
    )
    answered = FLAGGED | {"model_answer": "100 to 400", "model_value": "212.3456"}
    rows = desk.rows(range(4, 8), **answered)
    for row, cost in zip(rows, ["212.3456", "212.3457", "212", "0"], strict=True):
        row |= {"cost": cost, "model_value": "0" if cost == "0" else row["model_value"]}
    cases = desk.append(rows)
    assert [cases[f"c{n}"].targets[0] for n in range(4, 8)] == [None, 212.3457, 212, 0]


def test_a_table_of_answers_gives_no_labels_but_a_persons_own_column_does(desk):
    desk.write([*desk.rows(range(4)), *desk.rows([4], label="")])
    answers = [{"bag_id": "c4", "label": "a", "confidence": 0.6, "photos_used": 1, "mine": "b"}]
    with pytest.raises(mil.InputError, match="'label' holds the model's answers"):
        desk.append(answers)
    assert desk.append(answers, label_column="mine")["c4"].targets[0] == ("b",)


@pytest.mark.parametrize("append", [True, False])
def test_a_decision_is_refused_once_other_photos_have_its_photos_names(desk, append):
    if append:
        desk.write(desk.rows(range(4)))
    rows = desk.rows(range(4, 8), **FLAGGED)
    for row in rows:
        row["photo_checksums"] = photo_checksum(desk.folder / row["path"])
    (desk.folder / "p5.png").write_bytes(noise_photo("next week's").content)
    with pytest.raises(mil.InputError, match=r"p5\.png is no longer the photo .* for 'c5'\. Put"):
        desk.write(rows, append=append)
    desk.photo("p5.png")
    assert "photo_checksums" not in desk.write(rows, append=append)["c5"].metadata
