"""Records as a `tf.data.Dataset` for one of the papers' networks."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.parts.base import PaperNetwork
from nested_mil_tf.settings import check_choice
from nested_mil_tf.train_loop.feeds import make_feed
from nested_mil_tf.train_loop.workspace import with_instances
from tf_records.bag import Split
from tf_records.errors import InputError
from tf_records.pipeline.batch_plans import BatchPlan, Fill, epoch_plans, whole_bag_plans
from tf_records.records import Records


class Description(NamedTuple):
    """What a network for some records must be made with."""

    views: tuple[str, ...]
    classes: tuple[str, ...]
    width: int | None
    """That of their feature vectors, or None if they hold photos."""


def describe(records: str | os.PathLike[str], target: str = "") -> Description:
    """Returns the records' views, and the classes of that target or else of the first."""
    schema = Records(os.fspath(records)).of_target(target).schema
    return Description(tuple(schema.sub_bags), tuple(schema.target.classes), schema.feature_width)


def dataset(
    records: str | os.PathLike[str],
    network: PaperNetwork,
    split: Split = "train",
    *,
    batch_size: int = 32,
    slots: Sequence[int] | None = None,
    fill: Fill | None = None,
    privileged: bool = False,
    target: str = "",
    seed: int = 0,
) -> tf.data.Dataset:
    """Returns batches (inputs, targets) of the split's labelled cases that have any instance.

    Each pass through the training split is a new epoch, with its own order, draws and crops. Any
    other split comes in order and with every instance, unless `slots` or `fill` is given.

    Args:
        slots: how many instances are drawn from each view.
        fill: what goes into the slots that are left over, as with `--fill`.
        privileged: adds the slack stream's inputs, and a 1 for each case that has such data.
    """
    check_choice("split", split, Split)
    check_choice("fill", fill, Fill)
    opened = Records(os.fspath(records)).of_target(target or network.target)
    _check_fits(opened, network, batch_size, slots)
    bags = with_instances(opened, opened.labelled(split))
    if not len(bags):
        raise InputError(f"{opened.folder} has no labelled case in the split {split!r}.")
    network.task.truth(opened, bags)  # It refuses an unknown class now, and not inside tf.data.
    spec = network.element_spec(privileged)
    sampling = network.sampling(opened, slots, fill)

    encoder = network.encoder
    instances = encoder.encoded(opened, opened.rows(bags), EncodingWorkers())
    feed = make_feed(opened, network.task, instances, encoder.extras(opened))
    elements = network.elements(opened, bags, feed, sampling, privileged)
    random = np.random.default_rng(seed)

    def plan_epoch() -> list[BatchPlan]:
        if split == "train" or slots or fill:
            by_views = network.batches_by_configuration
            return epoch_plans(
                opened, bags, sampling, batch_size, random, by_configuration=by_views
            )
        batches = np.split(bags, range(batch_size, len(bags), batch_size))
        return [whole_bag_plans(opened, batch, opened.row_count)[0] for batch in batches]

    def epoch() -> Iterator[tuple]:
        return elements(plan_epoch())

    with_length = tf.data.experimental.assert_cardinality(len(plan_epoch()))
    return tf.data.Dataset.from_generator(epoch, output_signature=spec).apply(with_length)


def _check_fits(
    records: Records, network: PaperNetwork, batch_size: int, slots: Sequence[int] | None
) -> None:
    """Refuses instances of another kind than the network's, and sizes that can't be had."""
    encoder = network.encoder
    if records.schema.feature_width != (None if encoder.backbone else encoder.feature_width):
        raise InputError(
            f"{records.folder} holds {input_for(records.schema).described()}, which this network "
            "does not take. Make it with what `parts.describe(records)` gives."
        )
    if batch_size < 1:
        raise InputError(f"batch_size={batch_size} would give no case. Give 1 or more.")
    view_count = len(records.schema.sub_bags)
    if slots is not None and (np.shape(slots) != (view_count,) or min(slots) < 1):
        raise InputError(f"slots={slots} must be a list of {view_count} numbers, each 1 or more.")
