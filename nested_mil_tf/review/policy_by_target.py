"""Splitting a review policy among targets, where a value such as `price:25%` names one."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from nested_mil_tf.calibration.policy.costs import targets_with_costs
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.tasks import TASKS
from tf_records.errors import InputError, listing
from tf_records.schema import TargetSpec
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.names import split_off_name

# Each of these flags is one value, or a list of VALUE and TARGET:VALUE with commas between.
_ONE_VALUE_FLAGS = ("target_accuracy", "review_share", "interval_share", "tolerance")
# In price:1,500 the comma may mark thousands, or begin an item for the other targets.
_NAMED_NUMBER_WITH_A_COMMA = re.compile(r":[^,:]*\d,\d[^,:]*(,|$)")


class JointShare(NamedTuple):
    """Holds a `--review_share` that several targets spend together."""

    share: float
    positions: list[int]
    """The targets that take part."""


class _Values(NamedTuple):
    """Holds the items of one flag."""

    unnamed: Any
    """The value that names no target, or None."""
    by_position: dict[int, Any]


def split_policy(policy: ReviewPolicy, targets: Sequence[TargetSpec]) -> list[ReviewPolicy]:
    """Returns each target's part of the policy, in which no value names a target.

    A value without a name goes to every target whose task takes its flag. Raises InputError if a
    name is unknown, or if a target gets two values or two rival flags.
    """
    parts: list[dict[str, Any]] = [{} for _ in targets]
    if policy.costs is not None:
        for position in _takers_of_costs(policy.costs, targets):
            parts[position]["costs"] = policy.costs
    for item in policy.target_recall or ():
        positions, class_and_share = _takers_of_recall(item, targets)
        for position in positions:
            parts[position].setdefault("target_recall", []).append(class_and_share)
    for flag in _ONE_VALUE_FLAGS:
        for position, value in _value_of_each(flag, policy, targets).items():
            parts[position][flag] = value
    return [ReviewPolicy(**part) for part in parts]


def joint_share(policy: ReviewPolicy, targets: Sequence[TargetSpec]) -> JointShare | None:
    """Returns the `--review_share` that names no target, if there is one and there are several.

    The targets that have a share under their own name take no part in it.
    """
    share, named = _read_values("review_share", policy, targets)
    if share is None or len(targets) < 2:
        return None
    takers = _takers("review_share", targets)
    return JointShare(share, [position for position in takers if position not in named])


def _takers(flag: str, targets: Sequence[TargetSpec]) -> list[int]:
    """Returns the positions of the targets whose task takes the flag.

    A flag that none takes goes to the first target, which then says why it can't.
    """
    positions = [
        position
        for position, target in enumerate(targets)
        if flag in TASKS[target.task].policy_flags
    ]
    return positions or [0]


def _value_of_each(
    flag: str, policy: ReviewPolicy, targets: Sequence[TargetSpec]
) -> dict[int, Any]:
    """Returns the flag's value by the position of each target that gets one."""
    unnamed, by_position = _read_values(flag, policy, targets)
    if unnamed is None:
        return by_position
    takers = _takers(flag, targets)
    if flag == "review_share" and len(takers) > 1:
        # Until all targets are trained, their doubts are taken to be independent.
        unnamed = 1 - (1 - unnamed) ** (1 / len(takers))
    return dict.fromkeys(takers, unnamed) | by_position


def _read_values(flag: str, policy: ReviewPolicy, targets: Sequence[TargetSpec]) -> _Values:
    """Reads the items of one of the `_ONE_VALUE_FLAGS`, and checks each one's name and value."""
    given = getattr(policy, flag)
    if not isinstance(given, str) or ":" not in given:
        return _Values(given, {})
    if flag == "tolerance" and _NAMED_NUMBER_WITH_A_COMMA.search(given):
        raise InputError(
            f"--tolerance={given} has a comma that could be part of a number. Write numbers such "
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
            raise InputError(f"--{flag}={item} names no target. {remedy}")
        # A policy of this one flag converts and checks the value.
        value = getattr(ReviewPolicy.from_flags({flag: typed}), flag)
        if by_name.setdefault(name, value) != value:
            raise InputError(f"--{flag}={given} gives a target two values. Keep one.")
    by_position = {names.index(name): value for name, value in by_name.items() if name is not None}
    return _Values(by_name.get(None), by_position)


def _takers_of_costs(path: str, targets: Sequence[TargetSpec]) -> list[int]:
    """Returns the targets that the table's rows name, or else all that take costs."""
    names = [target.name for target in targets]
    named = targets_with_costs(path, names) if any(names) else []
    return named or _takers("costs", targets)


def _takers_of_recall(item: str, targets: Sequence[TargetSpec]) -> tuple[list[int], str]:
    """Reads CLASS:SHARE or TARGET:CLASS:SHARE, and returns its targets and their CLASS:SHARE.

    Classes and targets may both have colons in their names. The start is read as a target if that
    has the rest as a class, or if no target has the whole as one.
    """

    def has_class(position: int, name: str) -> bool:
        return bool(matching_classes([name], targets[position].classes))

    before_share, _, share = item.rpartition(":")
    takers = _takers("target_recall", targets)
    with_that_class = [position for position in takers if has_class(position, before_share)]
    names = [target.name for target in targets]
    target_name, class_name = split_off_name(before_share, names)
    if target_name is not None:
        position = names.index(target_name)
        if has_class(position, class_name) or not with_that_class:
            return [position], f"{class_name}:{share}"
    # If no target has the class, the first says so.
    return with_that_class or takers[:1], item
