"""The pipeline's first stages: an epoch's plan as a dataset, with its sub-bags filled."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import joblib
import numpy as np
import tensorflow as tf

from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.pipeline.fill_stage import Planned, fill_sub_bags
from tf_records.pipeline.filling import Fill

HOST = "/device:CPU:0"
AT_ONCE = min(joblib.cpu_count(), 16)
"""Each batch under way takes memory."""

FillRule = tuple[Fill, bool, tuple[int, ...]] | None
"""The part of a `Filling` that a graph is traced for."""


class Plan(NamedTuple):
    """Layouts joined end to end."""

    shapes: tf.Tensor
    """[batches, 3]: of each table of slots."""
    starts: tf.Tensor
    """[batches + 1, 3]: of each batch in `slots`, in `addresses` and `crops`, and in `draws`."""
    slots: tf.Tensor
    addresses: tf.Tensor
    crops: tf.Tensor
    draws: tf.Tensor


PLAN_SPEC = Plan(
    tf.TensorSpec([None, 3], tf.int32),
    tf.TensorSpec([None, 3], tf.int64),
    tf.TensorSpec([None], tf.int32),
    tf.TensorSpec([None, None], tf.int64),
    tf.TensorSpec([None], tf.int32),
    tf.TensorSpec([None], tf.float32),
)


def all_rows(layouts: Sequence[BatchPlan]) -> np.ndarray:
    return np.concatenate([layout.rows for layout in layouts])


def fill_rule(layouts: Sequence[BatchPlan]) -> FillRule:
    filling = layouts[0].filling
    return None if filling is None else (filling.fill, filling.whole_rounds, filling.slots)


def joined(layouts: Sequence[BatchPlan], addresses: np.ndarray) -> Plan:
    """`addresses` has a row for each of `all_rows`."""
    draws = [own.filling.draws.ravel() if own.filling else np.zeros(0) for own in layouts]
    sizes = [(own.slots.size, len(own.rows), len(d)) for own, d in zip(layouts, draws, strict=True)]
    parts = (
        np.array([layout.slots.shape for layout in layouts]),
        np.cumsum([(0, 0, 0), *sizes], axis=0),
        np.concatenate([layout.slots.ravel() for layout in layouts]),
        addresses,
        np.concatenate([layout.crops for layout in layouts]),
        np.concatenate(draws),
    )
    return Plan(*map(tf.constant, parts, (spec.dtype for spec in PLAN_SPEC)))


def filled_batches(plan: Plan, rule: FillRule) -> tf.data.Dataset:
    """Of `Planned`."""

    def batch(at: tf.Tensor) -> Planned:
        slots, instances, draws = (
            slice(plan.starts[at, part], plan.starts[at + 1, part]) for part in range(3)
        )
        table = tf.ensure_shape(tf.reshape(plan.slots[slots], plan.shapes[at]), [None] * 3)
        planned = Planned(table, plan.addresses[instances], plan.crops[instances])
        return fill_sub_bags(planned, plan.draws[draws], *rule) if rule else planned

    return in_parallel(tf.data.Dataset.range(tf.shape(plan.shapes, tf.int64)[0]), batch)


def in_parallel(dataset: tf.data.Dataset, stage: Callable[..., Any]) -> tf.data.Dataset:
    """A stage on every core, which keeps the order."""
    unconverted = tf.autograph.experimental.do_not_convert(stage)
    return dataset.map(unconverted, num_parallel_calls=AT_ONCE, deterministic=True)


def read_ahead(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Without autotuning: closing an iterator waits for the tuner to wake, for up to a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.prefetch(AT_ONCE).with_options(options)


def filled_plans(layouts: Sequence[BatchPlan]) -> Iterator[BatchPlan]:
    """For instances that are not read from the records, such as stored features."""
    if not layouts or not (rule := fill_rule(layouts)):
        yield from layouts
        return
    with tf.device(HOST):
        batches = _filling_pipeline(rule)(joined(layouts, all_rows(layouts)[:, None]))
    for layout, (slots, rows, crops) in zip(layouts, batches.as_numpy_iterator(), strict=True):
        yield BatchPlan(layout.bags, slots, rows[:, 0], crops)


@cache
def _filling_pipeline(rule: FillRule) -> Callable[[Plan], tf.data.Dataset]:
    def pipeline(plan: Plan) -> tf.data.Dataset:
        return read_ahead(filled_batches(plan, rule))

    return tf.function(pipeline, input_signature=[PLAN_SPEC], autograph=False)
