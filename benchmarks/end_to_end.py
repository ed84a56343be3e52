"""From a manifest to the test bags' predictions, with no cached features and start-ups counted.

Each side is one Python process, which finds the published weights on disk.
"""

import os
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.benchmark import Accuracies, Conditions, Row
from benchmarks.manifests import read_manifest, some_bags, write_manifest
from benchmarks.measuring import median_seconds, separate_process
from nested_mil_tf.encoders.embedders import WHOLE_PHOTO_PART
from nested_mil_tf.encoders.litert_cache import open_runtime

_TIMED_PHOTOS = 64


class _Outcome(NamedTuple):
    """How long one side took, and the share of its answers that were right."""

    seconds: float
    accuracy: float


def run(conditions: Conditions) -> list[Row]:
    """Compares `quick` with a script on Shapes, both with ResNet-18."""
    side = conditions.size(160, smoke=32)
    return compare(conditions, read_manifest(conditions.shapes), "resnet18", side, goal=1.5)


def compare(
    conditions: Conditions, photos: pd.DataFrame, backbone: str, side: int, goal: float
) -> list[Row]:
    """Times the peer's script once and `quick` three times, and scores their answers.

    `photos` is a manifest with labels and splits. Our first time includes the backbone's
    conversion, and the others find it cached.
    """
    scratch = conditions.scratch
    photos = some_bags(photos, conditions.size(None, smoke=24))
    test_photos = photos[photos["split"] == "test"]
    labels = test_photos.groupby("bag_id")["label"].first()
    manifest = write_manifest(photos, scratch / "manifest.csv")
    unseen = write_manifest(test_photos.drop(columns="label"), scratch / "unseen.csv")

    def outcome_of(module: str, precision: str) -> _Outcome:
        folder = scratch / "work"
        folder.mkdir()
        out = folder / "answers.csv"
        arguments = (manifest, unseen, out, backbone, side, precision)
        started = time.perf_counter()
        with separate_process(f"benchmarks.{module}:train_and_predict", *arguments) as work:
            work()
            seconds = time.perf_counter() - started
        answers = pd.read_csv(out, dtype=str).set_index("bag_id")["label"]
        shutil.rmtree(folder)
        _forget_features()
        return _Outcome(seconds, float((answers[labels.index] == labels).mean()))

    peer = outcome_of("peers.linear_probe", conditions.precision)

    def row(conversion: str, precision: str, **goal: Any) -> Row:
        ours = outcome_of("quick_script", precision)
        return Row(
            work=f"Manifest to predictions by `quick`, {conversion}, answering in {precision}",
            against=f"{backbone} at {side} px in PyTorch, and scikit-learn",
            ours=ours.seconds,
            peer=peer.seconds,
            unit="s",
            lower_wins=True,
            accuracies=Accuracies(ours.accuracy, peer.accuracy),
            sizes=f"{photos['bag_id'].nunique():,} bags, {len(labels):,} of them predicted",
            **goal,
        )

    converting = row("converting the backbone", "int8")
    cached = row("conversion cached", "int8", at_least=goal)
    backbone_seconds = len(photos) * _backbone_seconds_a_photo(side)
    outside = Row(
        work="Of that, the time outside the backbone",
        against="all of it",
        ours=cached.ours - backbone_seconds,
        peer=cached.ours,
        unit="s",
        at_most=0.15,
        sizes=f"{len(photos):,} photos",
    )
    return [converting, cached, outside, row("conversion cached", "float32")]


def _backbone_seconds_a_photo(side: int) -> float:
    """Times the cache's int8 file alone, on pixels that are ready."""
    (path,) = Path(os.environ["NESTED_MIL_CACHE"]).glob("backbones/*int8*.tflite")
    runtime = open_runtime(path)
    pixels = np.random.default_rng(0).uniform(0, 255, (_TIMED_PHOTOS, side, side, 3))
    run_backbone = partial(runtime.run, WHOLE_PHOTO_PART, pixels.astype(np.float32), None)
    (seconds,) = median_seconds(run_backbone, repeats=5)
    return seconds / _TIMED_PHOTOS


def _forget_features() -> None:
    """Empties the cache, apart from its backbones."""
    for entry in Path(os.environ["NESTED_MIL_CACHE"]).glob("*"):
        if entry.name != "backbones":
            shutil.rmtree(entry)
