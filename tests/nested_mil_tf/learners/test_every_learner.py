"""The contract that every learner keeps, with every task."""

import importlib
import inspect
import pkgutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from nested_mil_tf import learners
from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.learners.class_names import ClassNameLearner, zero_shot_model
from nested_mil_tf.learners.forward import ForwardInTime
from nested_mil_tf.learners.greedy_trees import GreedyTreeLearner
from nested_mil_tf.learners.kernel import KernelLearner
from nested_mil_tf.learners.linear import LinearLearner
from nested_mil_tf.learners.rows import LazyRows
from nested_mil_tf.learners.self_training import SelfTraining
from nested_mil_tf.learners.stack_weights import StackLearner
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.learners.trees import TreeLearner
from nested_mil_tf.tasks import TASKS
from tests.nested_mil_tf.learners.builders import accuracy, class_targets, halves
from tf_records.splitting.folds import FoldAssignment, held_out_rows

ROWS, WIDTH = 90, 4


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def every_learner(features, outputs):
    """Returns each learner by name, with the features in the shape that it takes."""
    zero_shot = zero_shot_model(normal(features.shape[1], outputs, seed=1), features)
    experts = features[:, : features.shape[1] // outputs * outputs].reshape(
        len(features), -1, outputs
    )
    return {
        "LinearLearner": (LinearLearner(), features),
        "TreeLearner": (TreeLearner(), features),
        "GreedyTreeLearner": (GreedyTreeLearner(), features),
        "KernelLearner": (KernelLearner(normal(10, features.shape[1], seed=2)), features),
        "ClassNameLearner": (ClassNameLearner(zero_shot, keeps_unseen_classes=True), features),
        "ForwardInTime": (ForwardInTime(LinearLearner()), features),
        "SelfTraining": (SelfTraining(LinearLearner(), normal(*features.shape, seed=3)), features),
        "StackLearner": (StackLearner(np.zeros(outputs), range(experts.shape[1])), experts),
    }


NAMES = list(every_learner(normal(ROWS, WIDTH), 2))


def learnable_targets(task_name, features):
    """Returns targets that the first features decide."""
    task = TASKS[task_name](["a", "b"])
    if task_name == "amount":
        values = features[:, :1]
    elif task_name == "several_labels":
        values = features[:, :2] > 0
    else:
        values = np.eye(2)[features[:, :2].argmax(axis=1)]
    return Targets.unweighted(task, Truth(values.astype(np.float32), np.ones(values.shape, "f4")))


def test_no_learner_is_left_out():
    found = set()
    for module in pkgutil.iter_modules(learners.__path__, "nested_mil_tf.learners."):
        for name, member in inspect.getmembers(importlib.import_module(module.name)):
            if getattr(member, "__module__", "") == module.name and hasattr(member, "fit"):
                found.add(name)
    assert found - {"Learner"} == set(NAMES)


