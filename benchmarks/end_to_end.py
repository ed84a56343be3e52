"""From a manifest to the test bags' predictions, with a cold cache and every start-up counted."""

import time
from pathlib import Path

import pandas as pd

import nested_mil_tf as mil
from benchmarks.bench import Bench
from benchmarks.manifests import read_manifest, some_bags, write_manifest
from benchmarks.processes import own_process
from benchmarks.rows import Row
from benchmarks.timing import Work
from nested_mil_tf.backbones.catalogue import load_backbone
from nested_mil_tf.config import Precision


def run(bench: Bench) -> list[Row]:
    scratch, side = bench.scratch, bench.size(160, smoke=32)
    photos = some_bags(read_manifest(bench.shapes), bench.size(None, smoke=24))
    test_photos = photos[photos["split"] == "test"]
    manifest = write_manifest(photos, scratch / "manifest.csv")
    unseen = write_manifest(test_photos.drop(columns="label"), scratch / "unseen.csv")
    our_answers, peer_answers = scratch / "ours.csv", scratch / "peer.csv"
    load_backbone("resnet18", side)  # Each side finds its weights on disk, in its own format.

    def seconds(factory: str, answers: Path) -> float:
        started = time.perf_counter()
        with own_process(factory, manifest, unseen, answers, side, bench.precision) as work:
            work()
            return time.perf_counter() - started

    our_seconds = seconds("benchmarks.end_to_end:train_and_predict", our_answers)
    peer_seconds = seconds("benchmarks.peers.linear_probe:train_and_predict", peer_answers)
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
            accuracies=(_accuracy(our_answers, labels), _accuracy(peer_answers, labels)),
            must_be_more_accurate=True,
            sizes=f"{photos['bag_id'].nunique():,} bags, {len(labels):,} of them predicted",
        )
    ]


def train_and_predict(
    manifest: Path, unseen: Path, out: Path, side: int, precision: Precision
) -> Work:
    def work() -> None:
        records, folder = out.with_name("records"), out.with_name("run")
        mil.records(manifest, records)
        mil.train(records, folder, mil.TrainOptions(recipe="quick", image_size=side))
        mil.predict(unseen, out, run=folder, precision=precision)

    return work


def _accuracy(predictions: Path, labels: pd.Series) -> float:
    answers = pd.read_csv(predictions, dtype=str).set_index("bag_id")["label"]
    return float((answers[labels.index] == labels).mean())
