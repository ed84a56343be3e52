"""From a manifest to the test bags' predictions, with no cached features and start-ups counted.

Each side is one Python process, which finds the published weights on disk.
"""

import os
import shutil
import time
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.benchmark import Accuracies, Conditions, Row
from benchmarks.manifests import read_manifest, some_bags, write_manifest
from benchmarks.measuring import separate_process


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

    return [
        row("converting the backbone", "int8"),
        row("conversion cached", "int8", at_least=goal),
        row("conversion cached", "float32"),
    ]


def _forget_features() -> None:
    """Empties the cache, apart from its backbones."""
    for entry in Path(os.environ["NESTED_MIL_CACHE"]).glob("*"):
        if entry.name != "backbones":
            shutil.rmtree(entry)
