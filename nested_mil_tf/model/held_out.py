"""The held-out scores that a model was calibrated on, kept for other targets and for `audit`."""

from typing import Any

import numpy as np

from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.tasks.base import ErrorCues, HeldOut, Truth
from tf_records import storage
from tf_records.errors import InputError
from tf_records.folds import FOLDS

_FILE = "held_out.safetensors"


def save_held_out(held_out: HeldOut, run: RunFolder) -> None:
    arrays = {"bags": held_out.bags, "scores": held_out.scores, "folds": held_out.folds}
    groups: dict[str, Any] = {
        "doubts": held_out.error_cues,
        "truth": held_out.truth,
        "trained_on": held_out.trained_on,
    }
    for group, parts in groups.items():
        arrays |= {
            f"{group}/{name}": np.asarray(own)
            for name, own in zip(parts._fields, parts, strict=True)
        }
    storage.write_arrays(run.file(_FILE), arrays)


def load_held_out(run: RunFolder, wanted_by: str) -> HeldOut:
    if not run.is_finished:
        raise InputError(
            f"{wanted_by} needs a finished run. Run the same `train` command to finish {run.path}."
        )
    if not storage.exists(run.file(_FILE)):
        raise InputError(
            f"{wanted_by} needs the held-out predictions that `train` now keeps, and "
            f"{run.path} was trained without them. Train into a new --run folder."
        )
    arrays = storage.read_arrays(run.file(_FILE))

    def group(name: str, kind: Any) -> Any:
        return kind(*(arrays[f"{name}/{field}"] for field in kind._fields))

    of_version_2 = np.random.default_rng(0).permutation(len(arrays["bags"])) % FOLDS
    return HeldOut(
        arrays["bags"],
        arrays["scores"],
        group("doubts", ErrorCues),
        group("truth", Truth),
        arrays.get("folds", of_version_2),
        group("trained_on", Truth),
    )
