"""An amount that is constant or blank throughout a class, and `--review_above`, end to end."""

import logging

import numpy as np
import pandas as pd
import pytest

import nested_mil_tf as mil
from nested_mil_tf.inference.held_out import load_held_out
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.training.settled_amounts import find_fixed_amounts
from tf_records.records import Records

TARGETS = {"label_column": "damage", "value_column": "cost", "input_columns": ("age",)}
AMOUNTS = ["cost.value", "cost.value_low", "cost.value_high", "cost.value_mean"]


def claims(count=600, seed=0, undamaged_cost=0.0, names=("none", "dent", "crack")):
    """Returns a vector a claim. One feature shows the class, with overlap, and one the cost."""
    random = np.random.default_rng(seed)
    kinds = random.choice(3, count, p=[0.5, 0.3, 0.2])
    size = random.normal(size=count)
    costs = np.exp(7.5 + 0.5 * size + 0.1 * random.normal(size=count)).round()
    return pd.DataFrame(
        {
            "bag_id": [f"c{seed}-{number:04d}" for number in range(count)],
            "damage": np.array(names)[kinds],
            "cost": np.where(kinds == 0, undamaged_cost, costs),
            "age": random.integers(1, 20, count),
            "is_damaged": 4.0 * (kinds > 0) + random.normal(size=count),
            "is_cracked": 6.0 * (kinds == 2) + random.normal(size=count),
            "size": size,
        }
    )


def trained(folder, table, source_options=TARGETS, **options):
    mil.records(table, folder / "records", mil.SourceOptions(**source_options))
    options = {"recipe": "quick", "model": "nested", "head_width": 0} | options
    mil.train(folder / "records", folder / "run", mil.TrainOptions(**options))
    return folder / "run"


def records_of_cost(folder, table):
    mil.records(table, folder / "records", mil.SourceOptions(**TARGETS))
    return Records(str(folder / "records")).of_target("cost")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("settled"), claims(), tolerance="60%")


@pytest.fixture(scope="module")
def new():
    return claims(1500, seed=1)


@pytest.fixture(scope="module")
def answers(run, new):
    return mil.load(run).predict(new)


def test_a_car_that_is_called_undamaged_costs_nothing(answers, new):
    called_undamaged = answers["damage.label"] == "none"
    assert (answers["cost.value"][called_undamaged] == 0).all()
    both_damaged = ~called_undamaged & (new["cost"] > 0)
    ratios = answers["cost.value"][both_damaged] / new["cost"][both_damaged]
    assert np.median(abs(np.log(ratios))) < 0.1


def test_the_interval_spans_both_outcomes_only_where_the_class_is_in_doubt(answers):
    chance = answers["damage.p_none"]
    low, high = answers["cost.value_low"], answers["cost.value_high"]
    in_doubt = chance.between(0.101, 0.899)
    assert in_doubt.sum() > 10
    assert (low[in_doubt] == 0).all() and (high[in_doubt] > 300).all()
    assert answers["review_targets"][in_doubt].str.contains("cost").all()
    assert (high[chance > 0.901] == 0).all()
    assert (low[chance < 0.099] > 0).all()


def test_the_promise_holds_of_the_unflagged_and_of_the_damaged_alone(answers, new):
    is_held = new["cost"].between(answers["cost.value_low"], answers["cost.value_high"])
    passes = ~answers["review_targets"].str.contains("cost")
    assert passes.mean() > 0.7
    assert is_held[passes].mean() > 0.9
    assert is_held[new["cost"] > 0].mean() > 0.87


def test_the_mean_weighs_the_cost_by_the_chance_of_damage(answers, new):
    expected = (1 - answers["damage.p_none"]) * np.exp(7.5 + 0.5 * new["size"])
    is_large = expected > 100
    assert np.allclose(answers["cost.value_mean"][is_large], expected[is_large], rtol=0.3)
    assert answers["cost.value_mean"].sum() == pytest.approx(new["cost"].sum(), rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["saved_model", "lite"])
def test_both_exports_join_the_two_answers(run, new, tmp_path, format):
    policy = {"review_above": "cost:3000"}
    export = mil.load(mil.export(run, tmp_path / "export", format=format, **policy))
    found, expected = export.predict(new[:150]), mil.load(run, **policy).predict(new[:150])
    assert np.allclose(found[AMOUNTS], expected[AMOUNTS], rtol=1e-3, atol=0.1)
    assert found["review_reason"].equals(expected["review_reason"])
    assert found["review_reason"].str.contains("large_amount").any()
    assert len(export.explain(new[:3])) == len(mil.load(run).explain(new[:3]))


def test_the_reports_count_the_settled_cases(run):
    metrics = mil.evaluate(run, segments="damage")["targets"]
    assert metrics["cost"]["bags"] == metrics["damage"]["bags"]
    by_class = {row["segment"]: row for row in metrics["cost"]["segments"]["damage"]}
    assert by_class["none"]["mean_absolute_error"] < by_class["dent"]["mean_absolute_error"]
    assert "0 where damage is &#39;none&#39;" in (run / "report.html").read_text()
    assert mil.audit(run)["bags"] == 600


