"""Where in a photo the evidence lies, for a member that sees photos whole.

A position of the backbone's last map adds to a score, to first order, by its part of the embedding
times the score's gradient there. This is HiResCAM (Draelos and Carin, 2020).

This file has it inside a traced graph. array_hirescam.py has it for networks that run in NumPy.

A place is an instance's index within its case: a case's third photo is in place 2.
"""

from __future__ import annotations

import numpy as np

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.encoders.whole_photos import WholePhotoEncoder
from nested_mil_tf.inference.case_tensors import CaseTensors
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.methods.member import Member
from nested_mil_tf.methods.nested.config import NestedConfig

MOST_OUTPUTS_WITH_A_REGION = 4
# A position belongs to the region if it is this far along the way from the map's mean to its peak.
_SHARE_OF_THE_PEAK = 0.6


def supports_hirescam(member: Member) -> bool:
    """Whether HiResCAM applies: the member is a nested network that sees each photo whole.

    An encoder of squares is a `WholePhotoEncoder` too, but has regions of its own.
    """
    if member.encoder.has_regions:
        return False
    sees_whole_photos = isinstance(member.encoder, WholePhotoEncoder)
    return sees_whole_photos and isinstance(member.config, NestedConfig)


def hirescam_regions(
    cases: CaseTensors, pixels: tf.Tensor, estimates: tf.Tensor, photo_effects: tf.Tensor
) -> Tensors:
    """Returns the photo and the region that speak most for each output, by the first member.

    "instance" [cases, outputs] is the row of the photo with the largest effect. "region"
    [cases, outputs, 4] has corners in that photo for a case's few highest outputs, and zeros for
    the others. `pixels` is [photos, size, size, 3], and `photo_effects` [cases, places, estimates].
    It takes gradients, so it needs a traced graph whose networks are in Keras.
    """
    from nested_mil_tf.methods.nested.network import NestedNetwork  # That imports Keras.

    network = cases.members[0].network
    encoder = cases.members[0].encoder
    assert isinstance(network, NestedNetwork) and isinstance(encoder, WholePhotoEncoder)
    embeddings = cases.embeddings[0]
    output_count = network.task.outputs
    region_count = min(output_count, MOST_OUTPUTS_WITH_A_REGION)

    best_photos = _photos_with_largest_effect(cases.layout.rows, photo_effects[..., :output_count])
    maps = network.last_maps(pixels, cases.slots)
    scores = network.scores(embeddings, cases.slots, {})
    highest_outputs = tf.math.top_k(estimates[:, :output_count], region_count).indices
    regions = tf.zeros([tf.shape(scores)[0], output_count, 4])
    for output in tf.unstack(highest_outputs, region_count, axis=1):
        one_hot_output = tf.one_hot(output, output_count)
        photo = tf.gather(best_photos, output, batch_dims=1)
        (gradient,) = tf.gradients(tf.reduce_sum(scores * one_hot_output), embeddings)
        # A middle block's features may follow the backbone's embedding. They come from another map,
        # so their part of the gradient is cut off.
        directions = tf.gather(tf.convert_to_tensor(gradient), photo)[:, : encoder.backbone.width]
        contributions = encoder.backbone.shares(tf.gather(maps, photo), directions)
        corners = region_of(contributions, encoder)
        regions += one_hot_output[..., None] * corners[:, None]
    return {"instance": best_photos, "region": regions}


def region_of(contributions: Array, encoder: WholePhotoEncoder) -> Array:
    """Returns `box_around_peak` as fractions of the whole photo, whose centre the backbone saw."""
    crop_size = encoder.backbone.image_size
    photo_size = encoder.scaled_size
    return (box_around_peak(contributions) * crop_size + (photo_size - crop_size) / 2) / photo_size


def box_around_peak(contributions: Array) -> Array:
    """Returns the box around the positions that stand out in maps [photos, side, side].

    It is [photos, 4]: top, left, bottom and right, as fractions of the side.
    """
    xp = namespace_of(contributions)
    peak = xp.max(contributions, (1, 2), keepdims=True)
    mean = xp.mean(contributions, (1, 2), keepdims=True)
    is_high = contributions >= xp.minimum(mean + _SHARE_OF_THE_PEAK * (peak - mean), peak)
    high_lines = xp.stack([xp.any(is_high, axis=2), xp.any(is_high, axis=1)], axis=1)
    side = contributions.shape[1]
    line_starts = np.arange(side, dtype=np.float32) / side
    top_left = xp.min(xp.where(high_lines, line_starts, 1.0), axis=-1)
    bottom_right = xp.max(xp.where(high_lines, line_starts + 1 / side, 0.0), axis=-1)
    return xp.concat([top_left, bottom_right], axis=1)


def _photos_with_largest_effect(rows: tf.Tensor, effects: tf.Tensor) -> tf.Tensor:
    """Returns [cases, outputs]: the row of the photo with the largest effect on each output.

    `rows` is [cases, places], and `effects` [cases, places, outputs]. A case without a photo gets
    row 0.
    """
    effects = tf.where(rows[..., None] >= 0, effects, tf.float32.min)
    # One more place, since a batch may have none, and argmax needs one.
    effects = tf.pad(effects, [[0, 0], [0, 1], [0, 0]], constant_values=tf.float32.min)
    rows = tf.pad(rows, [[0, 0], [0, 1]])
    return tf.maximum(tf.gather(rows, tf.argmax(effects, axis=1), batch_dims=1), 0)
