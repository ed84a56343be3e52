"""Each learner's mathematics, against scikit-learn or a few lines of NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special
from sklearn.linear_model import LogisticRegression

from nested_mil_tf.learners import kernel, linear, trees
from nested_mil_tf.learners.feature_pooling import FeaturePooling
from nested_mil_tf.learners.forward import ForwardInTime
from tests.nested_mil_tf.builders import normal
from tests.nested_mil_tf.learners.builders import accuracy, class_targets, drawn_targets, halves
from tf_records.splitting.folds import FoldAssignment


@pytest.mark.parametrize("shape", [(200, 6), (40, 90)], ids=["tall", "wide"])
def test_the_linear_model_is_scikit_learns_at_the_same_penalty(shape, monkeypatch):
    features = normal(*shape) + 3
    targets = drawn_targets((features - 3)[:, :3] * 2)
    solve, penalties = linear._solve, []

    def watched(problem, penalty, *rest):
        penalties.append(penalty)
        return solve(problem, penalty, *rest)

    monkeypatch.setattr(linear, "_solve", watched)
    model = linear.LinearLearner().fit(features, targets, halves(len(features))).model
    peer = LogisticRegression(C=1 / penalties[-1], tol=1e-8, max_iter=2000)
    peer.fit(features, targets.truth.targets.argmax(axis=1))
    found = special.softmax(model(features), axis=1)
    np.testing.assert_allclose(found, peer.predict_proba(features), atol=5e-3)


def test_trees_learn_what_no_line_can_and_the_graph_walks_them_as_scikit_learn_does():
    features = np.sign(normal(400, 3))
    either = features[:, 0] * features[:, 1]
    targets = drawn_targets(np.column_stack([4 * either, -4 * either]))
    model, out_of_fold, _ = trees.TreeLearner(seed=0).fit(features, targets, halves(400))
    assert accuracy(out_of_fold, either < 0) > 0.95
    grown, new = trees._boost(features, targets, targets.prior(), 0), normal(30, 3, seed=1)
    expected = model.bias + sum(next(grown).predict(new) for _ in model.features)
    np.testing.assert_allclose(model(tf.constant(new)), expected, atol=1e-4)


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
