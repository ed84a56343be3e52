"""How a request's tensors become instances and slots."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.encoders.inputs import INPUTS
from nested_mil_tf.encoders.proposals import or_whole_photo
from nested_mil_tf.inference.interface import (
    NO_PHOTOS,
    OK,
    TO_TAG,
    UNKNOWN,
    UNKNOWN_SUB_BAG,
    Interface,
)
from nested_mil_tf.layers.text import folded
from tf_records.bag import UNTAGGED_SUB_BAG


class Request(NamedTuple):
    """Numbers alone."""

    extras: Tensors
    sub_bags: tf.Tensor
    """[bags, photos]: each photo's sub-bag by position, or TO_TAG."""
    numbers: tf.Tensor
    """[bags, photos]: each photo's position among the usable ones, or -1."""
    rejected: tf.Tensor
    """[bags]: how many of its photos or vectors could not be read."""
    has_unknown_view: tf.Tensor


class Read(NamedTuple):
    request: Request
    instances: Sequence[tf.Tensor]
    """For each encoder, the usable photos or vectors."""
    photo_status: tf.Tensor
    """[bags, photos]; empty for padding."""
    status: tf.Tensor
    """[bags]."""


def input_specs(interface: Interface) -> dict[str, tf.TensorSpec]:
    specs = INPUTS[interface.input](interface).specs(interface.reads_sub_bags)
    if interface.takes_proposals:
        specs["proposals"] = tf.TensorSpec([None, 4])
    specs = {n: tf.TensorSpec([None, None, *one.shape], one.dtype, n) for n, one in specs.items()}
    if interface.columns:
        specs["columns"] = tf.TensorSpec([None, len(interface.columns)], tf.string, "columns")
    return specs


InstanceReader = Callable[[Tensors, tf.Tensor], tuple[list[tf.Tensor], tf.Tensor]]
"""As `Input.read`, for all of a model's encoders."""


def read_request(inputs: Tensors, interface: Interface, read: InstanceReader) -> Read:
    given = INPUTS[interface.input](interface).given(inputs)
    sub_bags = _sub_bags(inputs, interface, given)
    unknown = given & (sub_bags == UNKNOWN)
    places = tf.where(given & ~tf.reduce_any(unknown, axis=1, keepdims=True))
    instances, statuses = read(inputs, places)
    usable = places[statuses == OK]
    count = tf.shape(usable)[0]
    numbers = tf.scatter_nd(usable, tf.range(count) + 1, tf.shape(given, tf.int64)) - 1
    photo_status = tf.tensor_scatter_nd_update(
        tf.where(unknown, UNKNOWN_SUB_BAG, ""), places, statuses
    )

    def never_empty(tensor: tf.Tensor) -> tf.Tensor:
        # Some kernels fail on an empty batch; no slot names the stand-in.
        return tf.pad(tensor, [[0, tf.maximum(1 - count, 0)], *[[0, 0]] * (tensor.shape.rank - 1)])

    extras = {}
    if interface.takes_proposals:
        extras["regions"] = never_empty(or_whole_photo(tf.gather_nd(inputs["proposals"], usable)))
    unread = tf.reduce_all(photo_status[..., None] != ["", OK, UNKNOWN_SUB_BAG], axis=-1)
    rejected = tf.reduce_sum(tf.cast(unread, tf.int32), axis=1)
    request = Request(extras, sub_bags, numbers, rejected, tf.reduce_any(unknown, axis=1))
    return Read(request, list(map(never_empty, instances)), photo_status, _bag_status(photo_status))


def _sub_bags(inputs: Tensors, interface: Interface, given: tf.Tensor) -> tf.Tensor:
    if not interface.reads_sub_bags:
        return tf.zeros_like(given, tf.int32)
    names = folded(inputs["sub_bags"])
    names = tf.where(names == b"", UNTAGGED_SUB_BAG, names)
    matches = names[..., None] == folded(tf.constant(list(interface.sub_bags)))
    others = tf.where((names == UNTAGGED_SUB_BAG) & interface.tags_photos, TO_TAG, UNKNOWN)
    found = tf.argmax(tf.cast(matches, tf.int32), axis=-1, output_type=tf.int32)
    return tf.where(tf.reduce_any(matches, axis=-1), found, others)


def slots_of(request: Request, sub_bag_count: int) -> tf.Tensor:
    """[bags, sub_bags, slots], once every photo has its sub-bag."""
    belongs = request.sub_bags[:, None] == tf.range(sub_bag_count)[:, None]
    spread = tf.where(belongs, request.numbers[:, None], -1)
    most = tf.reduce_max(tf.reduce_sum(tf.cast(spread >= 0, tf.int32), axis=-1))
    padded = tf.pad(spread, [[0, 0], [0, 0], [0, 1]], constant_values=-1)
    slots = tf.math.top_k(padded, tf.maximum(most, 1)).values
    return tf.ensure_shape(slots, [None, sub_bag_count, None])


def _bag_status(photo_status: tf.Tensor) -> tf.Tensor:
    """OK if any photo is, and otherwise the first photo's trouble."""
    padded = tf.pad(photo_status, [[0, 0], [0, 1]], constant_values=NO_PHOTOS)
    first = tf.argmax(tf.cast(padded != b"", tf.int32), axis=1)
    return tf.where(tf.reduce_any(padded == OK, axis=1), OK, tf.gather(padded, first, batch_dims=1))
