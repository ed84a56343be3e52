"""Where in a photo the evidence lies, for a member that sees photos whole.

A position of the backbone's last map adds to a score, to first order, by its part of the embedding
times the score's gradient there. This is HiResCAM (Draelos and Carin, 2020).
"""

import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.encoders.whole_photos import WholePhotoEncoder
from nested_mil_tf.inference.cases import Cases
from nested_mil_tf.methods.member import Member
from nested_mil_tf.methods.nested.network import NestedNetwork

_MOST_OUTPUTS = 4
_SHARE_OF_THE_PEAK = 0.6


def hirescam_regions(
    member: Member, pixels: tf.Tensor, cases: Cases, estimates: tf.Tensor, photo_effects: tf.Tensor
) -> Tensors:
    """As a network's `winners`, of the first member. Only a bag's highest outputs get a region."""
    network, encoder, embedded = member.network, member.encoder, cases.embedded[0]
    if not (isinstance(network, NestedNetwork) and isinstance(encoder, WholePhotoEncoder)):
        return {}
    outputs, numbers = network.task.outputs, cases.request.numbers
    effects = tf.where(numbers[..., None] >= 0, photo_effects[..., :outputs], tf.float32.min)
    best = tf.argmax(tf.pad(effects, [[0, 0], [0, 1], [0, 0]], constant_values=tf.float32.min), 1)
    photos = tf.maximum(tf.gather(tf.pad(numbers, [[0, 0], [0, 1]]), best, batch_dims=1), 0)
    maps, scores = network.last_maps(pixels, cases.slots), network.scores(embedded, cases.slots, {})
    highest = tf.math.top_k(estimates[:, :outputs], min(outputs, _MOST_OUTPUTS)).indices
    regions = tf.zeros([tf.shape(scores)[0], outputs, 4])
    for output in tf.unstack(highest, min(outputs, _MOST_OUTPUTS), axis=1):
        chosen, photo = tf.one_hot(output, outputs), tf.gather(photos, output, batch_dims=1)
        (gradient,) = tf.gradients(tf.reduce_sum(scores * chosen), embedded)
        directions = tf.gather(tf.convert_to_tensor(gradient), photo)[:, : encoder.backbone.width]
        corners = around_the_peak(encoder.backbone.shares(tf.gather(maps, photo), directions))
        size, scaled = encoder.framing.size, encoder.framing.scaled_size
        regions += chosen[..., None] * (corners[:, None] * size + (scaled - size) / 2) / scaled
    return {"instance": photos, "region": regions}


def around_the_peak(shares: tf.Tensor) -> tf.Tensor:
    """[photos, 4]: the box around the positions [photos, side, side] that stand out the most."""
    peak, mean = (own(shares, [1, 2], keepdims=True) for own in (tf.reduce_max, tf.reduce_mean))
    is_high = shares >= tf.minimum(mean + _SHARE_OF_THE_PEAK * (peak - mean), peak)
    side = shares.shape[1]
    lines = tf.stack([tf.reduce_any(is_high, axis=2), tf.reduce_any(is_high, axis=1)], axis=1)
    starts = tf.range(side, dtype=tf.float32) / side
    first = tf.reduce_min(tf.where(lines, starts, 1.0), axis=-1)
    return tf.concat([first, tf.reduce_max(tf.where(lines, starts + 1 / side, 0.0), axis=-1)], 1)
