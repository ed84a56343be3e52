"""Fitting another review policy to a run's model, on the calibration sets that the run kept.

A `change` holds the review options, such as --review_share, that a later command gives in place of
those of `train`. A rule is a policy once it is fitted to one target: its thresholds.

A joint share is one --review_share that several targets spend together. Each target's part of it is
its `target_share`.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nested_mil_tf.calibration.base import Calibration
from nested_mil_tf.calibration.calibration_set import CalibrationSet
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy, TargetPolicy
from nested_mil_tf.calibration.policy.review_share import Doubts, divide_share
from nested_mil_tf.inference.held_out import load_held_out
from nested_mil_tf.inference.model import Model, TargetModel
from nested_mil_tf.inference.model_files import load_model, save_model
from nested_mil_tf.review.policy_by_target import joint_share, split_policy
from nested_mil_tf.runs.run_folder import RunFolder, TargetFolder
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


class _Refitted(NamedTuple):
    """Holds a target's model after a change of policy."""

    model: TargetModel
    is_refitted: bool
    """Whether the change bore on this target. If not, its model is the stored one."""
    held_out_cases: int


def model_with_policy(run: RunFolder, change: ReviewPolicy) -> Model:
    """Returns the run's model, with the options of `change` in place of those of `train`.

    It logs what to expect of each new rule. The run's files stay as they are.
    """
    stored = load_model(run)
    if change.is_empty:
        return stored
    targets = _refit(run, stored.targets, change)
    refitted = [target for target in targets if target.is_refitted]
    for target in refitted:
        log_review_outlook(target.model, target.held_out_cases)
    _log_shares([target.model for target in refitted])
    return replace(stored, targets=[target.model for target in targets])


def settle_review_share(run: RunFolder, policy: ReviewPolicy) -> None:
    """Fits the `--review_share` that the run was trained with again, and stores the result.

    Only once every target is trained is it known what all targets and checks flag together.
    """
    if policy.review_share is None:
        return
    stored = load_model(run).targets
    # If no rule set part of the share aside for cases that are flagged anyway, none can be off.
    if all(model.calibration.rule.flagged_anyway is None for model in stored):
        return
    targets = _refit(run, stored, ReviewPolicy(review_share=policy.review_share))
    changed = [
        (folder, target)
        for folder, target, before in zip(run.targets, targets, stored, strict=True)
        if target.model.calibration != before.calibration
    ]
    if changed:
        _log.info("With every reason for review counted:")
    for folder, target in changed:
        save_model(target.model, folder)
        log_review_outlook(target.model, target.held_out_cases)
    _log_shares([target.model for target in targets])


def policies_in_force(
    run: RunFolder, models: Sequence[TargetModel], change: ReviewPolicy
) -> list[TargetPolicy]:
    """Returns the policy that each target follows after the `change`, so it can be fitted again.

    `models` are the targets of `model_with_policy(run, change)`. Each keeps the part of a joint
    share that it has there.
    """
    changes = split_policy(change, [model.spec for model in models])
    return [
        _with_part_of_share(_changed_policy(folder, model, target_change), model)
        for folder, model, target_change in zip(run.targets, models, changes, strict=True)
    ]


def log_review_outlook(model: TargetModel, held_out_cases: int) -> None:
    """Logs how many answers will pass without review, and warns if the policy could not be met."""
    prefix = f"{model.spec.name}: " if model.spec.name else ""
    rule = model.calibration.rule
    for sentence in rule.summary():
        _log.info("%s%s", prefix, sentence)
    if caveat := rule.caveat(held_out_cases):
        _log.warning("%s%s", prefix, caveat)


def _refit(run: RunFolder, models: Sequence[TargetModel], change: ReviewPolicy) -> list[_Refitted]:
    """Returns each target's model with its changed policy fitted to its held-out cases.

    A model with a tagger has two calibrations, and both are fitted: one for cases whose photos came
    with their views, and one for cases in which the tagger chose them.
    """
    policies = _policies_to_fit(run, models, change)
    # If a run kept no held-out cases, the error names an option that needs them. Any will do.
    held_out = [load_held_out(folder, f"--{min(change.given())}") for folder in run.targets]
    calibrations = _fit_policies(models, [cases.tagged for cases in held_out], policies)
    untagged_calibrations = calibrations
    if any(cases.untagged for cases in held_out):
        untagged_sets = [cases.untagged or cases.tagged for cases in held_out]
        untagged_calibrations = _fit_policies(models, untagged_sets, policies)

    targets = []
    for position, (model, cases) in enumerate(zip(models, held_out, strict=True)):
        is_refitted = policies[position] is not None
        if is_refitted:
            model = replace(
                model,
                calibration=calibrations[position],
                untagged_calibration=untagged_calibrations[position] if cases.untagged else None,
            )
        targets.append(_Refitted(model, is_refitted, len(cases.tagged.bags)))
    return targets