def test_a_blank_class_gets_a_blank_and_train_says_so(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "nested_mil_tf"):
        run = trained(tmp_path, claims(undamaged_cost=np.nan), tolerance="60%", folds=3)
    assert "cost is blank where damage is 'none'" in caplog.text
    new = claims(300, seed=1)
    answers = mil.load(run, memory=tmp_path / "memory").predict(new)
    assert answers["cost.value"].isna().equals(answers["damage.label"] == "none")
    assert answers["cost.value_high"][answers["damage.p_none"] > 0.901].isna().all()
    assert answers["cost.value_mean"].sum() == pytest.approx(new["cost"].sum(), rel=0.1)
    for split in ("test", "folds"):
        metrics = mil.evaluate(run, split=split)["targets"]
        assert metrics["cost"]["bags"] == metrics["damage"]["bags"]
        assert metrics["cost"]["promise"]["right"] > 0.88


def test_the_class_may_be_a_later_target_of_several_labels_with_dates(tmp_path):
    table = claims(names=("(none)", "dent", "dent|crack"))
    table["day"] = pd.date_range("2024-01-01", periods=len(table)).strftime("%Y-%m-%d")
    first = mil.SourceOptions(value_column="cost", date_column="day")
    mil.records(table.drop(columns="damage"), tmp_path / "records", first)
    later = mil.SourceOptions(label_column="damage")
    mil.records(table[["bag_id", "damage"]], tmp_path / "records", later, append=True)
    options = mil.TrainOptions(recipe="quick", model="nested", head_width=0)
    mil.train(tmp_path / "records", tmp_path / "run", options)
    answers = mil.load(tmp_path / "run").predict(table.drop(columns=["damage", "cost"]))
    assert (answers["cost.value"] == 0).equals(answers["damage.label"] == "(none)")
    is_odd = answers["review_reason"].str.contains("unfamiliar_case")
    assert is_odd[table["cost"] == 0].mean() < 0.06
    assert mil.evaluate(tmp_path / "run")["targets"]["cost"]["by_period"]


def test_forgetting_a_settled_case_removes_its_amount_from_the_run(tmp_path):
    table = claims(200)
    run = trained(tmp_path, table)
    records = Records(str(tmp_path / "records"))
    entry = next(e for e in records.entries if e.split == "train" and e.targets[1] == 0)
    before = load_held_out(RunFolder(str(run)).targets[1], "").tagged
    mil.forget(bag_ids=[entry.id], run=run, records=tmp_path / "records")
    after = load_held_out(RunFolder(str(run)).targets[1], "").tagged
    assert len(after.trained_on.targets) == len(before.trained_on.targets) - 1
    assert len(after.error_cues.classes.chances) == len(after.bags) == len(before.bags) - 1
    assert load_model(RunFolder(str(run))).targets[1].task.fixed.by_class == {"none": 0.0}


def test_a_flat_fee_and_a_rare_slip_are_recognised(tmp_path):
    table = claims()
    table.loc[table["damage"] == "crack", "cost"] = 350
    table.loc[table.index[table["damage"] == "none"][:2], "cost"] = 120
    fixed = find_fixed_amounts(records_of_cost(tmp_path, table))
    assert (fixed.target, fixed.by_class) == ("damage", {"crack": 350.0, "none": 0.0})


@pytest.mark.parametrize("kind", ["often zero", "often blank", "mostly zero", "a price list"])
def test_no_class_settles_an_amount_by_chance_or_only_mostly(tmp_path, kind):
    table = claims(undamaged_cost=900.0)
    random = np.random.default_rng(0)
    table["cost"] += random.integers(100, size=len(table))
    if kind == "a price list":
        table["cost"] = table["damage"].map({"none": 0, "dent": 300, "crack": 900})
    elif kind == "mostly zero":
        table.loc[(table["damage"] == "none") & (random.random(len(table)) < 0.9), "cost"] = 0
    else:
        table.loc[:14, "damage"] = "rare"
        is_chosen = (random.random(len(table)) < 0.8) | (table["damage"] == "rare")
        table.loc[is_chosen, "cost"] = 0 if kind == "often zero" else np.nan
    assert find_fixed_amounts(records_of_cost(tmp_path, table)) is None


def test_review_above_flags_just_the_intervals_that_reach_above_it(run, new, answers):
    limited = mil.load(run, review_above="cost:2500").predict(new)
    is_large = limited["review_reason"].str.contains("large_amount")
    assert is_large.equals(limited["cost.value_high"] > 2500)
    assert (is_large & ~answers["review"]).sum() > 50
    assert limited["cost.value"].equals(answers["cost.value"])


def test_large_amounts_use_up_their_part_of_a_review_share(run, new):
    limited = mil.load(run, review_above=3000, review_share=0.3).predict(new)
    assert limited["review_reason"].str.contains("large_amount").mean() > 0.1
    assert limited["review"].mean() == pytest.approx(0.3, abs=0.06)


@pytest.mark.parametrize(
    ("value", "message"),
    [("lots", "not an amount"), ("20%", "not an amount"), ("damage:5", "does not apply")],
)
def test_review_above_is_refused_unless_it_is_an_amount_for_an_amount(run, value, message):
    with pytest.raises(mil.InputError, match=message):
        mil.load(run, review_above=value)
