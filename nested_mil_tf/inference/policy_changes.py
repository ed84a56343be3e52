"""A run's model with another rule for review, or other intervals, without training again."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from nested_mil_tf.inference.held_out import load_held_out
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.model_files import load_models, save_model
from nested_mil_tf.inference.policy_flags import joint_share, shared_out
from nested_mil_tf.inference.review_share import Doubts, target_shares
from nested_mil_tf.options import RIVALS
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.tasks.base import HeldOut
from tf_records.errors import InputError

_log = logging.getLogger(__name__)

_WITHIN_THE_SHARE = (
    "About %.0f%% of cases are flagged anyway, for such reasons as an unfamiliar case or a reused "
    "photo. The rest of --review_share=%g goes to the doubts that are most worth a look."
)
_OVER_THE_SHARE = (
    "About %.0f%% of cases are flagged anyway, which alone is more than --review_share=%g. The "
    "causes can be unfamiliar views or cases, reused photos, a --target_recall, or another "
    "target's rule. Hardly any case will be flagged only for being in doubt: raise the share."
)

Flags = Mapping[str, Any]


def aimed_models(run: RunFolder, aims: Flags) -> list[TargetModel]:
    """Returns a model a target. `aims` are flags of `train`, and the run itself stays as it is."""
    stored = load_models(run)
    if not aims:
        return stored
    models, counts = _aimed(run, stored, aims)
    changed = [at for at, model in enumerate(models) if model is not stored[at]]
    for at in changed:
        say_what_to_expect(models[at], counts[at])
    _say_share([models[at] for at in changed])
    return models


def settle_review_share(run: RunFolder, share: float | str | None) -> None:
    """Ends a training: only now is it known what all the targets and checks flag together."""
    if share is None:
        return
    stored = load_models(run)
    # An earlier release's run keeps its answers.
    if all(model.calibration.flagged_anyway is None for model in stored):
        return
    models, counts = _aimed(run, stored, {"review_share": share})
    changed = [at for at, model in enumerate(models) if _as_json(model) != _as_json(stored[at])]
    if changed:
        _log.info("With every reason for review counted:")
    for at in changed:
        save_model(models[at], run.of_target(at))
        say_what_to_expect(models[at], counts[at])
    _say_share(models)


def flags_in_force(run: RunFolder, model: TargetModel, aims: Flags) -> dict[str, Any]:
    """Returns these aims, and the flags of `train` that they leave standing.

    A model that has its part of a share of several targets keeps it.
    """
    flags, calibration = dict(run.started()["options"]), model.calibration
    if "costs" in flags:
        flags["costs"] = calibration.costs  # The file may be gone.
    rivals = {name for pair in RIVALS if aims.keys() & set(pair) for name in pair}
    if "costs" in aims:
        rivals.add("review_share")
    kept = {name: value for name, value in flags.items() if name not in rivals}
    flags = {**kept, **aims, "target": model.data.target_name}
    if "review_share" in flags and calibration.target_share is not None:
        flags |= {name: getattr(calibration, name) for name in ("review_share", "target_share")}
    return flags


def say_what_to_expect(model: TargetModel, held_out_bags: int) -> None:
    name = model.data.target_name and f"{model.data.target_name}: "
    for line in model.calibration.summary():
        _log.info("%s%s", name, line)
    if caveat := model.calibration.caveat(held_out_bags):
        _log.warning("%s%s", name, caveat)


def _as_json(model: TargetModel) -> str:
    return json.dumps(asdict(model.calibration))


def _aimed(
    run: RunFolder, models: Sequence[TargetModel], aims: Flags
) -> tuple[list[TargetModel], list[int]]:
    """Returns the models, and each one's count of held-out cases.

    A target that the aims do not bear on keeps the very same model.
    """
    questions = [model.data.questions[0] for model in models]
    aims_by_target = shared_out(aims, questions)
    flags = list(map(_checked_flags, run.by_target, models, aims_by_target))
    share, sharing = joint_share(aims, questions)
    for at in sharing:
        flags[at] |= {"review_share": share, "target_share": 0.0}
    held_out = [load_held_out(folder, f"--{min(aims)}") for folder in run.by_target]
    tagged = [cases for cases, _ in held_out]
    calibrations = _calibrations(models, tagged, flags, aims_by_target)
    of_untagged = calibrations
    if any(cases is not None for _, cases in held_out):
        untagged = [cases or usual for usual, cases in held_out]
        of_untagged = _calibrations(models, untagged, flags, aims_by_target)
    aimed = list(models)
    for at, model in enumerate(models):
        if calibrations[at] is not model.calibration:
            other = None if held_out[at][1] is None else of_untagged[at]
            aimed[at] = replace(model, calibration=calibrations[at], untagged_calibration=other)
    return aimed, [len(cases.bags) for cases in tagged]


def _checked_flags(run: RunFolder, model: TargetModel, aims: Flags) -> dict[str, Any]:
    task = model.task
    for name in aims.keys() - set(task.flags):
        instead = " or ".join(f"--{flag}" for flag in task.flags)
        raise InputError(
            f"--{name} does not apply to {run.path}, whose model gives {task.noun}. Remove it, or "
            f"use {instead}."
        )
    if "review_share" in aims:
        model = replace(model, calibration=replace(model.calibration, target_share=None))
    flags = flags_in_force(run, model, aims)
    task.check_flags(flags)
    return flags


def _calibrations(
    models: Sequence[TargetModel],
    held_out: Sequence[HeldOut],
    flags: Sequence[Flags],
    aims: Sequence[Flags],
) -> list[Any]:
    """Aims each target that has `aims`, and deals out a share that several of them have."""

    def aimed(at: int, **changes: float) -> Any:
        model = models[at]
        return model.task.aimed(model.calibration, held_out[at], {**flags[at], **changes})

    sharing = [at for at, its_flags in enumerate(flags) if "target_share" in its_flags]
    calibrations = [model.calibration for model in models]
    for at in range(len(models)):
        if at in sharing:
            calibrations[at] = aimed(at, target_share=0.0)
        elif aims[at]:
            calibrations[at] = aimed(at)
    if not sharing:
        return calibrations
    doubts = [Doubts.of(calibrations[at], held_out[at], at in sharing) for at in range(len(models))]
    shares, flagged_anyway = target_shares(doubts, flags[sharing[0]]["review_share"])
    for at in sharing:
        calibration = aimed(at, target_share=shares[at])
        calibrations[at] = replace(calibration, flagged_anyway=flagged_anyway)
    return calibrations


def _say_share(models: Sequence[TargetModel]) -> None:
    """Says once for each share what other reasons take of it."""
    budgets = {(m.calibration.review_share, m.calibration.flagged_anyway): None for m in models}
    for share, flagged_anyway in budgets:
        if flagged_anyway is None:
            continue
        figures = 100 * flagged_anyway, share
        if flagged_anyway > share:
            _log.warning(_OVER_THE_SHARE, *figures)
        else:
            _log.info(_WITHIN_THE_SHARE, *figures)
