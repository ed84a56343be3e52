"""The pipeline's first stage: turns plans into a data set, and fills their short sub-bags.

The fills are those of the nested paper's section "Variable instances within a sub-bag", for a
sub-bag of m photos and I slots, with m < I.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_records.pipeline.batch_plans import (
    CENTRE,
    CORNERS,
    CROP_COUNT,
    DRAWS_A_SLOT,
    OPEN,
    BatchPlan,
    FillRule,
    all_rows,
    fill_rule,
)
from tf_records.pipeline.loaded import HOST
from tf_records.pipeline.parallel import parallel_map, read_ahead


class PlannedBatch(NamedTuple):
    """A `BatchPlan` as tensors, on its way through the pipeline."""

    slots: tf.Tensor
    """[bags, sub_bags, slots] int32: a position in `addresses`, or EMPTY, or OPEN."""
    addresses: tf.Tensor
    """[instances, ...] int64: where a later stage finds each, such as a record and a position in
    it. This stage only carries them along."""
    crops: tf.Tensor
    """[instances] int32."""


class PackedPlans(NamedTuple):
    """Many plans joined end to end, so that one traced pipeline takes any epoch as its argument.

    Each array of starts is [batches + 1]: batch i lies from its element i to its element i + 1.
    """

    slot_shapes: tf.Tensor
    """[batches, 3]: the shape of each batch's table of slots."""
    slot_starts: tf.Tensor
    slots: tf.Tensor
    instance_starts: tf.Tensor
    addresses: tf.Tensor
    crops: tf.Tensor
    draw_starts: tf.Tensor
    draws: tf.Tensor


PACKED_PLANS_SPEC = PackedPlans(
    slot_shapes=tf.TensorSpec([None, 3], tf.int32),
    slot_starts=tf.TensorSpec([None], tf.int64),
    slots=tf.TensorSpec([None], tf.int32),
    instance_starts=tf.TensorSpec([None], tf.int64),
    addresses=tf.TensorSpec([None, None], tf.int64),
    crops=tf.TensorSpec([None], tf.int32),
    draw_starts=tf.TensorSpec([None], tf.int64),
    draws=tf.TensorSpec([None], tf.float32),
)


def pack_plans(plans: Sequence[BatchPlan], addresses: np.ndarray) -> PackedPlans:
    """Joins the plans into tensors. `addresses` has one row for each of `all_rows(plans)`."""
    slots = [plan.slots.ravel() for plan in plans]
    crops = [plan.crops for plan in plans]
    draws = [plan.filling.draws.ravel() if plan.filling else np.zeros(0) for plan in plans]

    def starts(arrays: Sequence[np.ndarray]) -> tf.Tensor:
        return tf.constant(np.cumsum([0, *map(len, arrays)]), tf.int64)

    return PackedPlans(
        slot_shapes=tf.constant(np.array([plan.slots.shape for plan in plans]), tf.int32),
        slot_starts=starts(slots),
        slots=tf.constant(np.concatenate(slots), tf.int32),
        instance_starts=starts(crops),
        addresses=tf.constant(addresses, tf.int64),
        crops=tf.constant(np.concatenate(crops), tf.int32),
        draw_starts=starts(draws),
        draws=tf.constant(np.concatenate(draws), tf.float32),
    )


def filled_batches(packed: PackedPlans, rule: FillRule | None) -> tf.data.Dataset:
    """Returns a data set with a `PlannedBatch` for each plan, filled by `rule` if there is one."""

    def unpack(index: tf.Tensor) -> PlannedBatch:
        def part(values: tf.Tensor, starts: tf.Tensor) -> tf.Tensor:
            return values[starts[index] : starts[index + 1]]

        slots = tf.reshape(part(packed.slots, packed.slot_starts), packed.slot_shapes[index])
        batch = PlannedBatch(
            slots=tf.ensure_shape(slots, [None, None, None]),
            addresses=part(packed.addresses, packed.instance_starts),
            crops=part(packed.crops, packed.instance_starts),
        )
        if rule is None:
            return batch
        return _fill_sub_bags(batch, part(packed.draws, packed.draw_starts), rule)

    batch_count = tf.shape(packed.slot_shapes, tf.int64)[0]
    return parallel_map(tf.data.Dataset.range(batch_count), unpack)


