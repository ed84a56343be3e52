"""The held-out scores that a model was calibrated on, kept for other targets and for `audit`."""

from contextlib import suppress
from typing import Any

import numpy as np

from nested_mil_tf.review.other_reasons import UNFAMILIAR_BY_CHANCE, either, other_reasons
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.tasks.base import ErrorCues, HeldOut, Truth
from tf_records import storage
from tf_records.errors import InputError
from tf_records.splitting.folds import FOLDS

_FILE, _COPIES_FILE = "held_out.safetensors", "edited_copies.json"


def save_held_out(held_out: HeldOut, untagged: HeldOut | None, run: RunFolder) -> None:
    arrays = {name: own for name, own in held_out._asdict().items() if isinstance(own, np.ndarray)}
    arrays["other_reasons"] = held_out.flagged_anyway
    arrays["growth"] = np.array([held_out.growth])
    arrays["is_forward"] = np.array([held_out.is_forward])
    if untagged:
        arrays["untagged_scores"] = untagged.scores
        arrays["untagged_other_reasons"] = untagged.flagged_anyway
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


def save_edited_copies(share: float, run: RunFolder) -> None:
    """Keeps the share of cases that have an edited copy of an earlier one's photo."""
    storage.write_json(run.file(_COPIES_FILE), {"share": share})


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

    if "is_forward" not in arrays:
        arrays |= _lacking_in_version_3(run, arrays)
    if "folds" not in arrays:
        arrays |= _lacking_in_version_2(run, arrays)
    copies_file = (run.holder or run).file(_COPIES_FILE)
    copies = storage.read_json(copies_file)["share"] if storage.exists(copies_file) else 0.0
    reasons = arrays["other_reasons"]
    parts: dict[str, Any] = {
        "served_moves": None,
        **arrays,
        "error_cues": group("doubts", ErrorCues),
        "truth": group("truth", Truth),
        "trained_on": group("trained_on", Truth),
        "growth": float(arrays.get("growth", [1])[0]),
        "is_forward": bool(arrays["is_forward"][0]),
        "other_reasons": either(reasons, copies),
    }
    held_out = HeldOut(*(parts[name] for name in HeldOut._fields))
    if "untagged_scores" not in arrays:
        return held_out, None
    untagged_reasons = either(arrays.get("untagged_other_reasons", reasons), copies)
    return held_out, held_out._replace(
        scores=arrays["untagged_scores"], other_reasons=untagged_reasons
    )


def _lacking_in_version_3(run: RunFolder, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Without the run's records, only the flags that ordinary cases get can be foreseen."""
    bags = arrays["bags"]
    reasons = np.full(len(bags), UNFAMILIAR_BY_CHANCE)
    with suppress(InputError):
        records = run.records()
        known = records.labelled("train", "validation")
        reasons = other_reasons(records, known, bags, records.counts[bags] > 0)
    has_periods = "folds" in arrays and bool(run.training().get("by_period"))
    return {"other_reasons": reasons, "is_forward": np.array([has_periods])}


def _lacking_in_version_2(run: RunFolder, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Without the run's records, its groups and its exact amounts are not known."""
    bags = arrays["bags"]
    lacking = {"groups": bags, "recorded": np.full(arrays["scores"].shape, np.nan)}
    with suppress(InputError):
        records = run.records()
        lacking = {"groups": records.group_numbers[bags], "recorded": records.values(bags)[:, None]}
    folds = np.random.default_rng(0).permutation(len(bags)) % FOLDS
    return lacking | {"folds": folds, "is_evidence": np.ones(len(bags), bool)}
