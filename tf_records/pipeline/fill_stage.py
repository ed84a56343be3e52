"""The pipeline's stage that fills sub-bags: which photo, and which crop, goes into each slot."""

from typing import NamedTuple

import tensorflow as tf

from tf_records.pipeline.filling import CENTRE, CORNERS, DRAWS_A_SLOT, EMPTY, MIRRORED, OPEN, Fill

_CROP_COUNT = 2 * MIRRORED


class Planned(NamedTuple):
    """A batch on its way through the pipeline."""

    slots: tf.Tensor
    """[bags, sub_bags, slots] int32: a position in `addresses`, or EMPTY, or OPEN."""
    addresses: tf.Tensor
    """[instances, ...] int64: where each is to be found."""
    crops: tf.Tensor


def fill_sub_bags(
    batch: Planned, draws: tf.Tensor, fill: Fill, whole_rounds: bool, wanted: tuple[int, ...]
) -> Planned:
    """Fills each sub-bag that has photos, but fewer than its `wanted` slots, from its own.

    A sub-bag's photos are in its first slots. Each crop of a photo is listed once in the result.
    """
    width = max(wanted)
    place, wanted_slots = tf.range(width), tf.constant(wanted)[:, None]
    count = tf.reduce_sum(tf.cast(batch.slots >= 0, tf.int32), axis=-1, keepdims=True)
    is_filled = (count > 0) & (count < wanted_slots) & (place < wanted_slots)
    count = tf.maximum(count, 1)
    draws = tf.reshape(draws, [-1, len(wanted), DRAWS_A_SLOT * width])

    # Round after round of the photos, each in a random order; the last round is cut short.
    rounds = tf.cast(tf.range(2 * width) // count, tf.float64)
    order = tf.argsort(rounds + tf.cast(draws[..., width:], tf.float64))[..., :width] % count
    photos = tf.gather(batch.slots, order, batch_dims=2)
    is_left_over = place >= (wanted_slots // count * count if whole_rounds else count)
    choices = [CENTRE, *CORNERS] if fill == "random" else CORNERS
    crops = tf.gather(choices, tf.cast(draws[..., :width] * len(choices), tf.int32))
    if fill != "random":
        crops = tf.where(is_left_over, crops, CENTRE)
    if fill == "optimization":
        photos = tf.where(is_left_over, OPEN, photos)

    photos = tf.where(is_filled, photos, batch.slots)
    crops = tf.where(is_filled, crops, tf.gather(batch.crops, tf.maximum(batch.slots, 0)))
    is_real = photos > EMPTY
    distinct, positions = tf.unique((photos * _CROP_COUNT + crops)[is_real])
    return Planned(
        tf.tensor_scatter_nd_update(photos, tf.where(is_real), positions),
        tf.gather(batch.addresses, distinct // _CROP_COUNT),
        distinct % _CROP_COUNT,
    )
