"""Calibrations in JSON: today's, and the released ones that no stored example has."""

import json

import numpy as np
import pytest

from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.storage.migrations.calibrations import current_calibration
from nested_mil_tf.tasks import TASKS
from tests.nested_mil_tf.calibration.builders import calibrate, calibration_set
from tf_records import storage

VERSION_3_LABELS = {
    "scales": [1.0, 1.0],
    "offsets": [0.0, 0.0],
    "thresholds": [0.5, 0.5],
    "prior": [0.5, 0.5],
    "commonest": [True, False],
    "target_accuracy": 0.95,
    "review_below": 2.0,
    "flag_above": 0.0,
    "review_share": None,
    "target_recall": {"a": 0.9},
    "recall_bars": [0.15, 2.0],
    "ladder": [[0.95, 0.0]],
    "more_cases": None,
    "outlook": {"cases": 0, "share": None, "accuracy": None, "missed": {}},
}


def loaded(stored, task_name):
    stored = json.loads(json.dumps(stored))
    return storage.from_json(stored, TASKS[task_name].calibration_type, "model.json")


@pytest.mark.parametrize("name", TASKS)
def test_a_calibration_is_the_same_once_stored(name, tmp_path):
    task, random = TASKS[name](["a", "b"]), np.random.default_rng(0)
    targets = np.eye(2, dtype=np.float32)[random.integers(2, size=60)][:, : task.outputs]
    truth = Truth(targets, np.ones_like(targets))
    scores = (3 * targets + random.normal(size=targets.shape)).astype(np.float32)
    (costs := tmp_path / "costs.csv").write_text("truth,answer,cost\n*,*,5\n*,review,1\n")
    cases = calibration_set(scores, None, truth, truth)
    calibration = calibrate(task, cases, costs=costs, review_share=0.2, target_recall="a:0.5")
    assert loaded(storage.to_json(calibration), name) == calibration


@pytest.mark.parametrize(
    ("name", "costs"),
    [
        ("one_label", {"mistakes": [[0.0, 1.0], [9.0, 0.0]], "review": [0.85, 0.85]}),
        ("several_labels", {"missed": [1.0, 9.0], "added": [9.0, 1.0], "review": 1.7}),
    ],
)
def test_version_3_keeps_its_costs_and_recalls(name, costs):
    calibration = loaded(current_calibration(VERSION_3_LABELS | {"costs": costs}), name)
    probabilities = np.array([[0.99, 0.01], [0.89, 0.11], [0.2, 0.8], [0.1, 0.9]])
    given, _, unsure, _ = calibration.decide(probabilities)
    assert given.argmax(axis=1).tolist() == [0, 1, 1, 1]
    # The second is worth a review, and the third might be a missed "a".
    assert unsure.tolist() == [False, True, True, False]