def _fill_sub_bags(batch: PlannedBatch, draws: tf.Tensor, rule: FillRule) -> PlannedBatch:
    """Fills each sub-bag that has photos, but fewer than its slots, from those photos.

    The slots take round after round of the photos, each round in a random order, and the last
    round is cut short. The slots of that last round are "left over": the paper's o = I mod m.

    - reproduction: centre crops in the whole rounds, and corner crops in the left-over slots.
    - random: a centre or corner crop, at random, in every slot.
    - optimization: centre crops in the whole rounds. The left-over slots become OPEN.

    A sub-bag's photos must be in its first slots. `draws` is the flattened `Filling.draws`.
    """
    width = max(rule.slots)
    position = tf.range(width)
    slot_counts = tf.constant(rule.slots)[:, None]
    photo_counts = tf.reduce_sum(tf.cast(batch.slots >= 0, tf.int32), axis=-1, keepdims=True)
    is_short = (photo_counts > 0) & (photo_counts < slot_counts)
    is_filled = is_short & (position < slot_counts)
    photo_counts = tf.maximum(photo_counts, 1)  # It is divided by, also in empty sub-bags.
    draws = tf.reshape(draws, [-1, len(rule.slots), DRAWS_A_SLOT * width])
    crop_draws = draws[..., :width]
    order_draws = draws[..., width:]

    # Sorting by the round's number plus a draw shuffles within each round. Twice the width is
    # enough for the last round to be whole before it is cut.
    rounds = tf.cast(tf.range(2 * width) // photo_counts, tf.float64)
    shuffled = tf.argsort(rounds + tf.cast(order_draws, tf.float64))[..., :width]
    photos = tf.gather(batch.slots, shuffled % photo_counts, batch_dims=2)

    in_whole_rounds = slot_counts // photo_counts * photo_counts
    is_left_over = position >= (in_whole_rounds if rule.whole_rounds else photo_counts)
    if rule.fill == "random":
        crops = _choose([CENTRE, *CORNERS], crop_draws)
    else:
        crops = tf.where(is_left_over, _choose(CORNERS, crop_draws), CENTRE)
    if rule.fill == "optimization":
        photos = tf.where(is_left_over, OPEN, photos)

    planned_crops = tf.gather(batch.crops, tf.maximum(batch.slots, 0))
    return _list_each_crop_once(
        photos=tf.where(is_filled, photos, batch.slots),
        crops=tf.where(is_filled, crops, planned_crops),
        addresses=batch.addresses,
    )


def _choose(options: Sequence[int], draws: tf.Tensor) -> tf.Tensor:
    """Returns one of `options` for each uniform draw in [0, 1)."""
    return tf.gather(options, tf.cast(draws * len(options), tf.int32))


def _list_each_crop_once(photos: tf.Tensor, crops: tf.Tensor, addresses: tf.Tensor) -> PlannedBatch:
    """Returns a batch whose instances are the distinct pairs of a photo and a crop.

    `photos` and `crops` are [bags, sub_bags, slots]. A photo is a position in `addresses`, or
    EMPTY, or OPEN.
    """
    has_photo = photos >= 0
    # A photo and a crop are packed into one number, since tf.unique takes no pairs.
    distinct, positions = tf.unique((photos * CROP_COUNT + crops)[has_photo])
    return PlannedBatch(
        slots=tf.tensor_scatter_nd_update(photos, tf.where(has_photo), positions),
        addresses=tf.gather(addresses, distinct // CROP_COUNT),
        crops=distinct % CROP_COUNT,
    )


def filled_plans(plans: Sequence[BatchPlan]) -> Iterator[BatchPlan]:
    """Yields each plan with its fill carried out, and reads nothing.

    It serves instances that do not come from the records, such as cached features.
    """
    rule = fill_rule(plans)
    if rule is None:
        yield from plans
        return
    # With rows as the addresses, each filled batch comes back naming its rows.
    with tf.device(HOST):
        batches = _filling_pipeline(rule)(pack_plans(plans, addresses=all_rows(plans)[:, None]))
    for plan, batch in zip(plans, batches.as_numpy_iterator(), strict=True):
        yield BatchPlan(plan.bags, batch.slots, batch.addresses[:, 0], batch.crops)


@cache
def _filling_pipeline(rule: FillRule) -> Callable[[PackedPlans], tf.data.Dataset]:
    """Returns a function, traced once for each rule, that makes a pipeline of this stage alone."""

    def pipeline(packed: PackedPlans) -> tf.data.Dataset:
        return read_ahead(filled_batches(packed, rule))

    return tf.function(pipeline, input_signature=[PACKED_PLANS_SPEC], autograph=False)
