"""A plan.json of versions 1 to 3 becomes the steps that its run took."""

import json

import pytest

from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.search.plan import evaluates_in_float32, read_plan
from tf_records.errors import InputError

START = NestedConfig(
    seed=0,
    backbone="resnet18",
    image_size=160,
    epochs=1,
    batch_size=1,
    learning_rate=1.0,
    slots=[1],
)
RESNET = "resnet18 at 160 px"
DINO = "dinov2_small at 168 px"
SIGLIP = "siglip2_base at 224 px"
VERSION_1 = {
    "folds": 5,
    "encoders": [{"label": "", "changes": {"backbone": "resnet18", "image_size": 160}}],
    "variations": [{"label": "max pooling", "changes": {"pooling": "max"}}],
    "lambdas": [0.1],
    "fine_tuning": {"label": "fine-tuning", "changes": {"fine_tune": True}},
    "refit": True,
    "minutes": 15,
}
ENTRANTS = [
    {"label": "", "changes": {"backbone": "dinov2_small", "image_size": 168}, "seconds": 30},
    {"label": "", "changes": {"backbone": "siglip2_base", "image_size": 224}, "seconds": 90},
]
VERSION_2 = VERSION_1 | {"entrants": ENTRANTS, "race_bags": 200, "final_seconds": 100}


def converted(folder, stored):
    (folder / "plan.json").write_text(json.dumps(stored))
    return read_plan(str(folder / "plan.json"), START)


def encoders(plan):
    steps = plan.steps_of("encoder", "spare_encoder")
    return [(step.applied_to(START).label(), step.has_time) for step in steps]


def test_every_step_of_version_1_is_taken(tmp_path):
    plan = converted(tmp_path, VERSION_1)
    assert all(step.has_time for step in plan.steps)
    changes = [step.changes for step in plan.steps_of("variation", "slack", "fine_tuning")]
    assert changes == [{"pooling": "max"}, {"slack_lambda": 0.1}, {"fine_tune": True}]
    assert (plan.folds, plan.evidence_folds, plan.minutes) == (5, 1, 15)


def test_the_finalists_of_version_2_are_those_that_have_trials(tmp_path):
    tried = [{"backbone": "resnet18", "image_size": 160}, ENTRANTS[0]["changes"]]
    for number, config in enumerate([*tried, tried[1] | {"pooling": "max"}], 1):
        (trial := tmp_path / "trials" / f"{number}-fold1").mkdir(parents=True)
        (trial / "design.json").write_text(json.dumps({"design": config}))
    assert encoders(converted(tmp_path, VERSION_2)) == [(RESNET, True), (DINO, True)]


def test_without_its_trials_version_2_takes_the_usual_winners_that_it_had_time_for(tmp_path):
    assert encoders(converted(tmp_path, VERSION_2)) == [(RESNET, True), (SIGLIP, True)]


def test_version_3_keeps_its_finalists_with_their_photos_and_every_verdict(tmp_path):
    on_fewer = f"{SIGLIP}, trained on 2 of a view's photos"
    verdicts = {DINO: True, SIGLIP: True, f"{SIGLIP} on all cases": False}
    verdicts |= {f"{on_fewer} on all cases": True, f"{DINO} on all cases": True}
    verdicts |= {"max pooling": False, "the slack loss at 0.1": True}
    verdicts |= {"evaluating in float32": False}
    plan = converted(tmp_path, VERSION_2 | {"verdicts": verdicts, "seconds_spent": 7.0})
    assert encoders(plan) == [(RESNET, True), (on_fewer, True), (DINO, True)]
    later = plan.steps_of("variation", "slack", "fine_tuning")
    assert [step.has_time for step in later] == [False, True, None]
    assert plan.seconds_spent == 7
    assert not evaluates_in_float32(str(tmp_path / "plan.json"))


def test_version_3_stopped_in_its_race_leaves_the_entrants_to_the_deadline(tmp_path):
    stored = VERSION_2 | {"verdicts": {DINO: True}}
    assert encoders(converted(tmp_path, stored)) == [(RESNET, True), (SIGLIP, None), (DINO, None)]
    (tmp_path / "training.json").write_text("{}")
    assert encoders(converted(tmp_path, stored)) == [(RESNET, True)]


@pytest.mark.parametrize("stored", [{}, [], 3, VERSION_1 | {"encoders": []}])
def test_another_file_is_refused(tmp_path, stored):
    with pytest.raises(InputError, match="is not a plan"):
        converted(tmp_path, stored)
