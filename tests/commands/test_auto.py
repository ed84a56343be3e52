import json
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf.encoders.whole_photos import WholePhotoEncoder
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.search.clock import OtherWork
from nested_mil_tf.search.costs import Costs, features_of
from nested_mil_tf.search.planner import new_plan
from nested_mil_tf.search.steps import encoder_steps, fine_tuning_step, variation_steps
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.training.defaults import assignment_for, starting_config
from nested_mil_tf.trials.candidates import Candidate
from tests.commands import samples
from tests.commands.samples import read_rows
from tests.commands.test_nested_flow import weights
from tests.commands.test_survival import interrupt_at
from tf_records.records import Records


@pytest.fixture
def pace(monkeypatch):
    """Sets the seconds that a gigaflop seems to take. No backbone is loaded to time it."""

    def set_to(seconds):
        def time(self, config):
            self._paces[features_of(config)] = seconds

        monkeypatch.setattr(Costs, "time", time)

    return set_to


def plan(records, **options):
    asked, records = mil.TrainOptions(**options), Records(str(records))
    assignment = assignment_for(records, asked)
    costs = Costs(Workspace(records, records.labelled("train", "validation")))
    return new_plan(assignment, starting_config(assignment, "float32"), asked, costs, OtherWork(0))


def backbones(own):
    return [step.changes["backbone"] for step in (*own.encoders, *own.entrants)]


def test_with_time_for_one_backbone_the_stronger_is_taken_if_it_fits(nested, pace):
    pace(0.1)
    firsts = [plan(nested.records, time_budget=own).encoders[0] for own in np.arange(0.5, 3, 0.1)]
    assert [first for first, _ in groupby(tuple(own.changes.values()) for own in firsts)] == [
        ("resnet18", 160),
        ("dinov2_small", 112),
        ("dinov2_small", 168),
        ("resnet18", 160),
    ]


def test_a_cap_on_the_serving_cost_leaves_out_dear_backbones(nested, pace):
    pace(0.003)
    assert backbones(plan(nested.records, max_photo_ms=25)) == ["resnet18", "dinov2_small"]
    with pytest.raises(mil.InputError, match=r"--max_photo_ms=1 leaves no backbone"):
        plan(nested.records, max_photo_ms=1)


def test_the_clock_trades_photos_for_a_backbone_and_its_verdicts_hold_elsewhere(
    tmp_path, pace, monkeypatch, caplog
):
    caplog.set_level("INFO", "nested_mil_tf")
    rows = samples.read_rows(samples.claims(tmp_path / "data", bags=40))
    four_each = [
        row | {"sub_bag": "front", "path": f"{int(row['bag_id']) % 3 + 6 * at}_0.png", "copy": at}
        for row in rows
        if row["path"].endswith("_0.png")
        for at in range(4)
    ]
    mil.records(samples.write_rows(tmp_path / "data" / "four.csv", four_each), tmp_path / "records")
    entrants = [{"label": "", "changes": {"image_size": size}} for size in (24, 2000)]
    stored = {"folds": 2, "encoders": [{"label": "", "changes": {}}], "variations": []}
    stored |= {"lambdas": [], "fine_tuning": None, "refit": True, "minutes": 1000, "verdicts": {}}
    (tmp_path / "plan.json").write_text(json.dumps(stored | {"entrants": entrants, "race_bags": 9}))
    # At 24 px the budget then pays for 80 photos, of the 128 that there are.
    pace(60_000 / 80 / (0.7 * 24**2 / 224**2))
    monkeypatch.setattr("nested_mil_tf.search.race.best_of", lambda heats: heats[-1])
    monkeypatch.setattr(
        "nested_mil_tf.search.race._seconds", lambda c, _, __, f: c.costs.features(f[-1])
    )

    def tried(name, plan_file):
        options = mil.TrainOptions(plan=str(plan_file), **samples.FROZEN)
        mil.train(tmp_path / "records", tmp_path / name, options)
        rows = RunFolder(str(tmp_path / name)).training()["leaderboard"]
        return {label for row in rows for label in row["candidate"].split(" + ")}

    thinned = "small_cnn at 24 px, trained on 2 of a view's photos"
    assert tried("run", tmp_path / "plan.json") == {"small_cnn at 16 px", thinned}
    assert "would also try: small_cnn at 2000 px" in caplog.text
    pace(1e-9)
    assert tried("elsewhere", tmp_path / "run" / "plan.json") == {"small_cnn at 16 px", thinned}


