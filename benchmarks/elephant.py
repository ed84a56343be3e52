"""Cross-validation on Elephant, on the same folds. Imports and reading the file are not timed."""

import importlib
from collections.abc import Callable

import numpy as np

import nested_mil_tf as mil
from benchmarks.benchmark import Accuracies, Conditions, Row
from benchmarks.measuring import separate_process, timed
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.training.cross_validation import validated_bags
from nested_mil_tf.training.train import train_run
from tf_records import storage
from tf_records.records import Records
from tf_records.splitting.folds import make_folds


def run(conditions: Conditions) -> list[Row]:
    """Times our cross-validation and torchmil's, each in a process of its own."""
    fold_count = conditions.size(10, smoke=2)
    peer_epochs = conditions.size(30, smoke=1)
    options = mil.TrainOptions(
        recipe="quick", folds=fold_count, epochs=conditions.size(None, smoke=1)
    )
    mil.records(conditions.elephant, conditions.scratch / "records")
    records = Records(str(conditions.scratch / "records"))
    our_arguments = (records.folder, str(conditions.scratch / "run"), options)
    with separate_process("benchmarks.elephant:cross_validation", *our_arguments) as work:
        ours = timed(work)

    positions = np.arange(len(records.entries))
    bags = [bag.vectors[0].values for bag in records.read_all(positions)]
    is_positive = records.label_matrix(positions)[:, -1]
    folds = make_folds(records, validated_bags(records), fold_count, options.seed)
    peer_arguments = (bags, is_positive, folds, peer_epochs)
    with separate_process("benchmarks.peers.abmil:cross_validation", *peer_arguments) as work:
        peer = timed(work)
    return [
        Row(
            work=f"{fold_count} folds on Elephant, `--recipe=quick`, float32",
            against=f"torchmil's ABMIL ({peer_epochs} epochs)",
            ours=ours.seconds,
            peer=peer.seconds,
            unit="s",
            lower_wins=True,
            at_least=3,
            accuracies=Accuracies(ours.result, peer.result),
            sizes=f"{len(bags)} bags; ours also trains and saves the final model",
        )
    ]


def cross_validation(
    records_folder: str, run_path: str, options: mil.TrainOptions
) -> Callable[[], float]:
    """Returns work that trains the run, and gives its mean accuracy over the folds."""
    # Training imports these, and TensorFlow, when it first needs them.
    for module in ("nested_mil_tf.methods.miml.phases", "nested_mil_tf.train_loop.fit"):
        importlib.import_module(module)
    records = Records(records_folder)
    run_folder = RunFolder(run_path)

    def work() -> float:
        train_run(records, run_folder, options)
        return storage.read_json(run_folder.file("metrics.json"))["accuracy"]

    return work
