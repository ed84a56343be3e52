import numpy as np

from nested_mil_tf.learners.stack import Mix
from nested_mil_tf.learners.stack_weights import StackLearner
from tests.nested_mil_tf.builders import normal
from tests.nested_mil_tf.learners.builders import drawn_targets, halves


def test_offsets_make_up_for_an_expert_that_leans_one_way():
    evidence = 1.5 * normal(1500, 3)
    leaning = evidence + np.float32([2, 0, -2])
    learner = StackLearner(np.zeros(3), used=[0])
    model = learner.fit(leaning[:, None], drawn_targets(evidence), halves(1500)).model
    np.testing.assert_allclose([*model.weights, *model.offsets], [1, -2, 0, 2], atol=0.25)


def test_weights_add_independent_evidence_and_drop_noise():
    first, second, noise = (1.5 * normal(3000, 3, seed=seed) for seed in range(3))
    targets = drawn_targets(first + second)
    experts = np.stack([first, 2 * second, noise, first + second], axis=1)
    three, one = (
        StackLearner(np.zeros(3), used).fit(experts, targets, halves(3000))
        for used in ([0, 1, 2], [0])
    )
    np.testing.assert_allclose(three.model.weights, [1, 0.5, 0, 0], atol=0.08)
    losses = [targets.validation_loss(fit.out_of_fold.scores) for fit in (three, one)]
    assert losses[0] < losses[1]


def test_the_mix_follows_what_each_case_has():
    weights, prior = np.float32([[0.5, 0.7], [1.2, 0], [0, 0.9]]), np.float32([1, -1])
    blank_losses, offsets = np.float32([[3, 0], [0, 0], [0, 7]]), normal(3, 2, seed=1)
    mix = Mix(weights, prior, np.float32([1, 4, 2]), blank_losses, offsets)
    experts = normal(2, 4, 2)
    blank = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], bool)
    scores, factor = mix(list(experts), np.array([True, True, True, False]), blank)
    expected = prior + np.einsum("be,ebo->bo", weights[[0, 0, 1, 2]], experts - prior)
    np.testing.assert_allclose(scores, expected + offsets[[0, 0, 1, 2]], atol=1e-6)
    np.testing.assert_allclose(factor, [1, 2, 2, 3], atol=1e-6)
