"""Bounding boxes as privileged information (section 4): reading them, and matching regions to them.

The paper uses the matches for the PI pooling of its slack stream. `direct_loss` is ours, and uses
them as targets for the regions themselves.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.encoders.proposals import read_annotations
from nested_mil_tf.encoders.regions import has_area, overlaps
from nested_mil_tf.methods.miml.losses import PointwiseLoss, square_loss
from nested_mil_tf.methods.miml.stream import InstanceScores
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.records import Records

_MOST_BOXES = 100
_MATCHING_IOU = 0.5


class BoxExtras:
    """An `ExtrasLoader` of each photo's boxes. A photo outside `bags` counts as not annotated."""

    def __init__(self, records: Records, bags: np.ndarray, classes: Sequence[str]) -> None:
        """Takes the classes in the order of the network's outputs."""
        class_positions = {name: position for position, name in enumerate(classes)}
        boxes_by_photo = [photo.boxes for photo in read_annotations(records, bags)]
        box_counts = [len(boxes) for boxes in boxes_by_photo if boxes]
        capacity = min(max(box_counts, default=1), _MOST_BOXES)
        self._class_count = len(classes)
        self._corners = np.zeros((records.row_count, capacity, 4), np.float32)
        # Padding has the class -1, which matches no class when it is made one-hot.
        self._classes = np.full((records.row_count, capacity), -1, np.int16)
        self._annotated = np.zeros(records.row_count, np.float32)
        for row, boxes in zip(records.rows(bags), boxes_by_photo, strict=True):
            if boxes is None:
                continue
            self._annotated[row] = 1
            for position, box in enumerate(boxes[:capacity]):
                self._corners[row, position] = box.corners
                self._classes[row, position] = class_positions[box.label]

    def __call__(self, plan: BatchPlan) -> dict[str, np.ndarray]:
        """Returns three float32 arrays, padded with zeros.

        "boxes" [photos, boxes, 4] are corners, "box_classes" [photos, boxes, classes] is one-hot,
        and "annotated" [photos] is 1 where somebody looked for boxes, even if they found none.
        """
        one_hot = self._classes[plan.rows][..., None] == np.arange(self._class_count)
        return {
            "boxes": self._corners[plan.rows],
            "box_classes": one_hot.astype(np.float32),
            "annotated": self._annotated[plan.rows],
        }


def is_annotated(extras: Tensors, slots: tf.Tensor) -> tf.Tensor:
    """Returns [bags]: 1 if somebody looked for boxes in any of the bag's photos, and else 0."""
    # An empty slot, -1, takes the zero that is put in front.
    by_slot = tf.gather(tf.pad(extras["annotated"], [[1, 0]]), slots + 1)
    return tf.reduce_max(by_slot, axis=[1, 2])


class Matches(NamedTuple):
    """What the boxes say of each region and class. Both are bool [bags, instances, classes]."""

    on_box: tf.Tensor
    """The paper's P_k: IoU of 0.5 or more with a box of the class, or else the best there is."""
    clear: tf.Tensor
    """In an annotated photo, and touching no box of the class."""


def match_regions(
    corners: tf.Tensor,
    extras: Tensors,
    rows_by_bag: tf.Tensor,
    each_box: bool,
    share_of_best: float = 1.0,
) -> Matches:
    """Matches each photo's regions to that photo's boxes.

    Args:
        corners: [photos, regions, 4].
        extras: what `BoxExtras` gives.
        rows_by_bag: [bags, instances]: a region, counted through all photos, or -1.
        each_box: a region matches a box at an IoU (intersection over union) of 0.5, and where
            none reaches that, the best region matches instead. True applies this fallback to each
            box, and False only to a class that has no match in the whole bag.
        share_of_best: regions with at least this share of the best IoU match too.
    """
    box_classes = extras["box_classes"]
    is_real = tf.cast(has_area(corners), tf.float32)
    iou = overlaps(corners, extras["boxes"]) * is_real[..., None]  # [photos, regions, boxes]

    def into_bags(by_photo: tf.Tensor) -> tf.Tensor:
        """Regroups [photos, regions, classes] as [bags, instances, classes], zero padded."""
        by_row = tf.reshape(by_photo, [-1, by_photo.shape[-1]])
        present = tf.cast(rows_by_bag >= 0, tf.float32)
        return tf.gather(by_row, tf.maximum(rows_by_bag, 0)) * present[..., None]

    def is_match(ious: tf.Tensor) -> tf.Tensor:
        """Marks the IoUs that reach 0.5, or else the best ones along axis 1, the regions."""
        best = tf.reduce_max(ious, axis=1, keepdims=True)
        threshold = tf.minimum(share_of_best * best, _MATCHING_IOU)
        return (ious >= threshold) & (ious > 0)

    if each_box:
        matched_boxes_by_class = tf.cast(is_match(iou), tf.float32) @ box_classes
        on_box = into_bags(matched_boxes_by_class) > 0
    else:
        best_iou_by_class = tf.reduce_max(iou[..., None] * box_classes[:, None], axis=2)
        on_box = is_match(into_bags(best_iou_by_class))
    touches_no_box = tf.cast(iou @ box_classes == 0, tf.float32)
    clear = into_bags(touches_no_box * extras["annotated"][:, None, None]) > 0
    return Matches(on_box, clear)


def pi_pooling(scores: InstanceScores, on_box: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Pools the slack stream's scores by the boxes: F* of equation 9, [bags, classes].

    A label that the bag has takes the mean over the regions on its boxes, the paper's P_k. Any
    other label takes the max over all regions, and so does one with no box at all.
    """
    has_box = tf.reduce_any(on_box, axis=1) & (targets > 0)
    return tf.where(has_box, _mean_over(scores.values, on_box), scores.maxima())


def direct_loss(
    scores: InstanceScores, matches: Matches, targets: tf.Tensor, loss: PointwiseLoss = square_loss
) -> tf.Tensor:
    """Returns a loss [bags, classes] that uses the boxes as targets for single regions.

    For each label that a bag has, regions on its boxes count as positive, and the highest-scoring
    region that touches none of them as negative. Other labels get 0, since the bag's own loss
    already pushes all their regions down.
    """
    known = 1.0
    losses_as_positive = loss(scores.values, 1.0, known).values
    losses_as_negative = loss(scores.values, 0.0, known).values
    positions = tf.range(tf.shape(scores.values)[1])[:, None]
    is_highest_clear = (positions == scores.winners(matches.clear)[:, None]) & matches.clear
    on_boxes = _mean_over(losses_as_positive, matches.on_box)
    elsewhere = _mean_over(losses_as_negative, is_highest_clear)
    has_box = tf.reduce_any(matches.on_box, axis=1)
    return (on_boxes + elsewhere) * targets * tf.cast(has_box, tf.float32)


def _mean_over(values: tf.Tensor, is_marked: tf.Tensor) -> tf.Tensor:
    """Averages [bags, instances, classes] over the marked instances; zero where there is none."""
    weights = tf.cast(is_marked, tf.float32)
    totals = tf.reduce_sum(values * weights, axis=1)
    return tf.math.divide_no_nan(totals, tf.reduce_sum(weights, axis=1))
