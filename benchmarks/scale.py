"""Records, an epoch and predictions for ten times the bags, each size in a new process.

Photos and backbone are tiny and imports are not timed, so that what grows with the bags shows.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

import nested_mil_tf
from benchmarks.bench import Bench
from benchmarks.manifests import made_up_manifest
from benchmarks.processes import own_process
from benchmarks.rows import Row
from benchmarks.timing import timed
from nested_mil_tf.backbones.catalogue import SMALL_CNN

_SIDE = 32
_FACTOR = 10


def run(bench: Bench) -> list[Row]:
    bags = bench.size(1200, smoke=8)
    usual_seconds, usual_megabytes = _measure(bags, bench.scratch)
    seconds, megabytes = _measure(_FACTOR * bags, bench.scratch)
    work, against = f"{_FACTOR} times the bags", "the usual size"
    stages = ", ".join(f"{s} {usual_seconds[s]:.1f} to {seconds[s]:.1f} s" for s in seconds)
    return [
        Row(
            work=f"{work}: time",
            against=against,
            ours=sum(seconds.values()),
            peer=sum(usual_seconds.values()),
            unit="s",
            at_most=11,
            sizes=f"{bags:,} and {_FACTOR * bags:,} bags; {stages}",
        ),
        Row(
            work=f"{work}: the main process's peak memory",
            against=against,
            ours=megabytes,
            peer=usual_megabytes,
            unit="MB",
            at_most=1.3,
            sizes=f"2 photos of {_SIDE} px a bag, {SMALL_CNN} frozen",
        ),
    ]


def _measure(bags: int, scratch: Path) -> tuple[dict[str, float], float]:
    noise = np.random.default_rng(bags).integers(256, size=(2 * bags, _SIDE, _SIDE), dtype=np.uint8)
    manifest = made_up_manifest(map(Image.fromarray, noise), scratch / str(bags))
    with own_process("benchmarks.scale:commands_on", manifest) as commands:
        return commands()


def commands_on(manifest: Path) -> Callable[[], tuple[dict[str, float], float]]:
    """The work gives each command's seconds, and the peak memory in megabytes."""
    records, folder, answers = (manifest.with_name(n) for n in ("records", "run", "answers.csv"))
    os.environ["NESTED_MIL_CACHE"] = str(manifest.with_name("cache"))
    options = nested_mil_tf.TrainOptions(
        recipe="quick", backbone=SMALL_CNN, image_size=_SIDE, fine_tune=False, epochs=1
    )

    def work() -> tuple[dict[str, float], float]:
        seconds = {
            "records": timed(lambda: nested_mil_tf.records(manifest, records))[0],
            "train": timed(lambda: nested_mil_tf.train(records, folder, options))[0],
            "predict": timed(lambda: nested_mil_tf.predict(manifest, answers, run=folder))[0],
        }
        return seconds, _peak_megabytes()

    return work


def _peak_megabytes() -> float:
    """Not from `getrusage`, whose peak a process inherits from its parent."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6
