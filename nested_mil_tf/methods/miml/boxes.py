"""Boxes as privileged data: matching them to regions, PI pooling, and direct targets."""

from typing import NamedTuple

import tensorflow as tf

from nested_mil_tf.encoders.regions import has_area, overlaps
from nested_mil_tf.methods.miml.losses import PointwiseLoss, square_loss
from nested_mil_tf.methods.miml.stream import InstanceScores

_MATCHING_IOU = 0.5


class Matches(NamedTuple):
    """Masks [bags, instances, classes]."""

    on_box: tf.Tensor
    """The paper's P_k: IoU of 0.5 or more with a box of the class, or else the best there is."""
    clear: tf.Tensor
    """In an annotated photo, and touching no box of the class."""


def match_regions(
    corners: tf.Tensor,
    boxes: tf.Tensor,
    box_classes: tf.Tensor,
    annotated: tf.Tensor,
    rows_by_bag: tf.Tensor,
    each_box: bool,
    share_of_best: float = 1.0,
) -> Matches:
    """From corners [photos, regions, 4], boxes [photos, boxes, 4] and their one-hot classes.

    The best region stands in for a class that has none at IoU 0.5 in the bag or, with
    `each_box`, for every box that has none.
    """
    iou = overlaps(corners, boxes) * tf.cast(has_area(corners), tf.float32)[..., None]

    def in_bags(by_photo: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(by_photo, [-1, by_photo.shape[-1]])
        return (
            tf.gather(flat, tf.maximum(rows_by_bag, 0))
            * tf.cast(rows_by_bag >= 0, tf.float32)[..., None]
        )

    def good_enough(values: tf.Tensor) -> tf.Tensor:
        bar = tf.minimum(
            share_of_best * tf.reduce_max(values, axis=1, keepdims=True), _MATCHING_IOU
        )
        return (values >= bar) & (values > 0)

    if each_box:
        on_box = in_bags(tf.cast(good_enough(iou), tf.float32) @ box_classes) > 0
    else:
        on_box = good_enough(in_bags(tf.reduce_max(iou[..., None] * box_classes[:, None], axis=2)))
    untouched = tf.cast(iou @ box_classes == 0, tf.float32)
    return Matches(on_box, in_bags(untouched * annotated[:, None, None]) > 0)


def pi_pooling(scores: InstanceScores, on_box: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Equation 9: the mean over P_k for a positive label, and the max for a negative one.

    A positive label with no box at all takes the max too. Gives [bags, classes].
    """
    has_box = tf.reduce_any(on_box, axis=1) & (targets > 0)
    return tf.where(has_box, _mean_over(scores.values, on_box), scores.maxima())


def direct_loss(
    scores: InstanceScores, matches: Matches, targets: tf.Tensor, loss: PointwiseLoss = square_loss
) -> tf.Tensor:
    """Pulls the regions on a label's boxes to +1, and its highest region clear of them to -1.

    Gives [bags, classes]. Negative labels need nothing: the bag's own loss covers them.
    """
    on_boxes = _mean_over(loss(scores.values, 1.0, 1.0).values, matches.on_box)
    position = tf.range(tf.shape(scores.values)[1])[:, None]
    is_highest = position == scores.winners(matches.clear)[:, None]
    elsewhere = _mean_over(loss(scores.values, 0.0, 1.0).values, is_highest & matches.clear)
    return (on_boxes + elsewhere) * targets * tf.cast(tf.reduce_any(matches.on_box, 1), tf.float32)


def _mean_over(values: tf.Tensor, marked: tf.Tensor) -> tf.Tensor:
    weights = tf.cast(marked, tf.float32)
    return tf.math.divide_no_nan(tf.reduce_sum(values * weights, 1), tf.reduce_sum(weights, 1))
