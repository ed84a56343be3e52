import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.methods.miml.boxes import direct_loss, match_regions, pi_pooling
from nested_mil_tf.methods.miml.stream import InstanceScores
from tests.nested_mil_tf.builders import normal


def bands(*spans):
    """Corners of full-width bands, from their top and bottom in sixteenths."""
    return [[top / 16, 0, bottom / 16, 1] for top, bottom in spans]


REGIONS = np.float32([bands((0, 4), (0, 8), (2, 10), (10, 16), (12, 16))] * 2)
# Class 0 has a box with IoUs 1, 0.5 and 0.2, and a thin one that only region 3 touches. Class 1 has
# a thin one inside regions 3 and 4. Class 2 has none, and the second photo is not annotated.
BOXES = np.float32([bands((0, 4), (10, 11), (14, 15)), np.zeros((3, 4))])
BOX_CLASSES = np.float32([np.eye(3)[[0, 0, 1]], np.zeros((3, 3))])
ONE_PHOTO_A_BAG = np.int32([[0, 1, 2, 3, 4, -1], [5, 6, 7, 8, 9, -1]])
SCORES = normal(2, 6, 3)
SCORES[:, 5] = 9


def matches(each_box, members=ONE_PHOTO_A_BAG):
    extras = {"boxes": BOXES, "box_classes": BOX_CLASSES, "annotated": np.float32([1, 0])}
    extras = {name: tf.constant(array) for name, array in extras.items()}
    return match_regions(tf.constant(REGIONS), extras, tf.constant(members), each_box)


def marked(mask):
    """The instances of each class."""
    return [np.flatnonzero(column).tolist() for column in np.transpose(mask)]


def value_and_gradient(function):
    values = tf.Variable(SCORES)
    with tf.GradientTape() as tape:
        found = function(InstanceScores(1 * values, tf.constant(ONE_PHOTO_A_BAG >= 0)))
    return found.numpy(), tape.gradient(found, values).numpy()


@pytest.mark.parametrize(("each_box", "first_class"), [(False, [0, 1]), (True, [0, 1, 3])])
def test_regions_match_from_iou_one_half_or_else_the_best_does(each_box, first_class):
    on_box, clear = matches(each_box)
    assert marked(on_box[0]) == [first_class, [4], []]
    assert marked(clear[0]) == [[4], [0, 1, 2], [0, 1, 2, 3, 4]]
    assert marked(on_box[1]) == marked(clear[1]) == [[], [], []]


def test_boxes_match_only_their_own_photos_regions():
    on_box, _ = matches(False, members=np.int32([[5, 6, 7, 8, 9, 0, 1, 2, 3, 4]]))
    assert marked(on_box[0]) == [[5, 6], [9], []]


@pytest.mark.parametrize("second_is_positive", [True, False])
def test_equation_9_and_its_gradient(second_is_positive):
    targets = tf.constant([[1, float(second_is_positive), 1]] * 2)
    found, gradient = value_and_gradient(lambda s: pi_pooling(s, matches(False).on_box, targets))
    shares = np.float32(SCORES[:, :5].max(axis=1, keepdims=True) == SCORES)
    shares[0, :, 0] = [0.5, 0.5, 0, 0, 0, 0]
    if second_is_positive:
        shares[0, :, 1] = [0, 0, 0, 0, 1, 0]
    assert SCORES[0, :5, 1].argmax() != 4
    np.testing.assert_allclose(found, (shares * SCORES).sum(axis=1), atol=1e-6)
    np.testing.assert_allclose(gradient, shares)


def test_the_direct_loss_pulls_boxed_regions_up_and_the_highest_clear_one_down():
    found, gradient = value_and_gradient(lambda s: direct_loss(s, matches(True), tf.ones([2, 3])))
    first, second, _ = SCORES[0].T
    expected = [
        np.mean((1 - first[[0, 1, 3]]) ** 2) + (1 + first[4]) ** 2,
        (1 - second[4]) ** 2 + (1 + second[:3].max()) ** 2,
        0,
    ]
    np.testing.assert_allclose(found, [expected, [0, 0, 0]], rtol=1e-5)
    assert marked(gradient[0]) == [[0, 1, 3, 4], [second[:3].argmax(), 4], []]


def test_the_direct_loss_skips_negative_labels():
    found, _ = value_and_gradient(lambda s: direct_loss(s, matches(True), tf.eye(2, 3)))
    assert (found > 0).tolist() == [[True, False, False], [False] * 3]
