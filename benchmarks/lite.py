"""The light export of DINOv2-small, against the SavedModel and against PyTorch."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import nested_mil_tf
from benchmarks.bench import Bench
from benchmarks.manifests import read_manifest, some_bags, write_manifest
from benchmarks.processes import own_process
from benchmarks.rows import Row
from benchmarks.timing import median_seconds, timed
from benchmarks.training_parts import records_of
from nested_mil_tf.exports.lite_format import open_lite
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.model_choice import ModelChoice

# A child starts with its parent's peak, so it reports its own.
_ONE_CASE = (
    "import sys, launch.main, benchmarks.processes as p; launch.main.main(sys.argv[1:]); "
    "print(p.gigabytes('self', 'VmHWM'))"
)


def run(bench: Bench) -> list[Row]:
    count, side = bench.size((None, 168), smoke=(30, 28))
    photos, folder = some_bags(read_manifest(bench.shapes), count), bench.scratch / "run"
    records = records_of(photos, bench.scratch)
    options = nested_mil_tf.TrainOptions(
        recipe="quick", backbone="dinov2_small", image_size=side, review_share=0.5
    )
    nested_mil_tf.train(records.folder, folder, options)
    whole = nested_mil_tf.export(folder, bench.scratch / "whole")
    lite = nested_mil_tf.export(folder, bench.scratch / "lite", format="lite", precision="int8")
    one = write_manifest(some_bags(photos, 1), bench.scratch / "one.csv")
    ours, theirs = (
        min(_first_answer(own, one) for _ in range(bench.repeats)) for own in (lite, whole)
    )

    test = list(map(records.whole, records.labelled("test")))

    def accuracy(export: str) -> float:
        given = answers(ModelChoice(saved_model=export).open(), test)
        return sum((own["label"].decode(),) == bag.labels for bag, own in given) / len(test)

    model, sample = open_lite(lite), test[:48]
    paths = photos["path"][photos["bag_id"].isin([bag.id for bag in sample])].tolist()
    with own_process("benchmarks.peers.dinov2:embeddings_of", paths, side, bench.precision) as peer:
        seconds = median_seconds(lambda: list(answers(model, sample)), peer, repeats=bench.repeats)
    shared: dict[str, Any] = {"against": "the SavedModel", "lower_wins": True, "sizes": "one case"}
    return [
        Row(
            work="From starting to the first answer, int8",
            ours=ours[0],
            peer=theirs[0],
            unit="s",
            at_least=10,
            **shared,
        ),
        Row(
            work="Peak memory, int8", ours=ours[1], peer=theirs[1], unit="MB", at_least=4, **shared
        ),
        Row(
            work="Answers in int8",
            against="PyTorch, to the embeddings",
            ours=len(paths) / seconds[0],
            peer=len(paths) / seconds[1],
            unit="photos/s",
            at_least=1.5,
            sizes=f"{len(paths)} photos at {side} px; accuracy on {len(test)} cases "
            f"{accuracy(lite):.3f}, and {accuracy(whole):.3f} in float32",
        ),
    ]


def _first_answer(export: str, source: Path) -> tuple[float, float]:
    """Seconds and megabytes."""
    flags = [
        f"--saved_model={export}",
        f"--source={source}",
        f"--out={source.with_name('out.csv')}",
    ]
    command = [sys.executable, "-c", _ONE_CASE, "predict", *flags]
    seconds, said = timed(lambda: subprocess.check_output(command, text=True))
    return seconds, 1024 * float(said.split()[-1])