@pytest.mark.slow
def test_only_those_that_keep_up_in_the_race_see_every_bag(nested, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "nested_mil_tf")
    features = WholePhotoEncoder.features
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        WholePhotoEncoder,
        "features",
        lambda self, *given: features(self, *given) * float(self.scaled_size != 20),
    )
    blind, good, dear = (
        {"label": "", "changes": {"image_size": size}, "seconds": seconds}
        for size, seconds in ((20, 1), (24, 1), (28, 9))
    )
    stored = {"folds": 2, "encoders": [{"label": "", "changes": {}}], "variations": []}
    stored |= {"lambdas": [], "fine_tuning": None, "refit": False, "minutes": 1}
    stored |= {"entrants": [blind, good, dear], "race_bags": 30, "final_seconds": 5}
    (tmp_path / "plan.json").write_text(json.dumps(stored))
    monkeypatch.setattr("nested_mil_tf.search.race._STANDARD_ERRORS_BEHIND", 5)
    options = mil.TrainOptions(plan=str(tmp_path / "plan.json"), epochs=2, **samples.FROZEN)
    mil.train(nested.records, tmp_path / "run", options)
    rows = RunFolder(str(tmp_path / "run")).training()["leaderboard"]
    tried = {label for row in rows for label in row["candidate"].split(" + ")}
    assert tried == {"small_cnn at 16 px", "small_cnn at 24 px"}
    assert "In the race on 30 cases, small_cnn at 20 px" in caplog.text


@pytest.mark.parametrize(
    "given",
    [
        {"backbone": "resnet50"},
        {"image_size": 100},
        {"pooling": "max", "mirror": False, "fine_tune": False},
    ],
)
def test_no_step_changes_a_flag_that_was_given(nested, given):
    assignment = assignment_for(Records(str(nested.records)), mil.TrainOptions(**given))
    start = starting_config(assignment, "float32")
    steps = [*encoder_steps(assignment, start), *variation_steps(assignment, start)]
    for step in filter(None, [*steps, fine_tuning_step(assignment, start)]):
        config = replace(start, **step.changes)
        assert {name: getattr(config, name) for name in given} == given
        assert "dinov2" not in config.backbone or config.image_size % 14 == 0


def test_noise_does_not_beat_the_incumbent_but_a_real_gain_does(nested):
    records = Records(str(nested.records))
    bags = records.labelled("train")
    random = np.random.default_rng(0)

    def candidate(signal):
        scores = signal * records.targets(bags) + random.normal(size=(len(bags), 3))
        return Candidate("", OneLabel.of(records), records, bags, scores, [])

    assert np.mean([candidate(1).clearly_beats(candidate(1)) for _ in range(60)]) < 0.3
    assert np.mean([candidate(3).clearly_beats(candidate(1)) for _ in range(20)]) > 0.9


