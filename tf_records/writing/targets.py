"""The targets of records, as their cases settle them."""

from collections.abc import Sequence
from dataclasses import replace

from tf_records import limits
from tf_records.bag import TargetSpec
from tf_records.errors import InputError
from tf_records.records import Entry
from tf_records.sources.names import listing
from tf_records.splitting.splits import BagOutline


def further_targets(
    name: str, before: Sequence[TargetSpec], given: Sequence[TargetSpec], entries: Sequence[Entry]
) -> list[TargetSpec]:
    """Those that the records had `before`, and those `given` by the source called `name`."""
    had, has = ({own.target_name: own for own in targets} for targets in (before, given))
    settled = []
    for target, own in (had | has).items():
        cases = [entry.asked(own) for entry in entries]
        settled.append(grown(f"{name}, in {target!r},", had.get(target, own), own, cases))
    return settled


def grown(name: str, before: TargetSpec, given: TargetSpec, entries: Sequence[Entry]) -> TargetSpec:
    """With the classes that are declared or that a case has, the earlier ones first."""
    if given.task == "several_labels" != before.task:
        raise InputError(
            f"{name} has a case with several labels or none, and the records have one a case. "
            "Correct it, or write new records without --append."
        )
    descriptions = {**before.class_descriptions, **given.class_descriptions}
    if not descriptions:
        check_targets(name, before.amount.name if before.amount else "", entries)
    used = {own for entry in entries for own in (*(entry.labels or ()), *entry.unsure_labels)}
    if before.task == "ordered":
        declared = kept = list(given.declared_classes or before.classes)
        if lacking := sorted(used.difference(kept)):
            raise InputError(
                f"--class_order lacks {listing(lacking)}, which stored cases have. Name every "
                "class, from the lowest to the highest."
            )
    else:
        declared = list(dict.fromkeys([*before.declared_classes, *given.declared_classes]))
        names = dict.fromkeys([*before.classes, *declared, *sorted(used)])
        kept = [own for own in names if own in used or own in declared]
    check_count(name, "classes", "label", len(kept), limits.MAX_CLASSES)
    amount = before.amount and replace(given.amount or before.amount, name=before.amount.name)
    return replace(
        before,
        classes=tuple(kept),
        declared_classes=tuple(declared),
        amount=amount,
        class_descriptions={own: descriptions[own] for own in kept if own in descriptions},
    )


def check_count(name: str, kind: str, column: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"{name} has {count:,} {kind}, and the limit is {limit:,}. Check that the "
            f"{column} column holds what its name says, or merge rare values."
        )


def check_targets(name: str, value_name: str, bags: Sequence[BagOutline] | Sequence[Entry]) -> None:
    if value_name:
        if len({bag.value for bag in bags} - {None}) < 2:
            raise InputError(
                f"{name}: the usable cases have fewer than two different amounts in "
                f"{value_name!r}. Add cases with other amounts."
            )
        return
    answers = {tuple(sorted(bag.labels)) for bag in bags if bag.labels is not None}
    if not answers:
        raise InputError(
            f"{name} has no labelled case. Fill in the label column, or give --class_names."
        )
    if len(answers) == 1:
        raise InputError(
            f"{name} has one class only: every usable, labelled case is "
            f"{'|'.join(answers.pop())!r}. Add cases of at least one other class."
        )
