"""Which of several targets each aim, such as --tolerance=price:25%, is for."""

from collections.abc import Mapping, Sequence
from typing import Any

from nested_mil_tf.options import AIMS, TrainOptions
from nested_mil_tf.tasks import TASKS
from nested_mil_tf.tasks.costs import targets_with_costs
from tf_records.bag import Question
from tf_records.errors import InputError
from tf_records.sources.names import label_key, listing
from tf_records.sources.tables.table import column_key


def shared_out(flags: Mapping[str, Any], targets: Sequence[Question]) -> list[dict[str, Any]]:
    """Each target's aims among the `flags`. One without a name is for all that it suits."""
    shares: list[dict[str, Any]] = [{} for _ in targets]
    for flag in (name for name in AIMS if flags.get(name) is not None):
        for at, value in _takers(flag, flags[flag], targets):
            if flag == "target_recall":
                value = (*shares[at].get(flag, ()), value)
            shares[at][flag] = value
    return [{name: getattr(TrainOptions(**own), name) for name in own} for own in shares]


def _takers(flag: str, given: Any, targets: Sequence[Question]) -> list[tuple[int, Any]]:
    named = {column_key(own.target_name): at for at, own in enumerate(targets) if own.target_name}
    # An aim that suits none goes to the first target, which says why it can't take it.
    suited = [at for at, own in enumerate(targets) if flag in TASKS[own.task].flags] or [0]
    if flag == "costs":
        listed = targets_with_costs(given, [own.target_name for own in targets]) if named else None
        return [(at, given) for at in listed or suited]
    items = given.split(",") if isinstance(given, str) and ":" in given else given
    takers = []
    for item in items if isinstance(items, list | tuple) else [items]:
        name, colon, rest = str(item).partition(":")
        if flag == "target_recall" and not (":" in rest and column_key(name) in named):
            key = label_key(item.rpartition(":")[0])
            having = [at for at in suited if key in map(label_key, targets[at].classes)]
            takers += [(at, item) for at in having or suited[:1]]
        elif colon and column_key(name) in named:
            takers.append((named[column_key(name)], rest))
        elif colon:
            raise InputError(
                f"--{flag}={item} names no target. "
                + (
                    f"They are {listing(own.target_name for own in targets)}." * bool(named)
                    or "There is only one, so leave the name out."
                )
            )
        else:
            # The share is of cases, and any target's doubt flags its case.
            is_shared = flag == "review_share" and len(suited) > 1
            value = 1 - (1 - float(item)) ** (1 / len(suited)) if is_shared else item
            takers = [*((at, value) for at in suited), *takers]
    return takers
