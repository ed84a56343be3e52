"""`train --plan`: repeating another run, with its recipe, its flags and each target's steps."""

import logging
import os
from dataclasses import replace
from typing import Any

from nested_mil_tf.options import AIMS, RIVALS, TrainOptions
from nested_mil_tf.runs.run_folder import MODEL_FILE, MODEL_FOLDER, RunFolder
from nested_mil_tf.runs.work_folder import PLAN_FILE
from tf_records import storage
from tf_records.errors import InputError

_log = logging.getLogger(__name__)
# The plan holds what the budgets decided.
_NOT_REPEATED = ("plan", "time_budget", "max_photo_ms")


def with_planned_flags(options: TrainOptions, run: RunFolder) -> TrainOptions:
    """Returns the options, with the flags of the run that --plan names wherever they give none."""
    if options.plan is None:
        return options
    # A run that goes on has these flags itself, even if the first run is gone.
    goes_on = run.has_started and run.has_progress
    first = run if goes_on else _run_of(options.plan)
    recipe = first.started()["options"]["recipe"] if first else "auto"
    if options.recipe not in ("auto", recipe):
        raise InputError(
            f"--plan={options.plan} is for --recipe={recipe}, not {options.recipe}. Remove one of "
            "them."
        )
    if first is None:
        return options
    defaults = TrainOptions().given()
    given = {name for name, value in options.given().items() if value != defaults.get(name)}
    rivals = {name for pair in RIVALS if given.intersection(pair) for name in pair}
    left_out = {*given, *rivals, *_NOT_REPEATED}
    flags = {name: value for name, value in _flags_of(first).items() if name not in left_out}
    if flags and not goes_on:
        _log.info("Repeating %s, with its %s.", first.path, " ".join(map(_as_typed, flags.items())))
    return replace(options, **flags)


def plan_file(given: str, target: str) -> str | None:
    """Returns the file with this target's steps, or None if the run that is repeated made none."""
    first = _run_of(given)
    if first is None:
        return given
    folders = {_target_name(folder): folder for folder in first.by_target}
    folder = folders.get(target, first)
    if folder == first and first.path != given and os.path.basename(given) != PLAN_FILE:
        return given  # An edited copy.
    return folder.file(PLAN_FILE) if storage.exists(folder.file(PLAN_FILE)) else None


def _run_of(plan: str) -> RunFolder | None:
    """Returns the run that `plan` is or lies in. Only `auto` writes a plan.json, so it may lack."""
    name = os.path.basename(plan)
    if RunFolder(plan).has_started:
        return RunFolder(plan)
    holder = RunFolder(plan.removesuffix(name).rstrip("/\\") or os.curdir)
    return holder if holder.has_started and (name == PLAN_FILE or storage.exists(plan)) else None


def _flags_of(run: RunFolder) -> dict[str, Any]:
    started = run.started()
    flags = {name: started["options"][name] for name in started["asked"] if name not in AIMS}
    return flags | (started["aims"] if "aims" in started else _aims_in_version_3(run))


def _aims_in_version_3(run: RunFolder) -> dict[str, Any]:
    """Puts together the aims that each target's folder has for itself."""
    targets = [folder for folder in run.by_target if folder.has_started]
    aims: dict[str, Any] = {}
    for folder in targets:
        options, target = folder.started()["options"], _target_name(folder)
        for name in options.keys() & set(AIMS):
            if len(targets) == 1 or name == "costs" or not target:
                aims[name] = options[name]
            elif name == "target_recall":
                recalls = [f"{target}:{recall}" for recall in options[name]]
                aims[name] = [*aims.get(name, ()), *recalls]
            else:
                aims[name] = ",".join(filter(None, [aims.get(name), f"{target}:{options[name]}"]))
    return aims


def _target_name(folder: RunFolder) -> str:
    if not folder.has_model:
        return ""
    return storage.read_json(folder.file(MODEL_FOLDER, MODEL_FILE))["data"].get("target_name", "")


def _as_typed(flag: tuple[str, Any]) -> str:
    name, value = flag
    return f"--{name}={','.join(map(str, value)) if isinstance(value, list) else value}"