@pytest.mark.parametrize("task_name", TASKS)
@pytest.mark.parametrize("name", NAMES)
def test_it_learns_and_its_scores_are_those_of_its_folds_models(name, task_name):
    targets = learnable_targets(task_name, normal(ROWS, WIDTH))
    learner, features = every_learner(normal(ROWS, WIDTH), targets.task.outputs)[name]
    folds = halves(ROWS)
    if name == "ForwardInTime":
        folds = FoldAssignment(np.arange(ROWS) // 30, is_forward=True).of_rows(np.arange(ROWS))
    given = features.copy()
    model, out_of_fold, fold_models = learner.fit(features, targets, folds)

    assert np.array_equal(features, given)
    assert np.array_equal(out_of_fold.bags, held_out_rows(folds))
    assert out_of_fold.scores.dtype == np.float32
    held_out = targets.of_rows(out_of_fold.bags)
    constant_loss = held_out.validation_loss(np.tile(targets.prior(), (len(out_of_fold.bags), 1)))
    assert held_out.validation_loss(out_of_fold.scores) < 0.9 * constant_loss
    assert (
        held_out.validation_loss(np.asarray(model(features[out_of_fold.bags])))
        < 0.9 * constant_loss
    )
    assert len(fold_models) in (0, len(folds))
    for fold_model, (_, rows) in zip(fold_models, folds, strict=False):
        np.testing.assert_allclose(
            fold_model(features[rows]), out_of_fold.scores_of(rows), atol=2e-3
        )


@pytest.mark.parametrize("name", NAMES)
def test_out_of_fold_scores_know_nothing_of_their_own_labels(name):
    labels = np.random.default_rng(0).integers(2, size=300)
    learner, features = every_learner(normal(300, 100), 2)[name]
    fit = learner.fit(features, class_targets(labels), halves(300))
    assert abs(accuracy(fit.out_of_fold, labels) - 0.5) < 0.09


@pytest.mark.parametrize("name", NAMES)
def test_it_fits_without_folds_and_again_to_the_same_model(name):
    targets = learnable_targets("one_label", normal(ROWS, WIDTH))
    learner, features = every_learner(normal(ROWS, WIDTH), 2)[name]
    first, again = (np.asarray(learner.fit(features, targets, []).model(features)) for _ in "12")
    assert np.array_equal(first, again)
    assert np.mean(first.argmax(axis=1) == targets.truth.targets.argmax(axis=1)) > 0.8


@pytest.mark.parametrize("name", NAMES)
def test_rows_count_by_their_weights(name):
    targets = learnable_targets("one_label", normal(ROWS, WIDTH))
    learner, features = every_learner(normal(ROWS, WIDTH), 2)[name]
    labels = targets.truth.targets.argmax(axis=1)
    contradicted = class_targets(np.append(labels, 1 - labels))
    contradicted = replace(contradicted, weights=np.repeat([1, 0.01], ROWS))
    model = learner.fit(np.concatenate([features, features]), contradicted, []).model
    assert np.mean(np.asarray(model(features)).argmax(axis=1) == labels) > 0.8


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"StackLearner"}))
def test_rows_that_are_computed_on_demand_give_the_same_fit(name):
    targets = learnable_targets("one_label", normal(ROWS, WIDTH))
    learner, features = every_learner(normal(ROWS, WIDTH), 2)[name]
    lazy = LazyRows(features.shape, features.__getitem__)
    expected, found = (learner.fit(rows, targets, halves(ROWS)) for rows in (features, lazy))
    assert np.array_equal(found.out_of_fold.scores, expected.out_of_fold.scores)


def test_self_training_finds_what_a_few_labels_only_hint_at():
    labels = np.arange(1000) % 2
    features = normal(1000, 100) + np.float32(0.5 * labels[:, None] - 0.25)
    few = features[:6], class_targets(labels[:6])
    accuracies = []
    for learner in (LinearLearner(), SelfTraining(LinearLearner(), features[6:500])):
        model = learner.fit(*few, []).model
        accuracies.append(np.mean(model(features[500:]).argmax(axis=1) == labels[500:]))
    assert accuracies[1] > accuracies[0] + 0.03


def test_fitting_needs_no_tensorflow_or_scikit_learn_and_writes_no_file(tmp_path):
    script = f"""
import os, sys
from {__name__} import ROWS, TASKS, WIDTH, every_learner, halves, learnable_targets, normal
os.chdir(sys.argv[1])
for task_name in TASKS:
    targets = learnable_targets(task_name, normal(ROWS, WIDTH))
    for learner, features in every_learner(normal(ROWS, WIDTH), targets.task.outputs).values():
        if type(learner).__name__ != "GreedyTreeLearner":  # LightGBM imports scikit-learn.
            learner.fit(features, targets, halves(ROWS))
sys.exit("tensorflow" in sys.modules or "sklearn" in sys.modules)
"""
    subprocess.check_call([sys.executable, "-c", script, tmp_path])
    assert not list(tmp_path.iterdir())
