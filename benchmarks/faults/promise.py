"""The whole recipe on bags where no answer can be as accurate as the target.

The search, the blend, the calibration and the refit all see the bags that the threshold is tested
on, so this shows whether they flatter it.
"""

from pathlib import Path

import numpy as np

import nested_mil_tf as mil
from benchmarks.faults import Figures, describe_share
from nested_mil_tf.calibration.policy.thresholds import UNREACHABLE
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.options import RecipeName
from nested_mil_tf.runs.run_folder import RunFolder

_BAG_COUNT = 300
_TARGET_ACCURACY = 0.95
# Labels are flipped whatever the features, so that no threshold can leave the flipped ones out.
_FLIPPED_SHARE = 0.052
_RUNS_A_REPORT = 10


def run(scratch: Path, runs: int, recipe: RecipeName) -> Figures:
    """Trains on new bags in each run, and counts the runs that promise the target all the same."""
    options = mil.TrainOptions(
        recipe=recipe, model="nested", target_accuracy=_TARGET_ACCURACY, epochs=4
    )
    is_certified = []
    for seed in range(runs):
        folder = scratch / str(seed)
        folder.mkdir()
        _write_bags(folder / "bags.csv", np.random.default_rng(seed))
        mil.records(folder / "bags.csv", folder / "records")
        mil.train(folder / "records", folder / "run", options)
        (model,) = load_model(RunFolder(str(folder / "run"))).targets
        is_certified.append(model.calibration.rule.review_below != UNREACHABLE)
        if len(is_certified) % _RUNS_A_REPORT == 0 or len(is_certified) == runs:
            yield "Runs that certified the target", describe_share(is_certified)


def _write_bags(path: Path, random: np.random.Generator) -> None:
    """Writes bags of two instances, each a line with its label, its bag and eight features."""
    lines = []
    for bag in range(_BAG_COUNT):
        true_class = bag % 2
        is_flipped = random.random() < _FLIPPED_SHARE
        label = 1 - true_class if is_flipped else true_class
        for features in random.normal(1.5 * true_class, 1, (2, 8)):
            lines.append(",".join(map(str, [label, bag, *features])))
    path.write_text("\n".join(lines) + "\n")