def test_a_label_names_only_the_variations_that_still_apply(vectors, tmp_path, monkeypatch):
    monkeypatch.setattr(Candidate, "clearly_beats", lambda *given, **named: True)
    changes = {"some": {"dropout": 0.35}, "longer": {"epochs": 2}, "much": {"dropout": 0.6}}
    steps = [{"label": label, "changes": own} for label, own in changes.items()]
    stored = {"folds": 1, "encoders": [{"label": "", "changes": {}}], "variations": steps}
    stored |= {"lambdas": [], "fine_tuning": None, "refit": False, "minutes": 1}
    (tmp_path / "plan.json").write_text(json.dumps(stored))
    options = mil.TrainOptions(plan=str(tmp_path / "plan.json"), epochs=1)
    mil.train(vectors.records, tmp_path / "run", options)
    rows = RunFolder(str(tmp_path / "run")).training()["leaderboard"]
    tried = {label.partition(", ")[2] for row in rows for label in row["candidate"].split(" + ")}
    assert tried == {"", "some", "some, longer", "longer, much"}


@pytest.mark.slow
def test_there_is_a_model_early_and_the_plan_gives_the_same_one_elsewhere(
    vectors, tmp_path, monkeypatch, caplog
):
    caplog.set_level("INFO", "nested_mil_tf")
    steps = [{"label": "dropout", "changes": {"dropout": 0.5}}]
    stored = {"folds": 2, "encoders": [{"label": "", "changes": {}}], "variations": steps}
    stored |= {"lambdas": [], "fine_tuning": None, "refit": True, "minutes": 1}
    (tmp_path / "plan.json").write_text(json.dumps(stored))
    options = mil.TrainOptions(plan=str(tmp_path / "plan.json"), epochs=4)
    mil.train(vectors.records, tmp_path / "whole", options)
    assert "Leaderboard" in caplog.text
    trials = {path.name for path in (tmp_path / "whole" / "trials").iterdir()}
    assert {"1-fold1", "1-fold2", "2-fold1", "2-fold2", "refit1"} <= trials

    interrupt_at(monkeypatch, {22}, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        mil.train(vectors.records, tmp_path / "broken", options)
    mil.predict(vectors.source, tmp_path / "early.csv", run=tmp_path / "broken")
    assert "this is an early model" in caplog.text
    assert {row["status"] for row in read_rows(tmp_path / "early.csv")} == {"ok"}
    mil.train(vectors.records, tmp_path / "broken", options)
    np.testing.assert_array_equal(weights(tmp_path / "broken"), weights(tmp_path / "whole"))


@pytest.mark.slow
def test_an_ensemble_of_pretrained_backbones_and_a_fine_tuned_one_exports(
    nested, tmp_path, monkeypatch
):
    monkeypatch.setattr(Candidate, "clearly_beats", lambda self, other, **_: len(self.parts) > 1)
    monkeypatch.setattr("nested_mil_tf.search.auto.best_of", lambda candidates: candidates[-1])
    encoders = [
        {"label": "", "changes": {"backbone": name, "image_size": size}}
        for name, size in (("resnet18", 32), ("dinov2_small", 28))
    ]
    tuning = {"label": "", "changes": {"backbone": "resnet18", "image_size": 32, "fine_tune": True}}
    stored = {"folds": 2, "encoders": encoders, "variations": [], "lambdas": []}
    (tmp_path / "plan.json").write_text(
        json.dumps(stored | {"fine_tuning": tuning, "refit": True, "minutes": 1})
    )
    mil.train(
        nested.records,
        tmp_path / "run",
        mil.TrainOptions(plan=str(tmp_path / "plan.json"), epochs=10),
    )
    members = load_model(RunFolder(str(tmp_path / "run"))).members
    assert [member.blueprint.config.fine_tune for member in members] == [False, False, True]
    assert mil.evaluate(tmp_path / "run")["accuracy"] > 0.9
    mil.export(tmp_path / "run", tmp_path / "export")
    mil.predict(nested.source, tmp_path / "run.csv", run=tmp_path / "run")
    samples.finish(
        samples.start(
            "predict",
            source=nested.source,
            out=tmp_path / "export.csv",
            saved_model=tmp_path / "export",
        )
    )
    np.testing.assert_allclose(
        samples.probabilities(tmp_path / "export.csv"),
        samples.probabilities(tmp_path / "run.csv"),
        atol=1e-4,
    )
