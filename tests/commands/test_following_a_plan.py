"""`train --plan` repeats the first run, whichever recipe made it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.search.following import plan_file, with_planned_flags
from nested_mil_tf.training import train
from tests.commands.samples import write_rows
from tests.stored_formats.examples import FINISHED, Example


def settings_of(run):
    """Returns each target's flags, but for those that a plan does not repeat."""
    return [
        {name: target.options[name] for name in target.asked if name not in ("plan", "time_budget")}
        for target in RunFolder(str(run)).settings().targets
    ]


@pytest.fixture
def untrained(monkeypatch):
    """`train` settles each target's flags, and then trains nothing."""
    monkeypatch.setattr(train, "train_target", lambda *_: None)
    monkeypatch.setattr(train, "stored_configs", lambda _: [])
    monkeypatch.setattr(train, "settle_review_share", lambda *_: None)


def test_the_plan_of_a_quick_run_gives_the_same_model(vectors, tmp_path):
    mil.train(vectors.records, tmp_path, mil.TrainOptions(plan=str(vectors.run / "plan.json")))
    assert RunFolder(str(tmp_path)).model_id == RunFolder(str(vectors.run)).model_id


def test_a_given_flag_wins_and_another_recipe_is_refused(nested, tmp_path):
    def followed(plan=nested.run / "plan.json", **flags):
        options = mil.TrainOptions(plan=str(plan), **flags)
        return replace(with_planned_flags(options, RunFolder(str(tmp_path))), plan=None)

    assert followed() == followed(nested.run) == followed(recipe="quick") == nested.options
    changed = {"epochs": 3, "review_share": 0.2}
    assert followed(**changed) == replace(nested.options, target_accuracy=None, **changed)
    with pytest.raises(mil.InputError, match="is for --recipe=quick, not paper"):
        followed(recipe="paper")


@pytest.fixture
def two_targets(tmp_path):
    random = np.random.default_rng(0)
    vectors = [{"bag_id": n, "x": random.normal(n % 2), "y": n % 7} for n in range(60)]
    cases = [{"bag_id": n, "kind": "ab"[n % 2], "price": 10 + n % 7} for n in range(60)]
    reading = mil.SourceOptions(
        cases=write_rows(tmp_path / "cases.csv", cases), label_column="kind", value_column="price"
    )
    mil.records(write_rows(tmp_path / "vectors.csv", vectors), tmp_path / "records", reading)
    return tmp_path / "records"


def test_each_target_gets_its_review_policy_again(two_targets, tmp_path, untrained):
    first = mil.TrainOptions(recipe="quick", target_accuracy="kind:0.8", tolerance="price:3")
    mil.train(two_targets, tmp_path / "run", first)
    mil.train(two_targets, tmp_path / "run2", mil.TrainOptions(plan=f"{tmp_path}/run/plan.json"))
    assert settings_of(tmp_path / "run2") == [
        {"recipe": "quick", "target_accuracy": 0.8},
        {"recipe": "quick", "tolerance": "3"},
    ]


@pytest.mark.slow
def test_each_target_follows_its_own_steps_even_once_the_first_run_is_gone(two_targets, tmp_path):
    first, second = tmp_path / "run", tmp_path / "run2"
    mil.train(two_targets, first, mil.TrainOptions(time_budget=0.1, epochs=1))
    of_price = first / "targets" / "2" / "plan.json"
    of_price.write_text(json.dumps(json.loads(of_price.read_text()) | {"minutes": 7.0}))
    options = mil.TrainOptions(plan=str(first / "plan.json"))
    mil.train(two_targets, second, options)
    assert json.loads((second / "targets" / "2" / "plan.json").read_text())["minutes"] == 7
    assert RunFolder(str(second)).model_id == RunFolder(str(first)).model_id
    shutil.rmtree(first)
    (second / "targets" / "2" / "training.json").unlink()
    mil.train(two_targets, second, options)
    assert RunFolder(str(second)).targets[1].is_finished


@pytest.mark.parametrize("name", [name for name in FINISHED if name.startswith("v3")])
def test_a_run_of_version_3_can_be_repeated(name, tmp_path, monkeypatch, untrained):
    monkeypatch.chdir(tmp_path)
    example = Example(name)
    plan = str(example.run / "plan.json")
    mil.train(example.source / "records", "run2", mil.TrainOptions(plan=plan))
    assert settings_of("run2") == settings_of(example.run)
    assert plan_file(plan, "") == (plan if Path(plan).exists() else None)
