"""A training step of the paper's MIML head, on region features that are already in memory."""

from functools import partial

import numpy as np
import tensorflow as tf

from benchmarks.benchmark import Conditions, Row
from benchmarks.measuring import median_seconds, separate_process
from benchmarks.training_parts import open_trial, take_steps
from nested_mil_tf import TrainOptions
from nested_mil_tf.api.commands import MAX_REJECTED, STORED_SIZE
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.network import MimlNetwork
from nested_mil_tf.methods.miml.phases import miml_phases
from nested_mil_tf.train_loop.steps import Steps
from nested_mil_tf.training.target_setup import learning_problem, starting_config
from tf_records.bag import ONLY_SUB_BAG, Bag, Source, Vectors
from tf_records.records import Records
from tf_records.schema import Schema, TargetSpec
from tf_records.writing.writer import write_records

_INSTANCES = 500
_CLASSES = tuple(f"class {number}" for number in range(20))


def run(conditions: Conditions) -> list[Row]:
    """Returns a row for float32, and one for the machine's best precision if that is another."""
    source = _random_source(conditions.size(16, smoke=4), width=conditions.size(4096, smoke=64))
    records = write_records(source, str(conditions.scratch / "records"), STORED_SIZE, MAX_REJECTED)
    precisions = dict.fromkeys(["float32", conditions.precision])
    return [_compare_steps(records, precision, conditions) for precision in precisions]


def _compare_steps(records: Records, precision: str, conditions: Conditions) -> Row:
    """Times our step and PyTorch's on one batch that holds all the records' bags."""
    bag_count = len(records.entries)
    options = TrainOptions(recipe="paper", batch_size=bag_count)
    config = starting_config(learning_problem(records, options), "float32")
    network, trial = open_trial(records, config, conditions.scratch)
    assert isinstance(config, MimlConfig) and isinstance(network, MimlNetwork)
    (phase,) = miml_phases(network, trial)
    (plan,) = phase.plan_epoch(np.random.default_rng(0))
    (batch,) = phase.feed([plan])
    # A frozen backbone's region features arrive in its own precision.
    our_batch = batch._replace(instances=tf.cast(batch.instances, precision))
    ours = partial(take_steps, Steps(phase), phase, [(plan, our_batch)])
    features_by_bag = batch.instances[plan.slots[:, 0]]
    arguments = (features_by_bag, batch.targets, config.filters, precision)
    with separate_process("benchmarks.peers.miml_head:step_on", *arguments) as peer:
        our_seconds, peer_seconds = median_seconds(ours, peer, repeats=conditions.repeats)
    return Row(
        work=f"MIML training step, {precision}",
        against="PyTorch, winners only",
        ours=bag_count / our_seconds,
        peer=bag_count / peer_seconds,
        unit="bags/s",
        at_least=1,
        sizes=f"{bag_count} bags of {_INSTANCES} x {features_by_bag.shape[-1]}, "
        f"{config.filters} filters, {len(_CLASSES)} labels",
    )


def _random_source(count: int, width: int) -> Source:
    """Returns so many bags of random vectors, each with two random labels."""
    random = np.random.default_rng(0)
    bags = []
    for number in range(count):
        labels = tuple(random.choice(_CLASSES, 2, replace=False).tolist())
        vectors = Vectors(ONLY_SUB_BAG, random.standard_normal((_INSTANCES, width), np.float32))
        bags.append(Bag(str(number), targets=(labels,), vectors=(vectors,)))
    target = TargetSpec(name="", task="several_labels", declared_classes=_CLASSES)
    return Source("random features", bags, Schema(targets=(target,), method="miml"))
