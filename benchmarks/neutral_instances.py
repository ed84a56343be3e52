"""The solver as it is, against the same descent run eagerly on one instance at a time."""

import numpy as np
import tensorflow as tf

from benchmarks.bench import Bench
from benchmarks.manifests import read_manifest, some_bags
from benchmarks.rows import Row
from benchmarks.timing import timed
from benchmarks.training_parts import records_of
from nested_mil_tf.backbones.catalogue import load_backbone
from nested_mil_tf.methods.nested import solver
from nested_mil_tf.methods.nested.neutral import FIRST_STEPS
from nested_mil_tf.methods.nested.towers import Tower
from tf_records.layouts import row_layout
from tf_records.pipelines import Framing, pixel_batches

_SIDE = 64
_RESIDUAL = 0.15


def run(bench: Bench) -> list[Row]:
    count, steps = bench.size((16, FIRST_STEPS), smoke=(2, 3))
    starts, others = _photo_pairs(bench, count)
    backbone = load_backbone("resnet18", _SIDE)
    tower = Tower(backbone, bench.precision, backbone.width, unit_length=False)
    neutral = solver.NeutralSolver(tower.advance, _SIDE, backbone.width)
    targets = (neutral.embed(starts) + neutral.embed(others)) / 2
    goals = np.full(len(starts), _RESIDUAL, np.float32)

    def solve(at_once: int) -> tuple[float, float]:
        """The seconds taken, and the median residual at the end."""
        parts = [slice(at, at + at_once) for at in range(0, len(starts), at_once)]
        neutral.solve(starts[:at_once], targets[:at_once], goals[:at_once], 1)
        seconds, solutions = timed(
            lambda: [
                neutral.solve(starts[part], targets[part], goals[part], steps) for part in parts
            ]
        )
        return seconds, float(np.median([own.residuals[-1] for own in solutions]))

    our_seconds, our_residual = solve(at_once=len(starts))
    tf.config.run_functions_eagerly(True)
    try:
        eager_seconds, eager_residual = solve(at_once=1)
    finally:
        tf.config.run_functions_eagerly(False)
    return [
        Row(
            work=f"Neutral instances to residual {_RESIDUAL}",
            against="one at a time, eager",
            ours=our_seconds,
            peer=eager_seconds,
            unit="s",
            lower_wins=True,
            at_least=10,
            work_was_done=our_residual <= _RESIDUAL,
            sizes=f"ResNet-18 at {_SIDE} px, {len(starts)} instances, at most {steps} steps; "
            f"median residual {our_residual:.3f}, eager {eager_residual:.3f}",
        )
    ]


def _photo_pairs(bench: Bench, count: int) -> list[tf.Tensor]:
    """The first and the second photos of sub-bags that have two."""
    records = records_of(some_bags(read_manifest(bench.shapes), 2 * count), bench.scratch)
    firsts = records.first_rows[records.counts == 2][:count]
    layouts = [row_layout(rows) for rows in (firsts, firsts + 1)]
    batches = pixel_batches(records, Framing(_SIDE, _SIDE + 2 * round(_SIDE / 14)), layouts)
    return [batch.instances for batch in batches]
