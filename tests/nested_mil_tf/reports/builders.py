"""Made-up results, and evaluations of them."""

import io
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy import special

from nested_mil_tf.reports.evaluate.evaluation import Evaluation
from nested_mil_tf.reports.metrics import all_metrics
from nested_mil_tf.reports.outcomes import target_outcome
from nested_mil_tf.reports.promises import check_promise
from nested_mil_tf.tasks.base import Results
from tests.nested_mil_tf.builders import describe, model_without_members, with_target
from tf_records.bag import Photo

BAGS, CLASSES = 80, 4
LEADERBOARD = [
    {"candidate": "resnet18", "held_out_bags": 40, "score": -0.25, "accuracy": 0.9},
    {"candidate": "vgg16", "held_out_bags": 40, "score": -0.5, "accuracy": 0.8},
]


def photo(sub_bag, grey):
    encoded = io.BytesIO()
    Image.new("RGB", (64, 48), (grey,) * 3).save(encoded, "JPEG")
    return Photo(sub_bag, encoded.getvalue(), f'"{grey}".jpg', "a test")


def results_and_model(targets, probabilities, multi_label, known=None):
    """Results and their model; every fourth bag lacks the second sub-bag."""
    count, classes = targets.shape
    model = model_without_members(
        describe(2, classes, "several_labels" if multi_label else "one_label")
    )
    given, confidence, *_ = model.calibration.decide(probabilities)
    present = np.stack([np.ones(count, bool), np.arange(count) % 4 > 0], axis=1)
    known = np.ones_like(targets) if known is None else known
    review = confidence < 0.6
    bags = np.arange(count)
    return Results(
        bags, targets, known, present, probabilities, given, confidence, review, bags
    ), model


def single_label(seed=0):
    random = np.random.default_rng(seed)
    targets = np.eye(CLASSES)[random.choice(CLASSES, BAGS, p=[0.5, 0.25, 0.15, 0.1])]
    return targets, special.softmax(1.5 * targets + random.normal(size=targets.shape), axis=1)


def assert_figures(found, **expected):
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def scored(
    records, classes, targets, probabilities, present=None, threshold=0.8, multi_label=False
):
    """A model of sub-bags view0, view1, ... and its results."""
    present = np.ones((len(targets), 1), bool) if present is None else np.array(present, bool)
    sub_bags = [f"view{index}" for index in range(present.shape[1])]
    task = "several_labels" if multi_label else "one_label"
    schema = with_target(replace(records.schema, sub_bags=sub_bags), classes=classes, task=task)
    model = replace(model_without_members(schema, 0.9, threshold), trained_on=records.info)
    probabilities, targets = np.array(probabilities), np.array(targets, float)
    given, confidence, *_ = model.calibration.decide(probabilities)
    known, bags = np.ones_like(targets), np.arange(len(targets))
    results = Results(
        bags,
        targets,
        known,
        present,
        probabilities,
        given,
        confidence,
        confidence < threshold,
        bags,
    )
    return model, results


def two_classes(records, sure=(12, 1), unsure=(3, 4), **options):
    """Every answer is "dent": so many right and wrong at confidence 0.9, then at 0.6."""
    truth = np.repeat([0, 1, 0, 1], [*sure, *unsure])
    dent = np.repeat([0.9, 0.6], [sum(sure), sum(unsure)])
    return scored(records, ["dent", "crack"], np.eye(2)[truth], np.c_[dent, 1 - dent], **options)


def evaluated(records, model, results, flags, training=None, mistakes=(), **changes):
    metrics = {"split": "test", "protocol": "every_photo", "seen_in_training": False}
    metrics |= all_metrics(results, model) | changes
    training = {"leaderboard": LEADERBOARD, "phases": []} if training is None else training
    grouped = SimpleNamespace(group_numbers=np.arange(results.bags.max() + 1))
    outcome = target_outcome(model, grouped, results.bags, results, flags)
    in_use, was_seen = metrics.get("promise_in_use"), metrics["seen_in_training"]
    metrics["promise"] = check_promise(model, outcome, results, in_use, was_seen)
    return Evaluation(model, records, results, outcome, metrics, training, mistakes)
