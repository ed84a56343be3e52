"""`train --plan`: repeating another run, with its recipe, its flags and each target's steps."""

import logging
import os
from dataclasses import replace
from typing import Any

from nested_mil_tf.calibration.policy.review_policy import POLICY_FLAGS, ReviewPolicy
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.run_folder import PLAN_FILE, RunFolder
from tf_records import storage
from tf_records.errors import InputError

_log = logging.getLogger(__name__)

# The repeated plan already holds what these flags decided.
_FLAGS_NOT_REPEATED = ("plan", "time_budget", "max_photo_ms")


def with_planned_flags(options: TrainOptions, run: RunFolder) -> TrainOptions:
    """Returns the options, filled in with the flags of the run that --plan names.

    A flag that the user gave wins. `run` is the new run. If it is going on after a stop, the flags
    come from its own settings, since the run that it repeats may be gone.
    """
    if options.plan is None:
        return options
    goes_on = run.has_started and run.has_progress
    repeated = run if goes_on else _run_named_by(options.plan)
    # A plan outside any run can only be that of `auto`.
    recipe = repeated.targets[0].stored.options["recipe"] if repeated else "auto"
    if options.recipe not in ("auto", recipe):
        raise InputError(
            f"--plan={options.plan} is for --recipe={recipe}, not {options.recipe}. Remove one of "
            "them."
        )
    if repeated is None:
        return options
    flags = _flags_to_repeat(repeated, options)
    if flags and not goes_on:
        typed = " ".join(_as_typed(name, value) for name, value in flags.items())
        _log.info("Repeating %s, with its %s.", repeated.path, typed)
    return replace(options, **flags)


def plan_file(given: str, target_name: str) -> str | None:
    """Returns the path of the plan that a target follows. `given` is the value of --plan.

    A file outside any run is the plan of every target. If `given` is a run or a file in one, a
    target follows that run's target of the same name, or its first if there is none. A file there
    with another name than plan.json is taken as an edited copy of the first target's plan, and
    replaces that one alone.

    It returns None if the repeated target has no plan, as after `quick` or `paper`.
    """
    repeated = _run_named_by(given)
    if repeated is None:
        return given
    targets = repeated.targets
    target = next((one for one in targets if one.stored.name == target_name), targets[0])
    is_edited_copy = given != repeated.path and os.path.basename(given) != PLAN_FILE
    if is_edited_copy and target is targets[0]:
        return given
    path = target.file(PLAN_FILE)
    return path if storage.exists(path) else None


def _run_named_by(plan: str) -> RunFolder | None:
    """Returns the run that the path `plan` is or lies in, or None if there is none.

    RUN/plan.json names the run even if that file is missing, since only `auto` writes one.
    """
    if RunFolder(plan).has_started:
        return RunFolder(plan)
    file_name = os.path.basename(plan)
    parent = RunFolder(plan.removesuffix(file_name).rstrip("/\\") or os.curdir)
    if parent.has_started and (file_name == PLAN_FILE or storage.exists(plan)):
        return parent
    return None


def _flags_to_repeat(repeated: RunFolder, options: TrainOptions) -> dict[str, Any]:
    """Returns the flags of the repeated run's command, by name, that `options` don't override."""
    settings = repeated.settings()
    first_target = settings.targets[0]
    # A target's options hold only its own part of the review policy. So the policy's flags are
    # taken from the run's settings instead.
    names = [name for name in first_target.asked if name not in POLICY_FLAGS]
    flags = {name: first_target.options[name] for name in names}
    policy = ReviewPolicy.from_flags(settings.policy_flags)
    flags |= policy.overridden_by(options.review_policy).given()
    defaults = TrainOptions().given()
    given = [name for name, value in options.given().items() if value != defaults.get(name)]
    for name in (*given, *_FLAGS_NOT_REPEATED):
        flags.pop(name, None)
    return flags


def _as_typed(name: str, value: Any) -> str:
    """Returns a flag as it is written on the command line."""
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return f"--{name}={value}"
