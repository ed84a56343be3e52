"""The held-out scores that a model was calibrated on, kept for other targets and for `audit`."""

from contextlib import suppress
from typing import Any

import numpy as np

from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.tasks.base import ErrorCues, HeldOut, Truth
from tf_records import storage
from tf_records.errors import InputError
from tf_records.folds import FOLDS

_FILE = "held_out.safetensors"


def save_held_out(held_out: HeldOut, untagged: HeldOut | None, run: RunFolder) -> None:
    arrays = {name: own for name, own in held_out._asdict().items() if isinstance(own, np.ndarray)}
    arrays["growth"] = np.array([held_out.growth])
    arrays |= {"untagged_scores": untagged.scores} if untagged else {}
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


def load_held_out(run: RunFolder, wanted_by: str) -> tuple[HeldOut, HeldOut | None]:
    """The cases as they were, and as they would be if no photo came with its view."""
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

    parts: dict[str, Any] = arrays if "folds" in arrays else arrays | _lacking_before(run, arrays)
    parts |= {
        "error_cues": group("doubts", ErrorCues),
        "growth": float(parts.get("growth", [1])[0]),
    }
    parts |= {name: group(name, Truth) for name in ("truth", "trained_on")}
    held_out, untagged = (
        HeldOut(*map(parts.__getitem__, HeldOut._fields)),
        parts.get("untagged_scores"),
    )
    return held_out, None if untagged is None else held_out._replace(scores=untagged)


def _lacking_before(run: RunFolder, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """In version 2. Without the run's records, its groups and its exact amounts are not known."""
    bags = arrays["bags"]
    lacking = {"groups": bags, "recorded": np.full(arrays["scores"].shape, np.nan)}
    with suppress(InputError):
        records = run.records()
        lacking = {"groups": records.group_numbers[bags], "recorded": records.values(bags)[:, None]}
    folds = np.random.default_rng(0).permutation(len(bags)) % FOLDS
    return lacking | {"folds": folds, "is_evidence": np.ones(len(bags), bool)}
