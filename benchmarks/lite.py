"""The light export of DINOv2-small, against the SavedModel and against PyTorch."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import nested_mil_tf as mil
from benchmarks.benchmark import Conditions, Row
from benchmarks.manifests import read_manifest, some_bags, write_manifest
from benchmarks.measuring import median_seconds, separate_process, timed
from benchmarks.training_parts import records_of
from nested_mil_tf.exports.lite_format import open_lite
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.model_choice import ModelChoice
from tf_records.bag import Bag

_TIMED_CASES = 48
# It runs the command line, and then prints its peak memory.
_MEASURED_COMMAND = (
    "import sys, launch.main, benchmarks.measuring; launch.main.main(sys.argv[1:]); "
    "print(benchmarks.measuring.peak_bytes('self'))"
)


class _FirstAnswer(NamedTuple):
    """What a new process takes to answer one case."""

    seconds: float
    megabytes: float


def run(conditions: Conditions) -> list[Row]:
    """Trains once, exports both ways, and compares the start, the memory and the steady speed."""
    scratch = conditions.scratch
    side = conditions.size(168, smoke=28)
    photos = some_bags(read_manifest(conditions.shapes), conditions.size(None, smoke=30))
    records = records_of(photos, scratch)
    options = mil.TrainOptions(
        recipe="quick", backbone="dinov2_small", image_size=side, review_share=0.5
    )
    mil.train(records.folder, scratch / "run", options)
    saved_model = mil.export(scratch / "run", scratch / "saved_model")
    lite = mil.export(scratch / "run", scratch / "lite", format="lite", precision="int8")

    test_cases = [records.read_case(bag) for bag in records.labelled("test")]
    sample = test_cases[:_TIMED_CASES]
    paths = photos["path"][photos["bag_id"].isin([bag.id for bag in sample])].tolist()
    model = open_lite(lite)
    arguments = (paths, side, conditions.precision)
    with separate_process("benchmarks.peers.dinov2:embeddings_of", *arguments) as peer:
        our_seconds, peer_seconds = median_seconds(
            lambda: list(answers(model, sample)), peer, repeats=conditions.repeats
        )
    one_case = write_manifest(some_bags(photos, 1), scratch / "one.csv")
    return [
        *_first_answer_rows(lite, saved_model, one_case, conditions.repeats),
        Row(
            work="Answers in int8",
            against="PyTorch, to the embeddings",
            ours=len(paths) / our_seconds,
            peer=len(paths) / peer_seconds,
            unit="photos/s",
            at_least=1.5,
            sizes=f"{len(paths)} photos at {side} px; accuracy on {len(test_cases)} cases "
            f"{_accuracy(lite, test_cases):.3f}, and {_accuracy(saved_model, test_cases):.3f} in "
            "float32",
        ),
    ]


def _first_answer_rows(lite: str, saved_model: str, one_case: Path, repeats: int) -> list[Row]:
    """Compares the two exports' time and memory for one case, each at its quickest start."""
    lite_start = min(_first_answer(lite, one_case) for _ in range(repeats))
    full_start = min(_first_answer(saved_model, one_case) for _ in range(repeats))
    return [
        Row(
            work="From starting to the first answer, int8",
            against="the SavedModel",
            ours=lite_start.seconds,
            peer=full_start.seconds,
            unit="s",
            lower_wins=True,
            at_least=10,
            sizes="one case",
        ),
        Row(
            work="Peak memory, int8",
            against="the SavedModel",
            ours=lite_start.megabytes,
            peer=full_start.megabytes,
            unit="MB",
            lower_wins=True,
            at_least=4,
            sizes="one case",
        ),
    ]


def _first_answer(export: str, source: Path) -> _FirstAnswer:
    """Runs `predict` with the export in a new process, and returns what that took."""
    flags = [
        f"--saved_model={export}",
        f"--source={source}",
        f"--out={source.with_name('out.csv')}",
    ]
    command = [sys.executable, "-c", _MEASURED_COMMAND, "predict", *flags]
    seconds, output = timed(lambda: subprocess.check_output(command, text=True))
    return _FirstAnswer(seconds, int(output.split()[-1]) / 2**20)


def _accuracy(export: str, cases: Sequence[Bag]) -> float:
    """Returns the share of the cases, each of which has one label, that the export gets right."""
    right_count = 0
    for bag, answer in answers(ModelChoice(saved_model=export).open(), cases):
        (labels,) = bag.targets
        right_count += labels == (answer["label"].decode(),)
    return right_count / len(cases)
