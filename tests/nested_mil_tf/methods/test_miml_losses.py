import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.methods.miml.losses import logistic_loss, ranking_loss, square_loss
from nested_mil_tf.methods.miml.privileged import BothStreams, privileged_loss
from tests.nested_mil_tf.builders import normal, tiny_config

BAGS, CLASSES, LAMBDA = 60, 7, 0.3
SCORES, SLACK = normal(BAGS, CLASSES), normal(BAGS, CLASSES, seed=1)
TARGETS = np.float32(normal(BAGS, CLASSES, seed=2) > 0.4)
TARGETS[0], TARGETS[1] = 0, 1
KNOWN = np.float32(normal(BAGS, CLASSES, seed=3) > -1.2)
HAS_PRIVILEGED = np.float32(np.arange(BAGS) % 5 > 0)
DRAWS = np.random.default_rng(4).random((2, BAGS, CLASSES + 1), np.float32)


def square(scores):
    return square_loss(scores, TARGETS, KNOWN)


def ranking(scores):
    return ranking_loss(scores, TARGETS, KNOWN, tf.constant(DRAWS))


def numpy_square():
    """Each bag's loss, its gradient, and the labels involved."""
    errors = KNOWN * (SCORES - np.where(TARGETS > 0, 1, -1))
    return (errors**2).sum(axis=1), 2 * errors, KNOWN


def numpy_ranking():
    """The same for equation 11, sampling label by label; the last label is the threshold."""
    losses, (gradients, involved) = np.zeros(BAGS), np.zeros((2, BAGS, CLASSES + 1))
    for bag in range(BAGS):
        scores = [*SCORES[bag], 0]
        relevant = [*np.flatnonzero(KNOWN[bag] * TARGETS[bag]), CLASSES]
        irrelevant = {*np.flatnonzero(KNOWN[bag] * (1 - TARGETS[bag])), CLASSES}
        picked = relevant[DRAWS[0, bag, relevant].argmax()]
        involved[bag, picked] = 1
        order = sorted(irrelevant - {picked}, key=DRAWS[1, bag].__getitem__)
        for v, other in enumerate(order, 1):
            if (hinge := 1 + scores[other] - scores[picked]) > 0:
                weight = sum(1 / i for i in range(1, len(order) // v + 1))
                losses[bag], involved[bag, other] = weight * hinge, 1
                gradients[bag, [other, picked]] = weight, -weight
                break
    return losses, gradients[:, :-1], involved[:, :-1]


LOSSES = pytest.mark.parametrize(
    ("loss", "reference"), [(square, numpy_square), (ranking, numpy_ranking)]
)


def privileged(loss, slack_learns, slack_output="bag"):
    """The named values, and the gradients for the two streams' outputs."""
    scores, slack = tf.Variable(SCORES), tf.Variable(SLACK)
    config = tiny_config("miml", slack_lambda=LAMBDA, slack_output=slack_output)
    with tf.GradientTape() as tape:
        both = BothStreams(loss(scores), 1 * slack, tf.constant(HAS_PRIVILEGED))
        values = privileged_loss(lambda *_: both, config, slack_learns)(None, None)
    return values, *tape.gradient(values["loss"], [scores, slack])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@LOSSES
def test_the_loss_and_its_gradient_equal_numpy(loss, reference):
    scores = tf.Variable(SCORES)
    with tf.GradientTape() as tape:
        found = loss(scores)
    losses, gradients, involved = reference()
    assert_close(found.values.numpy().sum(axis=1), losses)
    assert_close(tape.gradient(found.values, scores), gradients)
    assert_close(found.involved, involved)


def test_labels_ranked_with_a_margin_cost_nothing():
    assert not ranking(tf.constant(2.2 * TARGETS - 1.1)).values.numpy().any()


@LOSSES
def test_equations_10_and_12_scale_the_tasks_gradient_and_leave_the_slack(loss, reference):
    losses, gradients, involved = reference()
    gaps = HAS_PRIVILEGED * (losses - (SLACK * involved).sum(axis=1))
    values, for_scores, for_slack = privileged(loss, slack_learns=False)
    assert_close(values["loss"], losses + LAMBDA * gaps**2)
    assert_close(for_scores, (1 + 2 * LAMBDA * gaps)[:, None] * gradients)
    assert_close(values["reversed_gradient_share"], 1 + 2 * LAMBDA * gaps < 0)
    assert for_slack is None


@LOSSES
def test_the_slack_stream_learns_the_other_streams_loss(loss, reference):
    losses, _, involved = reference()
    gaps = HAS_PRIVILEGED * (losses - (SLACK * involved).sum(axis=1))
    values, _, for_slack = privileged(loss, slack_learns=True)
    assert_close(values["loss_of_zero"], HAS_PRIVILEGED * losses**2)
    assert_close(values["loss"], gaps**2)
    assert_close(for_slack, -2 * gaps[:, None] * involved)


def test_equation_10_label_by_label():
    losses, gradients, _ = numpy_square()
    gaps = HAS_PRIVILEGED[:, None] * KNOWN * ((gradients / 2) ** 2 - SLACK)
    values, for_scores, _ = privileged(square, slack_learns=False, slack_output="label")
    assert_close(values["loss"], losses + LAMBDA * (gaps**2).sum(axis=1))
    assert_close(for_scores, (1 + 2 * LAMBDA * gaps) * gradients)


def test_the_logistic_loss_is_binary_cross_entropy():
    random = np.random.default_rng(0)
    scores = random.normal(size=(4, 3)).astype(np.float32)
    targets, known = (random.random((2, 4, 3)) < 0.6).astype(np.float32)
    chance = 1 / (1 + np.exp(-scores))
    expected = -known * np.log(np.where(targets, chance, 1 - chance))
    np.testing.assert_allclose(logistic_loss(scores, targets, known).values, expected, atol=1e-6)
