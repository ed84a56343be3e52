"""A run's model with another rule for review, or other intervals, without training again."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nested_mil_tf.model.held_out import load_held_out
from nested_mil_tf.model.model import Model
from nested_mil_tf.model.model_files import load_models
from nested_mil_tf.model.target_aims import shared_out
from nested_mil_tf.options import RIVALS
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.errors import InputError

_log = logging.getLogger(__name__)


def aimed_models(run: RunFolder, aims: Mapping[str, Any]) -> list[Model]:
    """One a target. `aims` are flags of `train`, and the run itself stays as it is."""
    models = load_models(run)
    shares = shared_out(aims, [model.data.questions[0] for model in models])
    return list(map(_aimed, run.by_target, models, shares))


def _aimed(run: RunFolder, model: Model, aims: Mapping[str, Any]) -> Model:
    if not aims:
        return model
    task = model.task
    for name in aims.keys() - set(task.flags):
        instead = " or ".join(f"--{flag}" for flag in task.flags)
        raise InputError(
            f"--{name} does not apply to {run.path}, whose model gives {task.noun}. Remove it, or "
            f"use {instead}."
        )
    flags = flags_in_force(run, model, aims)
    task.check_flags(flags)
    held_out, untagged = load_held_out(run, f"--{min(aims)}")
    calibration = task.aimed(model.calibration, held_out, flags)
    say_what_to_expect(replace(model, calibration=calibration), len(held_out.bags))
    of_untagged = untagged and task.aimed(model.calibration, untagged, flags)
    return replace(model, calibration=calibration, untagged_calibration=of_untagged)


def flags_in_force(run: RunFolder, model: Model, aims: Mapping[str, Any]) -> dict[str, Any]:
    """These aims, and the flags of `train` that they leave standing."""
    flags = dict(run.started()["options"])
    if "costs" in flags:
        flags["costs"] = model.calibration.costs  # The file may be gone.
    rivals = {name for pair in RIVALS if aims.keys() & set(pair) for name in pair}
    rivals |= {"review_share"} if "costs" in aims else set()
    kept = {name: own for name, own in flags.items() if name not in rivals}
    return {**kept, **aims, "target": model.data.target_name}


def say_what_to_expect(model: Model, held_out_bags: int) -> None:
    name = model.data.target_name and f"{model.data.target_name}: "
    for line in model.calibration.summary():
        _log.info("%s%s", name, line)
    if caveat := model.calibration.caveat(held_out_bags):
        _log.warning("%s%s", name, caveat)
