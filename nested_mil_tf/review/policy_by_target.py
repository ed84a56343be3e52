"""Splitting a review policy among targets, where a value such as `price:25%` names one."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from nested_mil_tf.calibration.policy.costs import targets_with_costs
from nested_mil_tf.calibration.policy.review_policy import AMOUNT_FLAGS, ReviewPolicy
from nested_mil_tf.tasks import TASKS
from tf_records.errors import InputError, listing
from tf_records.schema import TargetSpec
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.names import split_off_name

# Each of these options is one value, or a list of VALUE and TARGET:VALUE with commas between.
_ONE_VALUE_OPTIONS = ("target_accuracy", "review_share", "interval_share", *AMOUNT_FLAGS)
# In price:1,500 the comma may mark thousands, or begin an item for the other targets.
_NAMED_NUMBER_WITH_A_COMMA = re.compile(r":[^,:]*\d,\d[^,:]*(,|$)")


class JointShare(NamedTuple):
    """Holds a `--review_share` that several targets spend together."""

    share: float
    positions: list[int]
    """The targets that take part."""


class _Values(NamedTuple):
    """Holds the values that one option was given."""

    unnamed: Any
    """The value that names no target, or None."""
    by_position: dict[int, Any]
    """The values that name a target, by that target's position."""


def split_policy(policy: ReviewPolicy, targets: Sequence[TargetSpec]) -> list[ReviewPolicy]:
    """Returns each target's part of the policy, in which no value names a target.

    A value without a name goes to every target whose task accepts its option. Raises InputError if
    a name is unknown, or if a target gets two values, or two options that exclude each other.
    """
    parts: list[dict[str, Any]] = [{} for _ in targets]
    if policy.costs is not None:
        for position in _targets_for_costs(policy.costs, targets):
            parts[position]["costs"] = policy.costs
    for item in policy.target_recall or ():
        positions, class_and_share = _targets_for_recall(item, targets)
        for position in positions:
            parts[position].setdefault("target_recall", []).append(class_and_share)
    for option in _ONE_VALUE_OPTIONS:
        for position, value in _value_of_each(option, policy, targets).items():
            parts[position][option] = value
    return [ReviewPolicy(**part) for part in parts]


def joint_share(policy: ReviewPolicy, targets: Sequence[TargetSpec]) -> JointShare | None:
    """Returns the `--review_share` that names no target, if the model has several targets.

    Without such a share it is None. A target with a share under its own name takes no part in it.
    """
    share, named = _read_values("review_share", policy, targets)
    if share is None or len(targets) < 2:
        return None
    accepting = _targets_accepting("review_share", targets)
    return JointShare(share, [position for position in accepting if position not in named])


def _targets_accepting(option: str, targets: Sequence[TargetSpec]) -> list[int]:
    """Returns the positions of the targets whose task accepts the option.

    If none does, it returns the first target, so that its task refuses the option with a reason.
    """
    positions = [
        position
        for position, target in enumerate(targets)
        if option in TASKS[target.task].policy_flags
    ]
    return positions or [0]


def _value_of_each(
    option: str, policy: ReviewPolicy, targets: Sequence[TargetSpec]
) -> dict[int, Any]:
    """Returns the option's value by the position of each target that gets one."""
    unnamed, by_position = _read_values(option, policy, targets)
    if unnamed is None:
        return by_position
    accepting = _targets_accepting(option, targets)
    if option == "review_share" and len(accepting) > 1:
        # The share is of whole cases, and any target may flag a case. Until all are trained, they
        # are taken to flag independently, so each gets the share that adds up to the whole.
        unnamed = 1 - (1 - unnamed) ** (1 / len(accepting))
    return dict.fromkeys(accepting, unnamed) | by_position


def _read_values(option: str, policy: ReviewPolicy, targets: Sequence[TargetSpec]) -> _Values:
    """Reads the items of one of the `_ONE_VALUE_OPTIONS`, and checks each one's name and value."""
    given = getattr(policy, option)
    if not isinstance(given, str) or ":" not in given:
        return _Values(given, {})
    if option in AMOUNT_FLAGS and _NAMED_NUMBER_WITH_A_COMMA.search(given):
        raise InputError(
            f"--{option}={given} has a comma that could be part of a number. Write numbers such "
            "as 1500 or 2.5, and put any that names no target first."
        )
    names = [target.name for target in targets]
    by_name: dict[str | None, Any] = {}
    for item in given.split(","):
        name, typed = split_off_name(item, names)
        if ":" in typed:
            remedy = "There is only one, so leave the name out."
            if any(names):
                remedy = f"They are {listing(names)}."
            raise InputError(f"--{option}={item} names no target. {remedy}")
        # A policy of this one option converts and checks the value.
        value = getattr(ReviewPolicy.from_flags({option: typed}), option)
        if by_name.setdefault(name, value) != value:
            raise InputError(f"--{option}={given} gives a target two values. Keep one.")
    by_position = {names.index(name): value for name, value in by_name.items() if name is not None}
    return _Values(by_name.get(None), by_position)


def _targets_for_costs(path: str, targets: Sequence[TargetSpec]) -> list[int]:
    """Returns the targets that the table's rows name, or else all that take costs."""
    names = [target.name for target in targets]
    named = targets_with_costs(path, names) if any(names) else []
    return named or _targets_accepting("costs", targets)


def _targets_for_recall(item: str, targets: Sequence[TargetSpec]) -> tuple[list[int], str]:
    """Reads CLASS:SHARE or TARGET:CLASS:SHARE, and returns its targets and their CLASS:SHARE.

    Classes and targets may both have colons in their names. The start is read as a target if that
    has the rest as a class, or if no target has the whole as one.
    """

    def has_class(position: int, name: str) -> bool:
        return bool(matching_classes([name], targets[position].classes))

    before_share, _, share = item.rpartition(":")
    accepting = _targets_accepting("target_recall", targets)
    with_that_class = [position for position in accepting if has_class(position, before_share)]
    names = [target.name for target in targets]
    target_name, class_name = split_off_name(before_share, names)
    if target_name is not None:
        position = names.index(target_name)
        if has_class(position, class_name) or not with_that_class:
            return [position], f"{class_name}:{share}"
    # If no target has the class, it goes to the first, which refuses it with a message.
    return with_that_class or accepting[:1], item
