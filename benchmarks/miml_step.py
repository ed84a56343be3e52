"""A training step of the paper's MIML head, on region features that are already in memory."""

from functools import partial

import numpy as np
import tensorflow as tf

from benchmarks.bench import Bench
from benchmarks.processes import own_process
from benchmarks.rows import Row
from benchmarks.timing import median_seconds
from benchmarks.training_parts import open_trial, take_steps
from nested_mil_tf import TrainOptions
from nested_mil_tf.api.commands import MAX_REJECTED, STORED_SIZE
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.network import MimlNetwork
from nested_mil_tf.methods.miml.phases import miml_phases
from nested_mil_tf.train_loop.steps import Steps
from nested_mil_tf.training.target_setup import assignment_for, starting_config
from tf_records.bag import ONLY_SUB_BAG, Bag, Source, Vectors
from tf_records.writing.writer import write_records

_INSTANCES = 500
_CLASSES = tuple(f"class {number}" for number in range(20))


def run(bench: Bench) -> list[Row]:
    bags, width = bench.size((16, 4096), smoke=(4, 64))
    folder = str(bench.scratch / "records")
    records = write_records(_random_source(bags, width), folder, STORED_SIZE, MAX_REJECTED)
    config = starting_config(
        assignment_for(records, TrainOptions(recipe="paper", batch_size=bags)), "float32"
    )
    assert isinstance(config, MimlConfig)
    rows = []
    for precision in dict.fromkeys(("float32", bench.precision)):
        network, trial = open_trial(records, config, bench.scratch)
        assert isinstance(network, MimlNetwork)
        (phase,) = miml_phases(network, trial)
        (layout,) = phase.layouts(np.random.default_rng(0))
        (batch,) = phase.feed([layout])
        # A frozen backbone's region features arrive in its own precision.
        held = batch._replace(instances=tf.cast(batch.instances, precision))
        ours = partial(take_steps, Steps(phase), phase, [(layout, held)])
        arguments = batch.instances[layout.slots[:, 0]], batch.targets, config.filters, precision
        with own_process("benchmarks.peers.miml_head:step_on", *arguments) as peer:
            our_seconds, peer_seconds = median_seconds(ours, peer, repeats=bench.repeats)
        rows.append(
            Row(
                work=f"MIML training step, {precision}",
                against="PyTorch, winners only",
                ours=bags / our_seconds,
                peer=bags / peer_seconds,
                unit="bags/s",
                at_least=1,
                sizes=f"{bags} bags of {_INSTANCES} x {width}, {config.filters} filters, "
                f"{len(_CLASSES)} labels",
            )
        )
    return rows


def _random_source(count: int, width: int) -> Source:
    random = np.random.default_rng(0)
    bags = [
        Bag(
            str(number),
            labels=tuple(random.choice(_CLASSES, 2, replace=False).tolist()),
            vectors=(
                Vectors(ONLY_SUB_BAG, random.standard_normal((_INSTANCES, width), np.float32)),
            ),
        )
        for number in range(count)
    ]
    return Source("random features", bags, "miml", task="several_labels", classes=_CLASSES)
