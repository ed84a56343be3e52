"""From planned batches to the tensors that a step takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nested_mil_tf.encoders.base import ExtrasLoader, InstanceLoader
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.tasks import Task
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.pipeline.loaded import HOST
from tf_records.records import Records


class Batch(NamedTuple):
    """The input of one step, as arrays or as tensors."""

    instances: Any
    """[instances, ...]: pixels, or features; each real instance once, and no padding."""
    slots: Any
    """[bags, sub_bags, slots] int32: a position in `instances`, or negative."""
    targets: Any
    """[bags, outputs]; for labels, 1 or 0."""
    known: Any
    """[bags, outputs], 0 where an output is left out of the loss."""
    extras: Mapping[str, Any]
    """Proposals and privileged data, by name."""


Feed = Callable[[Sequence[BatchPlan]], Iterator[Batch]]
"""Yields the batch of each plan, in order."""


def make_feed(
    records: Records, task: Task, instances: InstanceLoader, extras: Sequence[ExtrasLoader] = ()
) -> Feed:
    """Returns a feed that joins each plan's `instances` with its bags' targets and its `extras`.

    A bag without a target gets zeros, with none of its outputs known.
    """

    def feed(plans: Sequence[BatchPlan]) -> Iterator[Batch]:
        for plan, loaded in zip(plans, instances(plans), strict=True):
            extra_arrays: dict[str, np.ndarray] = {}
            for extra in extras:
                extra_arrays.update(extra(plan))
            has_target = np.array([records.entries[bag].has_target for bag in plan.bags], bool)
            targets = np.zeros((len(plan.bags), task.outputs), np.float32)
            known = np.zeros_like(targets)
            targets[has_target], known[has_target] = task.truth(records, plan.bags[has_target])
            yield Batch(loaded.instances, np.asarray(loaded.slots), targets, known, extra_arrays)

    return feed


def on_host(values: Any) -> Any:
    """Converts nested arrays to tensors that stay in the host's memory until a device asks."""
    with tf.device(HOST):
        return tf.nest.map_structure(tf.convert_to_tensor, values)


def spec_of_any_length(tensor: tf.Tensor) -> tf.TensorSpec:
    """Returns the tensor's type and shape, with its first dimension left open if it has one."""
    if tensor.shape.rank == 0:
        return tf.TensorSpec([], tensor.dtype)
    return tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype)


def trace_for_any_size(function: Callable[[Batch], tf.Tensor]) -> Callable[[Batch], np.ndarray]:
    """Returns `function` as a graph that takes any number of bags, instances and slots.

    It is traced once, at the first call, whose batch gives the types and the other dimensions.
    """
    traced = None

    def call(batch: Batch) -> np.ndarray:
        nonlocal traced
        batch = on_host(batch)
        if traced is None:
            specs = tf.nest.map_structure(spec_of_any_length, batch)
            sub_bag_count = batch.slots.shape[1]
            specs = specs._replace(slots=tf.TensorSpec([None, sub_bag_count, None], tf.int32))
            traced = tf.function(function, autograph=False).get_concrete_function(specs)
        return traced(batch).numpy()

    return call
