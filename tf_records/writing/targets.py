"""Settles the classes of each target from the cases that records hold, and checks them."""

from collections.abc import Sequence
from dataclasses import replace

from tf_records import limits
from tf_records.bag import ANNOTATED_TARGET, LABEL_SEPARATOR, TargetValue, labels_in
from tf_records.errors import InputError, listing
from tf_records.records import Entry
from tf_records.schema import TargetSpec


def labels_in_use(entries: Sequence[Entry], position: int) -> set[str]:
    """Returns every label that these cases have for one target, even an unsure one."""
    labels = {label for entry in entries for label in labels_in(entry.targets[position])}
    if position == ANNOTATED_TARGET:
        labels.update(label for entry in entries for label in entry.unsure_labels)
    return labels


def settled_targets(
    subject: str,
    stored: Sequence[TargetSpec],
    given: Sequence[TargetSpec],
    entries: Sequence[Entry],
) -> tuple[TargetSpec, ...]:
    """Returns the targets of records that hold these entries. Raises if one can't be learnt.

    Args:
        subject: What messages call the cases, such as the source's name.
        stored: The targets before this source.
        given: The source's targets: those of `stored` in order, and then any new ones.
        entries: All cases of the records, the source's among them.
    """
    targets = []
    for position, new in enumerate(given):
        old = stored[position] if position < len(stored) else new
        # A lone target has no name, and gets one when a second joins it.
        old = replace(old, name=old.name or new.name)
        if new.task == "several_labels" and old.task != "several_labels":
            raise InputError(
                f"{_in_target(subject, old)} has a case with several labels or none, and the "
                "records have one a case. Correct it, or write new records without --append."
            )
        target = _merged_target(old, new, labels_in_use(entries, position))
        check_target(subject, target, [entry.targets[position] for entry in entries])
        targets.append(target)
    return tuple(targets)


def _merged_target(old: TargetSpec, new: TargetSpec, in_use: set[str]) -> TargetSpec:
    """Returns `old` with the classes that are declared or `in_use`, the earlier ones first."""
    if old.task == "ordered":
        declared = classes = new.declared_classes or old.classes
        if lacking := sorted(in_use.difference(classes)):
            raise InputError(
                f"--class_order lacks {listing(lacking)}, which stored cases have. Name every "
                "class, from the lowest to the highest."
            )
    else:
        declared = tuple(dict.fromkeys([*old.declared_classes, *new.declared_classes]))
        candidates = dict.fromkeys([*old.classes, *declared, *sorted(in_use)])
        classes = tuple(name for name in candidates if name in in_use or name in declared)
    amount = old.amount
    if old.amount and new.amount:  # The source may have settled how the amounts are written.
        amount = replace(new.amount, name=old.amount.name)
    descriptions = {**old.class_descriptions, **new.class_descriptions}
    return replace(
        old,
        classes=classes,
        declared_classes=declared,
        amount=amount,
        class_descriptions={name: descriptions[name] for name in classes if name in descriptions},
    )


def check_target(subject: str, target: TargetSpec, values: Sequence[TargetValue]) -> None:
    """Raises InputError if a target has too many classes, or its `values` can teach nothing."""
    subject = _in_target(subject, target)
    check_count(subject, "classes", "label", len(target.classes), limits.MAX_CLASSES)
    if target.class_descriptions:  # These teach without any label.
        return
    if target.amount:
        if len(set(values) - {None}) < 2:
            raise InputError(
                f"{subject}: the usable cases have fewer than two different amounts in "
                f"{target.amount_name!r}. Add cases with other amounts."
            )
        return
    answers = {tuple(sorted(value)) for value in values if isinstance(value, tuple)}
    if not answers:
        raise InputError(
            f"{subject} has no labelled case. Fill in the label column, or give --class_names."
        )
    if len(answers) == 1:
        raise InputError(
            f"{subject} has one class only: every usable, labelled case is "
            f"{LABEL_SEPARATOR.join(answers.pop())!r}. Add cases of at least one other class."
        )


def check_count(subject: str, things: str, column: str, count: int, limit: int) -> None:
    """Raises InputError if there are too many `things`, which are the values of `column`."""
    if count > limit:
        raise InputError(
            f"{subject} has {count:,} {things}, and the limit is {limit:,}. Check that the "
            f"{column} column holds what its name says, or merge rare values."
        )


def _in_target(subject: str, target: TargetSpec) -> str:
    """Returns a message's subject with the target's name, if it has one: "a.csv, in 'cost',"."""
    return f"{subject}, in {target.name!r}," if target.name else subject
