"""The whole recipe on bags where no answer can be as accurate as the target.

The search, the blend, the calibration and the refit all see the bags that the bar is tested on.
"""

from pathlib import Path

import numpy as np

import nested_mil_tf
from benchmarks.faults.figures import Figures, share
from nested_mil_tf.calibration.threshold import REVIEW_EVERYTHING
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.options import RecipeName
from nested_mil_tf.runs.run_folder import RunFolder

_BAGS, _TARGET = 300, 0.95
# Labels are flipped whatever the features, so that no bar can leave the flipped ones out.
_FLIPPED = 0.052


def run(scratch: Path, runs: int, recipe: RecipeName) -> Figures:
    certified = []
    for seed in range(runs):
        folder = scratch / str(seed)
        folder.mkdir()
        _write_bags(folder / "bags.csv", np.random.default_rng(seed))
        nested_mil_tf.records(folder / "bags.csv", folder / "records")
        options = nested_mil_tf.TrainOptions(
            recipe=recipe, model="nested", target_accuracy=_TARGET, epochs=4
        )
        nested_mil_tf.train(folder / "records", folder / "run", options)
        calibration = load_model(RunFolder(str(folder / "run"))).calibration
        certified.append(calibration.review_below != REVIEW_EVERYTHING)
        if (seed + 1) % 10 == 0 or seed + 1 == runs:
            yield "Runs that certified the target", share(certified)


def _write_bags(path: Path, random: np.random.Generator) -> None:
    """Label, bag and features."""
    lines = []
    for bag in range(_BAGS):
        label = (bag % 2) ^ (random.random() < _FLIPPED)
        for features in random.normal(bag % 2 * 1.5, 1, (2, 8)):
            lines.append(",".join(map(str, [int(label), bag, *features])))
    path.write_text("\n".join(lines) + "\n")