def _policies_to_fit(
    run: RunFolder, models: Sequence[TargetModel], change: ReviewPolicy
) -> list[TargetPolicy | None]:
    """Returns each target's policy after the change, or None where its rule can stay.

    A target with a part in a joint share is always fitted again, since its part depends on the
    other targets' rules. A `target_share` that is not None marks such a policy. Its value does not
    matter yet, since `_fit_policies` works out the real one.
    """
    specs = [model.spec for model in models]
    changes = split_policy(change, specs)
    joint = joint_share(change, specs)
    policies: list[TargetPolicy | None] = []
    for position, (folder, model) in enumerate(zip(run.targets, models, strict=True)):
        target_change = changes[position]
        _check_task_takes(target_change, model, folder)
        policy = _changed_policy(folder, model, target_change)
        if joint and position in joint.positions:
            policy = replace(policy, review_share=joint.share, target_share=0.0)
        elif target_change.review_share is None:
            policy = _with_part_of_share(policy, model)
        can_stay = target_change.is_empty and policy.target_share is None
        policies.append(None if can_stay else policy)
    return policies


def _check_task_takes(change: ReviewPolicy, model: TargetModel, folder: TargetFolder) -> None:
    """Raises InputError for a review option that does not apply to the model's kind of answer."""
    task = model.task
    for name in change.given():
        if name not in task.policy_flags:
            instead = " or ".join(f"--{option}" for option in task.policy_flags)
            raise InputError(
                f"--{name} does not apply to {folder.path}, whose model gives {task.noun}. Remove "
                f"it, or use {instead}."
            )


def _changed_policy(folder: TargetFolder, model: TargetModel, change: ReviewPolicy) -> TargetPolicy:
    """Returns one target's policy: the options that it was trained with, overridden by `change`.

    An option of `train` is also dropped if `change` has one that can't be given together with it.
    """
    trained = ReviewPolicy.from_flags(folder.stored.options)
    if change.costs is not None:
        # New costs are to decide what is flagged, which an earlier share would prevent.
        trained = replace(trained, review_share=None)
    policy = trained.overridden_by(change)
    if policy.costs is None or change.costs is not None:
        return model.task.read_policy(policy, model.spec.name)
    # The costs are those of `train`. Their file may be gone, so they come from the stored rule.
    without_costs = model.task.read_policy(replace(policy, costs=None))
    return replace(without_costs, costs=model.calibration.rule.costs)


def _with_part_of_share(policy: TargetPolicy, model: TargetModel) -> TargetPolicy:
    """Returns the policy with the part of a joint share that the model's rule already has.

    The policy stays as it is if it asks for no share, or if the rule has no such part.
    """
    rule = model.calibration.rule
    if policy.review_share is None or rule.target_share is None:
        return policy
    return replace(policy, review_share=rule.review_share, target_share=rule.target_share)


def _fit_policies(
    models: Sequence[TargetModel],
    cases: Sequence[CalibrationSet],
    policies: Sequence[TargetPolicy | None],
) -> list[Calibration]:
    """Returns each target's calibration under its policy, or as it was where that is None.

    Targets with a joint share are fitted twice: with none of the share, to see what is flagged
    anyway, and then with the part that `divide_share` gives each.
    """

    def fit(position: int, policy: TargetPolicy) -> Any:
        model = models[position]
        return model.task.apply_policy(model.calibration, cases[position], policy)

    calibrations = [model.calibration for model in models]
    sharing: dict[int, TargetPolicy] = {}
    for position, policy in enumerate(policies):
        if policy is None:
            continue
        if policy.target_share is not None:
            sharing[position] = policy
            # With none of the share, the rule shows what is flagged in any event.
            policy = replace(policy, target_share=0.0)
        calibrations[position] = fit(position, policy)
    if not sharing:
        return calibrations

    doubts = [
        Doubts.of(calibration, cases[position], takes_part=position in sharing)
        for position, calibration in enumerate(calibrations)
    ]
    # All these policies have the same joint share, so the first one's is taken.
    share = sharing[min(sharing)].review_share
    assert share is not None
    target_shares, flagged_anyway = divide_share(doubts, share)
    for position, policy in sharing.items():
        calibration = fit(position, replace(policy, target_share=target_shares[position]))
        rule = replace(calibration.rule, flagged_anyway=flagged_anyway)
        calibrations[position] = replace(calibration, rule=rule)
    return calibrations


def _log_shares(models: Sequence[TargetModel]) -> None:
    """Logs, once for each `--review_share`, how much of it other reasons take."""
    rules = [model.calibration.rule for model in models]
    distinct = dict.fromkeys((rule.review_share, rule.flagged_anyway) for rule in rules)
    for share, flagged_anyway in distinct:
        if flagged_anyway is None:
            continue
        if flagged_anyway > share:
            _log.warning(_OVER_THE_SHARE, 100 * flagged_anyway, share)
        else:
            _log.info(_WITHIN_THE_SHARE, 100 * flagged_anyway, share)
