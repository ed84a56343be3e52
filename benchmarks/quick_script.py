"""Our side of the benchmarks from a manifest to predictions: the script that a user would write."""

from pathlib import Path
from typing import Any

import nested_mil_tf as mil
from benchmarks.measuring import Work


def train_and_predict(
    manifest: Path, unseen: Path, out: Path, backbone: str, side: int, precision: Any
) -> Work:
    """Returns work that learns from `manifest`, and writes the answers for `unseen` to `out`.

    Training chooses its own precision. `precision` is that of the answers.
    """
    records = out.with_name("records")
    run = out.with_name("run")
    options = mil.TrainOptions(recipe="quick", backbone=backbone, image_size=side)

    def work() -> None:
        mil.records(manifest, records)
        mil.train(records, run, options)
        mil.predict(unseen, out, run=run, precision=precision)

    return work
