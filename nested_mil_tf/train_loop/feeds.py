"""From planned layouts to the tensors that a step takes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Extras, Instances
from nested_mil_tf.tasks import Task
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.pipeline.plan_stage import HOST
from tf_records.records import Records


class Batch(NamedTuple):
    instances: Any
    """[instances, ...]: pixels, or features; each real instance once, and no padding."""
    slots: Any
    """[bags, sub_bags, slots] int32: a position in `instances`, or negative."""
    targets: Any
    """[bags, outputs]; for labels, 1 or 0."""
    known: Any
    """[bags, outputs], 0 where an output is left out of the loss."""
    extras: Mapping[str, Any]
    """Proposals and privileged data."""


Feed = Callable[[Sequence[BatchPlan]], Iterator[Batch]]


def make_feed(
    records: Records, task: Task, instances: Instances, extras: Sequence[Extras] = ()
) -> Feed:
    def feed(layouts: Sequence[BatchPlan]) -> Iterator[Batch]:
        for layout, loaded in zip(layouts, instances(layouts), strict=True):
            more = {name: array for extra in extras for name, array in extra(layout).items()}
            slots = np.asarray(loaded.slots)
            is_known = np.array([records.entries[bag].has_target for bag in layout.bags], bool)
            targets, known = np.zeros((2, len(is_known), task.outputs), np.float32)
            targets[is_known], known[is_known] = task.truth(records, layout.bags[is_known])
            yield Batch(loaded.instances, slots, targets, known, more)

    return feed


def on_host(values: Any) -> Any:
    """As tensors that stay in the host's memory until the device that needs them asks."""
    with tf.device(HOST):
        return tf.nest.map_structure(tf.convert_to_tensor, values)


def any_size(function: Callable[[Batch], tf.Tensor]) -> Callable[[Batch], np.ndarray]:
    """Traces `function` on its first batch, for any number of bags, instances and slots."""
    traced: list[Callable[[Batch], tf.Tensor]] = []

    def call(batch: Batch) -> np.ndarray:
        batch = on_host(batch)
        if not traced:
            specs = tf.nest.map_structure(
                lambda t: tf.TensorSpec([None, *t.shape[1:]], t.dtype), batch
            )
            specs = specs._replace(
                slots=tf.TensorSpec([None, batch.slots.shape[1], None], tf.int32)
            )
            traced.append(tf.function(function, autograph=False).get_concrete_function(specs))
        return traced[0](batch).numpy()

    return call
