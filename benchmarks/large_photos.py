"""`records` from phone-sized JPEGs on two cores and on one, once its workers have started."""

import os
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageChops

import nested_mil_tf as mil
from benchmarks.benchmark import Conditions, Row
from benchmarks.manifests import made_up_manifest
from benchmarks.measuring import median_seconds

# Together they stay within a byte.
_BRIGHTEST_PATCH = 230
_STRONGEST_GRAIN = 16


def run(conditions: Conditions) -> list[Row]:
    """Times writing the same records with two cores allowed, and with one."""
    count, width, height = conditions.size((96, 4000, 3000), smoke=(32, 400, 300))
    folder = conditions.scratch / "photos"
    manifest = made_up_manifest(_grainy_pictures(count, width, height), folder)
    megabytes = sum(path.stat().st_size for path in folder.glob("*.jpg")) / count / 1e6
    allowed_cores = sorted(os.sched_getaffinity(0))

    def write_on(cores: int) -> None:
        os.sched_setaffinity(0, allowed_cores[:cores])
        try:
            mil.records(manifest, conditions.scratch / "records")
        finally:
            os.sched_setaffinity(0, allowed_cores)

    seconds_on_two, seconds_on_one = median_seconds(
        lambda: write_on(2), lambda: write_on(1), repeats=conditions.repeats
    )
    return [
        Row(
            work="`records` from large JPEGs on 2 cores",
            against="on 1",
            ours=count / seconds_on_two,
            peer=count / seconds_on_one,
            unit="photos/s",
            at_least=1.7,
            sizes=f"{count} photos of {width} x {height}, {megabytes:.1f} MB each",
        )
    ]


def _grainy_pictures(count: int, width: int, height: int) -> Iterator[Image.Image]:
    """Yields one made-up scene, shifted a little further each time, so that all differ.

    Decoding time follows a file's size, and the grain makes that a real photo's.
    """
    random = np.random.default_rng(0)
    patches = Image.fromarray(random.integers(_BRIGHTEST_PATCH, size=(30, 40, 3), dtype=np.uint8))
    grain = random.integers(_STRONGEST_GRAIN, size=(height, width, 1), dtype=np.uint8)
    smooth = np.asarray(patches.resize((width, height))).clip(max=_BRIGHTEST_PATCH)
    scene = Image.fromarray(smooth + grain)
    for number in range(count):
        yield ImageChops.offset(scene, 7 * number)
