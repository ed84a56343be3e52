"""Real photos a second while every layer learns. Both sides' photos are decoded beforehand."""

from benchmarks.bench import Bench
from benchmarks.processes import own_process
from benchmarks.rows import Row
from benchmarks.timing import median_seconds
from benchmarks.tuning_steps import SIDE, TuningSteps


def run(bench: Bench) -> list[Row]:
    ours = TuningSteps(bench)
    peer = "benchmarks.peers.mvcnn_training:steps_on", ours.manifest, ours.batches, SIDE
    with own_process(*peer, bench.precision) as theirs:
        our_seconds, peer_seconds = median_seconds(ours, theirs, repeats=bench.repeats)
    return [
        Row(
            work="Fine-tuning",
            against="PyTorch, with batch norm folded",
            ours=ours.photos / our_seconds,
            peer=ours.photos / peer_seconds,
            unit="photos/s",
            at_least=1,
            sizes=ours.sizes,
        )
    ]
