import numpy as np
import pytest
import tensorflow as tf
from scipy import special
from sklearn.linear_model import LogisticRegression

from nested_mil_tf.learners import kernel, linear, trees
from nested_mil_tf.learners.objective import Objective
from nested_mil_tf.learners.stack import Mix
from nested_mil_tf.learners.summary import Summary
from nested_mil_tf.learners.weighing import weigh
from nested_mil_tf.tasks.base import Truth
from nested_mil_tf.tasks.one_label import OneLabel
from tests.nested_mil_tf.builders import normal


def drawn(logits, seed=0):
    """An objective whose labels follow these logits, and the labels."""
    labels = (logits + np.random.default_rng(seed).gumbel(size=logits.shape)).argmax(axis=1)
    targets = np.eye(logits.shape[1], dtype=np.float32)[labels]
    return Objective.of(OneLabel(range(logits.shape[1])), Truth(targets, 0 * targets + 1)), labels


def halves(count):
    rows = np.arange(count)
    return [(rows[::2], rows[1::2]), (rows[1::2], rows[::2])]


@pytest.mark.parametrize("shape", [(200, 6), (40, 90)], ids=["tall", "wide"])
def test_the_linear_model_is_scikit_learns_at_the_same_penalty(shape, monkeypatch):
    features = normal(*shape) + 3
    objective, labels = drawn((features - 3)[:, :3] * 2)
    solve, penalties = linear._Problem.solved, []

    def watched(problem, penalty, *rest):
        penalties.append(penalty)
        return solve(problem, penalty, *rest)

    monkeypatch.setattr(linear._Problem, "solved", watched)
    model = linear.fit_linear(features, objective, halves(len(features))).model
    peer = LogisticRegression(C=1 / penalties[-1], tol=1e-8, max_iter=2000).fit(features, labels)
    found = special.softmax(model(features), axis=1)
    np.testing.assert_allclose(found, peer.predict_proba(features), atol=5e-3)


@pytest.mark.parametrize("fit", [linear.fit_linear, trees.fit_trees])
def test_held_out_scores_know_nothing_of_their_own_labels(fit):
    features = normal(300, 100)
    objective, labels = drawn(np.zeros((300, 2)))
    scores = fit(features, objective, halves(300))[1]
    assert abs((scores.argmax(axis=1) == labels).mean() - 0.5) < 0.09


def test_trees_learn_what_no_line_can_and_the_graph_walks_them_as_scikit_learn_does():
    features = np.sign(normal(400, 3))
    either = features[:, 0] * features[:, 1]
    objective, _ = drawn(np.column_stack([4 * either, -4 * either]))
    model, scores, _ = trees.fit_trees(features, objective, halves(400), seed=0)
    assert (scores.argmax(axis=1) == (either < 0)).mean() > 0.95
    grown, new = trees._boosted(features, objective, objective.prior(), 0), normal(30, 3, seed=1)
    expected = model.bias + sum(next(grown).predict(new) for _ in model.features)
    np.testing.assert_allclose(model(tf.constant(new)), expected, atol=1e-4)


def test_the_kernel_model_finds_a_ring_and_is_a_sum_of_gaussians():
    features, new = normal(400, 2), normal(20, 2, seed=1)
    outside = 6 * (np.linalg.norm(features, axis=1) - 1.2)
    objective, _ = drawn(np.column_stack([-outside, outside]))
    model, scores, _ = kernel.fit_kernel(features, objective, halves(400), features[:100])
    assert (scores.argmax(axis=1) == (outside > 0)).mean() > 0.9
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


def test_offsets_make_up_for_an_expert_that_leans_one_way():
    evidence = 1.5 * normal(1500, 3)
    objective, _ = drawn(evidence)
    weighed = weigh(
        (evidence + np.float32([2, 0, -2]))[None], [0], np.zeros(3), objective, halves(1500)
    )
    np.testing.assert_allclose([*weighed.weights, *weighed.offsets], [1, -2, 0, 2], atol=0.25)


def test_weights_add_independent_evidence_and_drop_noise():
    first, second, noise = (1.5 * normal(3000, 3, seed=seed) for seed in range(3))
    objective, _ = drawn(first + second)
    experts = np.stack([first, 2 * second, noise, first + second])
    weighed = weigh(experts, [0, 1, 2], np.zeros(3), objective, halves(3000))
    np.testing.assert_allclose(weighed.weights, [1, 0.5, 0, 0], atol=0.08)
    assert weighed.loss < weigh(experts, [0], np.zeros(3), objective, halves(3000)).loss


def test_the_mix_follows_what_each_case_has():
    weights, prior = np.float32([[0.5, 0.7], [1.2, 0], [0, 0.9]]), np.float32([1, -1])
    mix = Mix(weights, prior, np.float32([1, 4, 2]), np.float32([[3, 0], [0, 0], [0, 7]]))
    experts = normal(2, 4, 2)
    blank = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], bool)
    scores, factor = mix(list(experts), np.array([True, True, True, False]), blank)
    expected = prior + np.einsum("be,ebo->bo", weights[[0, 0, 1, 2]], experts - prior)
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    np.testing.assert_allclose(factor, [1, 2, 2, 3], atol=1e-6)


def test_a_summary_is_the_bags_mean_beside_each_sub_bags():
    features, summary = normal(4, 5), Summary(normal(5, seed=1), normal(5, seed=2))
    unit = (features - summary.mean) * summary.gain
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    found = summary.of_bags(features, tf.constant([[[0, 1], [2, -1]], [[-1, -1], [3, -1]]]))
    apart = np.array([[unit[:2].mean(axis=0), unit[2]], [np.zeros(5), unit[3]]]) / np.sqrt(2)
    expected = np.hstack([[unit[:3].mean(axis=0), unit[3]], apart.reshape(2, -1)])
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert summary.width(2) == found.shape[1]
