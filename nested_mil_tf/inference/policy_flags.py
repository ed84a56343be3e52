"""Which of several targets each aim, such as --tolerance=price:25%, is for."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from nested_mil_tf.calibration.costs import targets_with_costs
from nested_mil_tf.options import AIMS, TrainOptions
from nested_mil_tf.tasks import TASKS
from tf_records.bag import TargetSpec
from tf_records.errors import InputError
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.names import listing, split_off_name

# In price:1,500 the comma may mark thousands, or begin an item for the other targets.
_NAMED_NUMBER_WITH_A_COMMA = re.compile(r":[^,:]*\d,\d[^,:]*(,|$)")


def shared_out(flags: Mapping[str, Any], targets: Sequence[TargetSpec]) -> list[dict[str, Any]]:
    """Returns each target's aims among the `flags`. One without a name is for all that it suits."""
    aims: list[dict[str, Any]] = [{} for _ in targets]
    if flags.get("costs") is not None:
        for at in _takers_of_costs(flags["costs"], targets):
            aims[at]["costs"] = flags["costs"]
    for item in _items(flags.get("target_recall")):
        takers, recall = _takers_of_recall(item, targets)
        for at in takers:
            aims[at]["target_recall"] = (*aims[at].get("target_recall", ()), recall)
    for flag in (name for name in AIMS if name not in ("costs", "target_recall")):
        for_all, by_position = _values(flag, flags.get(flag), targets)
        suited = _suited(flag, targets)
        if flag == "review_share" and for_all is not None and len(suited) > 1:
            # Until all targets are trained, their doubts are taken to be independent.
            for_all = 1 - (1 - for_all) ** (1 / len(suited))
        if for_all is not None:
            by_position = dict.fromkeys(suited, for_all) | by_position
        for at, value in by_position.items():
            aims[at][flag] = value
    for of_one_target in aims:
        TrainOptions(**of_one_target)  # Refuses rivals.
    return aims


def joint_share(
    flags: Mapping[str, Any], targets: Sequence[TargetSpec]
) -> tuple[float | None, list[int]]:
    """Returns the `--review_share` that names no target, and those of several that take it."""
    share, named = _values("review_share", flags.get("review_share"), targets)
    if share is None or len(targets) < 2:
        return None, []
    return share, [at for at in _suited("review_share", targets) if at not in named]


def _suited(flag: str, targets: Sequence[TargetSpec]) -> list[int]:
    """An aim that suits none goes to the first target, which says why it can't take it."""
    return [at for at, target in enumerate(targets) if flag in TASKS[target.task].flags] or [0]


def _items(given: Any) -> Sequence[Any]:
    if given is None:
        return []
    if isinstance(given, str) and ":" in given:
        return given.split(",")
    return given if isinstance(given, list | tuple) else [given]


def _values(flag: str, given: Any, targets: Sequence[TargetSpec]) -> tuple[Any, dict[int, Any]]:
    """Returns the flag's value for all targets, if any, and those for the targets that it names."""
    if flag == "tolerance" and _NAMED_NUMBER_WITH_A_COMMA.search(str(given)):
        raise InputError(
            f"--tolerance={given} has a comma that could be part of a number. Write numbers such "
            "as 1500 or 2.5, and put any that names no target first."
        )
    names = [target.target_name for target in targets]
    values: dict[int | None, Any] = {}
    for item in _items(given):
        name, value = split_off_name(item, names) if isinstance(item, str) else (None, item)
        if ":" in str(value):
            remedy = "There is only one, so leave the name out."
            if any(names):
                remedy = f"They are {listing(names)}."
            raise InputError(f"--{flag}={item} names no target. {remedy}")
        typed: dict[str, Any] = {flag: value}
        value = getattr(TrainOptions(**typed), flag)
        if values.setdefault(None if name is None else names.index(name), value) != value:
            raise InputError(f"--{flag}={given} gives a target two values. Keep one.")
    return values.get(None), {at: value for at, value in values.items() if at is not None}


def _takers_of_costs(path: str, targets: Sequence[TargetSpec]) -> list[int]:
    names = [target.target_name for target in targets]
    listed = targets_with_costs(path, names) if any(names) else []
    return listed or _suited("costs", targets)


def _takers_of_recall(item: str, targets: Sequence[TargetSpec]) -> tuple[list[int], str]:
    """Reads CLASS:SHARE or TARGET:CLASS:SHARE, and returns the targets and their CLASS:SHARE."""

    def has_class(at: int, name: str) -> bool:
        return bool(matching_classes([name], targets[at].classes))

    whole, _, share = item.rpartition(":")
    names = [target.target_name for target in targets]
    suited = _suited("target_recall", targets)
    having = [at for at in suited if has_class(at, whole)]
    name, class_name = split_off_name(whole, names)
    if name is not None and (has_class(names.index(name), class_name) or not having):
        return [names.index(name)], f"{class_name}:{share}"
    return having or suited[:1], item
