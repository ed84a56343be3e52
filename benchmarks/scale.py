"""Records, an epoch and predictions for ten times the bags, each size in a new process.

Photos and backbone are tiny and imports are not timed, so that what grows with the bags shows.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import nested_mil_tf as mil
from benchmarks.benchmark import Conditions, Row
from benchmarks.manifests import made_up_manifest
from benchmarks.measuring import peak_bytes, separate_process, timed
from nested_mil_tf.backbones.catalogue import SMALL_CNN

_SIDE = 32
_FACTOR = 10


class _Cost(NamedTuple):
    """What the three commands took at one size."""

    seconds_by_command: dict[str, float]
    peak_megabytes: float


def run(conditions: Conditions) -> list[Row]:
    """Compares the time and the memory at the usual size with those at ten times the size."""
    bags = conditions.size(1200, smoke=8)
    usual = _measure(bags, conditions.scratch)
    large = _measure(_FACTOR * bags, conditions.scratch)
    by_command = ", ".join(
        f"{command} {usual.seconds_by_command[command]:.1f} to {seconds:.1f} s"
        for command, seconds in large.seconds_by_command.items()
    )
    return [
        Row(
            work=f"{_FACTOR} times the bags: time",
            against="the usual size",
            ours=sum(large.seconds_by_command.values()),
            peer=sum(usual.seconds_by_command.values()),
            unit="s",
            at_most=11,
            sizes=f"{bags:,} and {_FACTOR * bags:,} bags; {by_command}",
        ),
        Row(
            work=f"{_FACTOR} times the bags: the main process's peak memory",
            against="the usual size",
            ours=large.peak_megabytes,
            peer=usual.peak_megabytes,
            unit="MB",
            at_most=1.3,
            sizes=f"2 photos of {_SIDE} px a bag, {SMALL_CNN} frozen",
        ),
    ]


def commands_on(manifest: Path) -> Callable[[], _Cost]:
    """Returns work that runs `records`, `train` and `predict` beside the manifest."""
    records = manifest.with_name("records")
    run_folder = manifest.with_name("run")
    answers = manifest.with_name("answers.csv")
    os.environ["NESTED_MIL_CACHE"] = str(manifest.with_name("cache"))
    options = mil.TrainOptions(
        recipe="quick", backbone=SMALL_CNN, image_size=_SIDE, fine_tune=False, epochs=1
    )

    def work() -> _Cost:
        seconds = {
            "records": timed(lambda: mil.records(manifest, records)).seconds,
            "train": timed(lambda: mil.train(records, run_folder, options)).seconds,
            "predict": timed(lambda: mil.predict(manifest, answers, run=run_folder)).seconds,
        }
        return _Cost(seconds, peak_bytes("self") / 1e6)

    return work


def _measure(bags: int, scratch: Path) -> _Cost:
    """Returns the commands' cost in a new process, for so many bags of two photos of noise."""
    noise = np.random.default_rng(bags).integers(256, size=(2 * bags, _SIDE, _SIDE), dtype=np.uint8)
    manifest = made_up_manifest(map(Image.fromarray, noise), scratch / str(bags))
    with separate_process("benchmarks.scale:commands_on", manifest) as commands:
        return commands()
