"""A SavedModel's request: its tensors, how Python fills them, and how the graph reads them.

A request has one row for each case, so its photos or vectors are [cases, places, ...]. A place is
an instance's index within its case: a case's third photo is in place 2. A case with fewer instances
than the largest is padded.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.encoders.proposals import add_whole_photo_if_none
from nested_mil_tf.inference.case_tensors import CaseLayout
from nested_mil_tf.inference.cases import cells_of, served_view
from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.outputs import NO_PHOTOS, OK
from nested_mil_tf.inference.scorers import TO_TAG
from nested_mil_tf.layers.text import folded
from tf_records.bag import UNTAGGED_SUB_BAG, Bag

_UNKNOWN_VIEW_STATUS = "unknown_sub_bag"
# In place of a view's position, for a name that the model lacks. TO_TAG has taken -1.
_UNKNOWN_VIEW = -2


class DecodedRequest(NamedTuple):
    """A request whose photos are decoded, and whose views are positions."""

    layout: CaseLayout
    instances: Sequence[tf.Tensor]
    """For each encoder, the usable photos or vectors as it takes them."""
    photo_status: tf.Tensor
    """[cases, places]: OK, or what is wrong with the instance. It is empty for padding."""
    status: tf.Tensor
    """[cases]: OK if any instance is, and otherwise the first one's trouble, or NO_PHOTOS."""


def request_specs(card: ModelCard) -> dict[str, tf.TensorSpec]:
    """Describes a request's tensors. Every signature takes these, except `photo`."""
    of_one_instance = input_for(card).specs(card.reads_sub_bags)
    if card.takes_proposals:
        of_one_instance["proposals"] = tf.TensorSpec([None, 4])
    specs = {
        name: tf.TensorSpec([None, None, *spec.shape], spec.dtype, name)
        for name, spec in of_one_instance.items()
    }
    if card.columns:
        specs["columns"] = tf.TensorSpec([None, len(card.columns)], tf.string, "columns")
    return specs


def request_for(bags: Sequence[Bag], card: ModelCard) -> dict[str, tf.Tensor]:
    """Returns the request that asks about these cases."""
    counts = np.array([len(bag.instance_sub_bags) for bag in bags])
    is_used = np.arange(max(counts.max(), 1)) < counts[:, None]
    views = [served_view(name, card) for bag in bags for name in bag.instance_sub_bags]
    by_instance = input_for(card).arrays(bags) | {"sub_bags": np.array(views, object)}
    arrays = {"columns": cells_of(bags, card)}
    for name, values in by_instance.items():
        padding = b"" if values.dtype == object else 0
        arrays[name] = np.full((*is_used.shape, *values.shape[1:]), padding, values.dtype)
        arrays[name][is_used] = values
    return {name: tf.constant(arrays[name]) for name in request_specs(card)}


def decode_request(
    request: Tensors, card: ModelCard, encoders: Sequence[Encoder]
) -> DecodedRequest:
    """Decodes the instances, in the graph. No photo of a case with an unknown view is used."""
    input_kind = input_for(card)
    is_given = input_kind.given(request)
    views = _view_positions(request, card, is_given)
    is_unknown = is_given & (views == _UNKNOWN_VIEW)
    has_unknown_view = tf.reduce_any(is_unknown, axis=1)

    # These are indices [instances, 2] of a case and a place.
    to_read = tf.where(is_given & ~has_unknown_view[:, None])
    instances, statuses = input_kind.read(request, to_read, encoders)
    usable = to_read[statuses == OK]
    usable_count = tf.shape(usable)[0]
    # Numbers the usable instances from 0. Scattering fills the other places with 0, so the numbers
    # go in one too high, and subtracting leaves -1 there.
    rows = tf.scatter_nd(usable, tf.range(usable_count) + 1, tf.shape(is_given, tf.int64)) - 1

    photo_status = tf.where(is_unknown, _UNKNOWN_VIEW_STATUS, "")
    photo_status = tf.tensor_scatter_nd_update(photo_status, to_read, statuses)
    is_rejected = tf.reduce_all(photo_status[..., None] != ["", OK, _UNKNOWN_VIEW_STATUS], axis=-1)
    rejected_count = tf.reduce_sum(tf.cast(is_rejected, tf.int32), axis=1)

    extras = {}
    if card.takes_proposals:
        proposals = add_whole_photo_if_none(tf.gather_nd(request["proposals"], usable))
        extras["regions"] = _never_empty(proposals, usable_count)
    return DecodedRequest(
        CaseLayout(views, rows, extras, rejected_count, has_unknown_view),
        [_never_empty(batch, usable_count) for batch in instances],
        photo_status,
        _case_status(photo_status),
    )


def _view_positions(request: Tensors, card: ModelCard, is_given: tf.Tensor) -> tf.Tensor:
    """Returns [cases, places]: each view's position among the model's, TO_TAG or _UNKNOWN_VIEW."""
    if not card.reads_sub_bags:
        return tf.zeros_like(is_given, tf.int32)
    names = folded(request["sub_bags"])
    names = tf.where(names == b"", UNTAGGED_SUB_BAG, names)
    matches = names[..., None] == folded(tf.constant(list(card.sub_bags)))
    matched = tf.argmax(tf.cast(matches, tf.int32), axis=-1, output_type=tf.int32)
    unmatched = tf.where((names == UNTAGGED_SUB_BAG) & card.tags_photos, TO_TAG, _UNKNOWN_VIEW)
    return tf.where(tf.reduce_any(matches, axis=-1), matched, unmatched)


def _never_empty(batch: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Adds one row of zeros to a batch whose `size` is 0, since some ops fail on an empty one.

    No case refers to that row, so it changes no answer.
    """
    missing_rows = tf.maximum(1 - size, 0)
    return tf.pad(batch, [[0, missing_rows]] + [[0, 0]] * (batch.shape.rank - 1))


def _case_status(photo_status: tf.Tensor) -> tf.Tensor:
    """Returns [cases]: OK if any instance is, else the first one's status, or else NO_PHOTOS."""
    padded = tf.pad(photo_status, [[0, 0], [0, 1]], constant_values=NO_PHOTOS)
    first_given = tf.argmax(tf.cast(padded != b"", tf.int32), axis=1)
    first_status = tf.gather(padded, first_given, batch_dims=1)
    return tf.where(tf.reduce_any(padded == OK, axis=1), OK, first_status)
