"""Cross-validation on Elephant, on the same folds. Imports and reading the file are not timed."""

from collections.abc import Callable

import numpy as np

import nested_mil_tf
from benchmarks.bench import Bench
from benchmarks.processes import own_process
from benchmarks.rows import Row
from benchmarks.timing import timed
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.training.cross_validation import validated_bags
from nested_mil_tf.training.train import train_run
from tf_records import storage
from tf_records.records import Records
from tf_records.splitting.folds import make_folds


def run(bench: Bench) -> list[Row]:
    fold_count, peer_epochs = bench.size((10, 30), smoke=(2, 1))
    nested_mil_tf.records(bench.elephant, bench.scratch / "records")
    records = Records(str(bench.scratch / "records"))
    options = nested_mil_tf.TrainOptions(
        recipe="quick", folds=fold_count, epochs=bench.size(None, smoke=1)
    )
    our_arguments = records.folder, str(bench.scratch / "run"), options
    with own_process("benchmarks.elephant:cross_validation", *our_arguments) as ours:
        our_seconds, our_accuracy = timed(ours)

    every_bag = np.arange(len(records.entries))
    bags = [bag.vectors[0].values for bag in records.read_all(every_bag)]
    folds = make_folds(records, validated_bags(records), fold_count, options.seed)
    arguments = bags, records.targets(every_bag)[:, -1], folds, peer_epochs
    with own_process("benchmarks.peers.abmil:cross_validation", *arguments) as peer:
        peer_seconds, peer_accuracy = timed(peer)
    return [
        Row(
            work=f"{fold_count} folds on Elephant, `--recipe=quick`, float32",
            against=f"torchmil's ABMIL ({peer_epochs} epochs)",
            ours=our_seconds,
            peer=peer_seconds,
            unit="s",
            lower_wins=True,
            at_least=3,
            accuracies=(our_accuracy, peer_accuracy),
            sizes=f"{len(bags)} bags; ours also trains and saves the final model",
        )
    ]


def cross_validation(
    records_folder: str, run_folder: str, options: nested_mil_tf.TrainOptions
) -> Callable[[], float]:
    records, folder = Records(records_folder), RunFolder(run_folder)

    def work() -> float:
        train_run(records, folder, options)
        return storage.read_json(folder.file("metrics.json"))["accuracy"]

    return work
