"""The calibration set that a run keeps, so that later commands can fit another review policy."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.calibration_set import (
    CalibrationSet,
    ClassAnswers,
    ErrorCues,
    Truth,
)
from nested_mil_tf.calibration.statistics import chance_of_either
from nested_mil_tf.review.other_reasons import other_reasons
from nested_mil_tf.runs.run_folder import RunFolder, TargetFolder
from nested_mil_tf.storage.migrations.calibrations import current_held_out
from tf_records import storage
from tf_records.errors import InputError

_HELD_OUT_FILE = "held_out.safetensors"
_MOVES_FILE = "float32_moves.safetensors"
_COPIES_FILE = "edited_copies.json"


class HeldOutCases(NamedTuple):
    """Holds one target's calibration sets."""

    tagged: CalibrationSet
    """The cases as they were."""
    untagged: CalibrationSet | None
    """The same cases, had no photo come with its view. Only a model with a tagger has them."""


def save_held_out(
    cases: CalibrationSet, untagged: CalibrationSet | None, folder: TargetFolder
) -> None:
    """Writes a target's calibration set, and what differs in it if photos lack their views."""
    arrays = {
        "bags": cases.bags,
        "scores": cases.scores,
        "error_cues/factor": np.asarray(cases.error_cues.factor),
        "error_cues/cues": np.asarray(cases.error_cues.cues),
        "truth/targets": cases.truth.targets,
        "truth/known": cases.truth.known,
        "trained_on/targets": cases.trained_on.targets,
        "trained_on/known": cases.trained_on.known,
        "folds": cases.folds,
        "groups": cases.groups,
        "recorded": cases.recorded,
        "is_evidence": cases.is_evidence,
        "growth": np.array([cases.growth]),
        "is_forward": np.array([cases.is_forward]),
        "other_reasons": cases.flagged_anyway,
    }
    if cases.served_moves is not None:
        arrays["served_moves"] = cases.served_moves
    if classes := cases.error_cues.classes:
        arrays["classes/chances"], arrays["classes/is_given"] = classes
    if cases.float32_moves is not None:
        _save_float32_moves(cases.float32_moves, folder)
    if untagged is not None:
        arrays["untagged_scores"] = untagged.scores
        arrays["untagged_other_reasons"] = untagged.flagged_anyway
    storage.write_arrays(folder.file(_HELD_OUT_FILE), arrays)


def drop_held_out(folder: TargetFolder, bags: np.ndarray, is_seen_case_dropped: np.ndarray) -> None:
    """Removes some cases' scores and targets from the stored arrays, in whatever version they are.

    `is_seen_case_dropped` marks the same cases among those that the model learnt from.
    """
    path = folder.file(_HELD_OUT_FILE)
    if not storage.exists(path):
        return
    arrays = storage.read_arrays(path)
    is_kept = ~np.isin(arrays["bags"], bags)
    moves = load_float32_moves(folder)
    # After a kill, these rows may be gone already.
    if isinstance(moves, np.ndarray) and len(moves) == len(is_kept):
        _save_float32_moves(moves[is_kept], folder)
    for name, array in arrays.items():
        kept_rows = ~is_seen_case_dropped if name.startswith("trained_on/") else is_kept
        if name not in ("growth", "is_forward") and len(array) == len(kept_rows):
            arrays[name] = array[kept_rows]
    storage.write_arrays(path, arrays)


def save_edited_copies(share: float, run: RunFolder) -> None:
    """Writes the share of cases that have an edited copy of an earlier one's photo.

    Such cases are flagged for review whatever their answers, so `load_held_out` adds this share to
    every target's chance of being flagged for other reasons than doubt.
    """
    storage.write_json(run.file(_COPIES_FILE), {"share": share})


def load_held_out(folder: TargetFolder, wanted_by: str) -> HeldOutCases:
    """Returns a target's calibration sets, or raises InputError if its run kept none.

    `wanted_by` is the option or the command that needs them, for that message.
    """
    arrays = _read_arrays(folder, wanted_by)
    copies_file = folder.run.file(_COPIES_FILE)
    copy_share = storage.read_json(copies_file)["share"] if storage.exists(copies_file) else 0.0
    classes = None
    if "classes/chances" in arrays:
        classes = ClassAnswers(arrays["classes/chances"], arrays["classes/is_given"])
    tagged = CalibrationSet(
        bags=arrays["bags"],
        scores=arrays["scores"],
        error_cues=ErrorCues(arrays["error_cues/factor"], arrays["error_cues/cues"], classes),
        truth=Truth(arrays["truth/targets"], arrays["truth/known"]),
        trained_on=Truth(arrays["trained_on/targets"], arrays["trained_on/known"]),
        folds=arrays["folds"],
        groups=arrays["groups"],
        recorded=arrays["recorded"],
        is_evidence=arrays["is_evidence"],
        growth=arrays["growth"].item(),
        is_forward=arrays["is_forward"].item(),
        other_reasons=chance_of_either(arrays["other_reasons"], copy_share),
        served_moves=arrays.get("served_moves"),
    )
    if "untagged_scores" not in arrays:
        return HeldOutCases(tagged, None)
    untagged = replace(
        tagged,
        scores=arrays["untagged_scores"],
        other_reasons=chance_of_either(arrays["untagged_other_reasons"], copy_share),
    )
    return HeldOutCases(tagged, untagged)


def _read_arrays(folder: TargetFolder, wanted_by: str) -> dict[str, np.ndarray]:
    """Returns the arrays that `save_held_out` wrote, or raises InputError if there are none."""
    if not folder.is_finished:
        raise InputError(
            f"{wanted_by} needs a finished run. Run the same `train` command to finish "
            f"{folder.path}."
        )
    if not storage.exists(folder.file(_HELD_OUT_FILE)):
        raise InputError(
            f"{wanted_by} needs the held-out predictions that `train` now keeps, and "
            f"{folder.path} was trained without them. Train into a new --run folder."
        )
    return current_held_out(
        storage.read_arrays(folder.file(_HELD_OUT_FILE)),
        open_records=lambda: folder.run.records().of_target(folder.stored.name),
        read_training=folder.training,
        other_reasons=other_reasons,
    )


def _save_float32_moves(moves: np.ndarray, folder: TargetFolder) -> None:
    """Writes the held-out scores [bags, outputs] in float32, less those in int8.

    A run that trains on int8 features is served in float32, so it adds these moves to its held-out
    scores. An export in int8 takes them off again.
    """
    storage.write_arrays(folder.file(_MOVES_FILE), {"moves": moves})


def load_float32_moves(folder: TargetFolder) -> np.ndarray | float:
    """Returns what `_save_float32_moves` wrote, or 0 if the run stored no moves.

    Subtracting it from the held-out scores gives them as they were on training's own features.
    """
    path = folder.file(_MOVES_FILE)
    return storage.read_arrays(path)["moves"] if storage.exists(path) else 0.0
