"""A run's model aimed at another accuracy, interval or tolerance, without training again."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nested_mil_tf.model.held_out import load_held_out
from nested_mil_tf.model.model import Model
from nested_mil_tf.model.model_files import load_model
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.errors import InputError

_log = logging.getLogger(__name__)


def aimed_model(run: RunFolder, targets: Mapping[str, Any]) -> Model:
    """`targets` are flags of `train`. The run itself stays as it is."""
    model = load_model(run)
    if not targets:
        return model
    task = model.task
    for name in targets.keys() - set(task.flags):
        instead = " or ".join(f"--{flag}" for flag in task.flags)
        raise InputError(
            f"--{name} does not apply to {run.path}, whose model gives {task.noun}. Remove it, or "
            f"use {instead}."
        )
    flags = run.started()["options"] | dict(targets)
    task.check_flags(flags)
    held_out = load_held_out(run, f"--{min(targets)}")
    calibration = task.aimed(model.calibration, held_out, flags)
    if caveat := calibration.caveat(len(held_out.bags)):
        _log.warning("%s", caveat)
    return replace(model, calibration=calibration)
