"""Each learner's mathematics, against scikit-learn or a few lines of NumPy."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from scipy import special
from sklearn.linear_model import LogisticRegression, Ridge

from nested_mil_tf.learners import centred_rows, greedy_trees, kernel, linear, rows, trees
from nested_mil_tf.learners.feature_pooling import FeaturePooling
from nested_mil_tf.learners.forward import ForwardInTime
from nested_mil_tf.learners.learning_curve import ridge_scores
from nested_mil_tf.learners.linear_problem import LinearProblem
from nested_mil_tf.learners.principal_axes import principal_axes
from nested_mil_tf.learners.tree_growing import grow_trees
from tests.nested_mil_tf.builders import normal
from tests.nested_mil_tf.learners.builders import accuracy, class_targets, drawn_targets, halves
from tf_records.splitting.folds import FoldAssignment


@pytest.mark.parametrize("shape", [(200, 6), (40, 90)], ids=["tall", "wide"])
def test_each_folds_linear_model_is_scikit_learns_at_the_same_penalty(shape):
    features = normal(*shape) + 3
    targets = drawn_targets((features - 3)[:, :3] * 2)
    labels, folds = targets.truth.targets.argmax(axis=1), halves(len(features))
    problem = LinearProblem.of(features, targets, folds, axis_count=10)
    scores = problem.scores(problem.solve(0.5, problem.first_guess(), tolerance=1e-7))
    strength = 0.5 * problem.curvature * problem.squared_length
    peer = LogisticRegression(C=1 / strength, tol=1e-8, max_iter=2000)
    for found, train in zip(scores, [folds[0][0], folds[1][0], slice(None)], strict=True):
        expected = peer.fit(features[train], labels[train]).predict_proba(features)
        np.testing.assert_allclose(special.softmax(found, axis=1), expected, atol=5e-3)


def test_a_folds_solution_owes_nothing_to_the_labels_that_it_holds_out():
    features, labels = normal(60, 80), np.arange(60) // 2 % 3
    problem = LinearProblem.of(features, class_targets(labels, 3), halves(60), axis_count=10)
    labels[1::2] = 0
    relabelled = replace(problem, targets=class_targets(labels, 3).for_each_model(halves(60)))
    first, second = (each.solve(1, problem.first_guess(), 1e-3) for each in (problem, relabelled))
    assert np.array_equal(first[0], second[0])
    assert not np.allclose(first[1], second[1], atol=0.01)


def test_noise_gets_a_stronger_penalty_than_a_clear_signal():
    features = normal(200, 30)

    def length_of_kernel(logits):
        fit = linear.LinearLearner().fit(features, drawn_targets(logits), halves(200))
        return np.linalg.norm(fit.model.kernel)

    assert length_of_kernel(20 * features[:, :2]) > 5 * length_of_kernel(np.zeros((200, 2)))


def test_many_classes_learn_from_the_features_that_the_penalty_was_not_chosen_on(monkeypatch):
    monkeypatch.setattr(linear, "_FEWEST_AXES_TO_CHOOSE_ON", 2)
    monkeypatch.setattr(linear, "_ROWS_AN_AXIS_TO_CHOOSE_ON", 1000)
    features = normal(400, 8) * np.float32([3, 3, 1, 1, 1, 1, 1, 1])
    labels = features[:, -3:].argmax(axis=1)
    fit = linear.LinearLearner().fit(features, class_targets(labels, 3), halves(400))
    assert accuracy(fit.out_of_fold, labels) > 0.85


def test_rows_too_many_to_hold_are_read_once_in_blocks_and_give_the_same_model(monkeypatch):
    features = normal(3000, 20) * np.geomspace(3, 0.1, 20, dtype=np.float32) + 5
    targets = drawn_targets(features[:, 4:7] - 5)
    expected = linear.LinearLearner().fit(features, targets, halves(3000)).model(features)
    monkeypatch.setattr(centred_rows, "MOST_FLOATS", 1000)
    monkeypatch.setattr(rows, "_FLOATS_A_BLOCK", 10_000)
    sizes = []

    def compute(numbers):
        sizes.append(len(numbers))
        return features[numbers]

    lazy = rows.LazyRows(features.shape, compute)
    found = linear.LinearLearner().fit(lazy, targets, halves(3000)).model(features)
    np.testing.assert_allclose(found, expected, atol=0.05)
    assert max(sizes) < 1000
    assert 3000 < sum(sizes) < 4000


def test_principal_axes_are_the_singular_vectors_and_leave_out_what_does_not_vary():
    centred = (normal(200, 8) * 2 ** np.arange(8, dtype=np.float32)) @ normal(8, 50, seed=1)
    _, singular_values, expected = np.linalg.svd(centred, full_matrices=False)
    for count, found_count in [(5, 5), (20, 8), (60, 8)]:
        axes, squares = principal_axes(centred, count, rounds=1)
        np.testing.assert_allclose(axes.T @ axes, np.eye(found_count), atol=1e-3)
        np.testing.assert_allclose(np.abs(expected[:3] @ axes[:, :3]), np.eye(3), atol=0.01)
        np.testing.assert_allclose(squares[:3], singular_values[:3] ** 2, rtol=0.01)
    assert principal_axes(np.zeros((9, 50), np.float32), 5, rounds=1).axes.shape == (50, 0)


def test_the_learning_curves_ridge_regression_is_scikit_learns():
    features, answers = normal(40, 30).astype(float) + 1, normal(40, 2, seed=1) + 3
    train, held_out = halves(40)[0]
    expected = Ridge(2.0).fit(features[train], answers[train]).predict(features[held_out])
    found = ridge_scores(features @ features.T, answers, (train, held_out), 2.0)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_trees_learn_what_no_line_can_on_arrays_and_in_a_graph():
    features = np.sign(normal(400, 3))
    either = features[:, 0] * features[:, 1]
    targets = drawn_targets(np.column_stack([4 * either, -4 * either]))
    model, out_of_fold, _ = trees.TreeLearner(seed=0).fit(features, targets, halves(400))
    assert accuracy(out_of_fold, either < 0) > 0.95
    assert np.array_equal(model(features).argmax(axis=1), either < 0)
    np.testing.assert_allclose(model(tf.constant(features)), model(features), atol=1e-4)


def test_lightgbms_trees_as_arrays_give_its_own_scores():
    features = normal(400, 3)
    targets = drawn_targets(4 * np.sign(features) * np.sign(features[:, :1] - 0.5))
    booster = greedy_trees._Booster(features, targets, halves(400), seed=0)
    for _ in range(3):
        booster.add_round()
    expected = booster._models[-1].predict(features, num_iteration=40, raw_score=True)
    model = booster.served_model(rounds=2)
    np.testing.assert_allclose(model(features), expected + targets.prior(), atol=1e-4)
    np.testing.assert_allclose(model(tf.constant(features)), model(features), atol=1e-4)


@pytest.mark.parametrize("rows", [12, 200])
def test_lightgbm_gives_the_prior_where_nothing_can_be_split(rows):
    features = normal(rows, 2) * (rows < 20)
    targets = class_targets(np.arange(rows) % 3 // 2)
    fit = greedy_trees.GreedyTreeLearner().fit(features, targets, halves(rows))
    np.testing.assert_allclose(fit.model(features) - targets.prior(), 0, atol=0.1)


def test_a_leaf_is_the_weighted_mean_of_ten_or_more_rows_that_its_model_may_learn_from():
    random = np.random.default_rng(0)
    features, steps = normal(500, 4), normal(2, 500, 3, seed=1)
    weights = (random.random((2, 500)) * (random.random((2, 500)) < 0.6)).astype(np.float32)
    grown, scores = grow_trees(features.T.copy(), steps, weights, random)
    np.testing.assert_allclose(trees._served_model([grown], np.zeros(3))(features), scores[-1])
    for model in range(2):
        values, leaves = np.unique(scores[model], axis=0, return_inverse=True)
        assert len(values) > 4
        for leaf, value in enumerate(values):
            in_leaf = weights[model] * (leaves == leaf)
            assert np.count_nonzero(in_leaf) >= 10
            np.testing.assert_allclose(value, np.average(steps[model], 0, in_leaf), atol=1e-5)


def test_the_kernel_model_finds_a_ring_and_is_a_sum_of_gaussians():
    features, new = normal(400, 2), normal(20, 2, seed=1)
    outside = 6 * (np.linalg.norm(features, axis=1) - 1.2)
    targets = drawn_targets(np.column_stack([-outside, outside]))
    model, out_of_fold, _ = kernel.KernelLearner(features[:100]).fit(features, targets, halves(400))
    assert accuracy(out_of_fold, outside > 0) > 0.9
    distances = np.square(new[:, None] - features[:100]).sum(axis=-1)
    expected = np.exp(-0.5 * distances / features.var(axis=0).sum()) @ model.weights + model.bias
    np.testing.assert_allclose(model(tf.constant(new)), expected + new @ model.slopes, atol=0.02)


def test_a_landmark_is_the_mean_of_five_neighbours_in_what_they_all_have():
    cases = normal(3, 5, 4) + np.float32([0, 50, 100])[:, None, None]
    cases[0, 1:, 2] = 0
    found = kernel.averaged_landmarks(cases.reshape(15, 4), np.random.default_rng(0))
    expected = cases.mean(axis=1)
    expected[0, 2] = 0
    np.testing.assert_allclose(found[found[:, 0].argsort()], expected, atol=1e-4)


@pytest.mark.parametrize("learner", [linear.LinearLearner(), trees.TreeLearner()])
def test_forward_in_time_a_learner_chooses_nothing_by_later_periods(learner):
    random = np.random.default_rng(0)
    features = random.normal(size=(120, 6)).astype(np.float32)
    labels = (features[:, 0] + random.normal(0, 0.5, 120) > 0).astype(int)
    scrambled = np.append(labels[:80], 1 - labels[80:])
    folds = FoldAssignment(np.arange(120) // 40, is_forward=True).of_rows(np.arange(120))

    def middle_period(learner, labels):
        fit = learner.fit(features, class_targets(labels), folds)
        return fit.out_of_fold.scores_of(np.arange(40, 80))

    forward = ForwardInTime(learner)
    assert np.array_equal(middle_period(forward, labels), middle_period(forward, scrambled))
    assert not np.allclose(middle_period(learner, labels), middle_period(learner, scrambled))


def test_a_summary_is_the_bags_mean_beside_each_sub_bags():
    features, summary = normal(4, 5), FeaturePooling(normal(5, seed=1), normal(5, seed=2))
    unit = (features - summary.mean) * summary.gain
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    found = summary.of_bags(features, tf.constant([[[0, 1], [2, -1]], [[-1, -1], [3, -1]]]))
    apart = np.array([[unit[:2].mean(axis=0), unit[2]], [np.zeros(5), unit[3]]]) / np.sqrt(2)
    expected = np.hstack([[unit[:3].mean(axis=0), unit[3]], apart.reshape(2, -1)])
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert summary.width(2) == found.shape[1]
