"""From a manifest to the test bags' predictions, with a cold cache and every start-up counted."""

import time
from pathlib import Path

import pandas as pd

import nested_mil_tf as mil
from benchmarks.benchmark import Accuracies, Conditions, Row
from benchmarks.manifests import read_manifest, some_bags, write_manifest
from benchmarks.measuring import Work, separate_process
from nested_mil_tf.backbones.catalogue import load_backbone
from nested_mil_tf.config import Precision


def run(conditions: Conditions) -> list[Row]:
    """Times `quick` and the peer's script, each in a new process, and scores their answers."""
    scratch = conditions.scratch
    side = conditions.size(160, smoke=32)
    photos = some_bags(read_manifest(conditions.shapes), conditions.size(None, smoke=24))
    test_photos = photos[photos["split"] == "test"]
    manifest = write_manifest(photos, scratch / "manifest.csv")
    unseen = write_manifest(test_photos.drop(columns="label"), scratch / "unseen.csv")
    load_backbone("resnet18", side)  # Each side finds its weights on disk, in its own format.

    def seconds_of(factory: str, out: Path) -> float:
        started = time.perf_counter()
        with separate_process(factory, manifest, unseen, out, side, conditions.precision) as work:
            work()
            return time.perf_counter() - started

    our_answers = scratch / "ours.csv"
    peer_answers = scratch / "peer.csv"
    our_seconds = seconds_of("benchmarks.end_to_end:train_and_predict", our_answers)
    peer_seconds = seconds_of("benchmarks.peers.linear_probe:train_and_predict", peer_answers)
    labels = test_photos.groupby("bag_id")["label"].first()
    return [
        Row(
            work="Manifest to predictions, `--recipe=quick`",
            against=f"the same frozen ResNet-18 at {side} px in PyTorch, and scikit-learn",
            ours=our_seconds,
            peer=peer_seconds,
            unit="s",
            lower_wins=True,
            at_least=1,
            accuracies=Accuracies(_accuracy(our_answers, labels), _accuracy(peer_answers, labels)),
            must_be_more_accurate=True,
            sizes=f"{photos['bag_id'].nunique():,} bags, {len(labels):,} of them predicted",
        )
    ]


def train_and_predict(
    manifest: Path, unseen: Path, out: Path, side: int, precision: Precision
) -> Work:
    """Returns work that learns from `manifest`, and writes the answers for `unseen` to `out`."""
    records = out.with_name("records")
    run_folder = out.with_name("run")

    def work() -> None:
        mil.records(manifest, records)
        mil.train(records, run_folder, mil.TrainOptions(recipe="quick", image_size=side))
        mil.predict(unseen, out, run=run_folder, precision=precision)

    return work


def _accuracy(predictions: Path, labels: pd.Series) -> float:
    """Returns the share of right answers in a CSV file. `labels` is indexed by the bags' ids."""
    answers = pd.read_csv(predictions, dtype=str).set_index("bag_id")["label"]
    return float((answers[labels.index] == labels).mean())
