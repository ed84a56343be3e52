"""What a source's labels are besides names: classes in an order, or amounts by mistake."""

import shlex
from collections.abc import Collection, Iterator, Sequence

from tf_records import limits
from tf_records.errors import InputError
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.names import label_key, label_spelling, listing
from tf_records.tables.typed_numbers import readings

_MOST_NUMBERED_CLASSES = 20


def ordered_classes(
    order: Sequence[str], stated: Sequence[tuple[tuple[str, ...], str, str]]
) -> tuple[str, ...]:
    """The classes of --class_order, spelt as in the source.

    `stated` gives each case's labels, the text as typed, and where it is.
    """
    classes = [label_spelling(name) for name in order]
    keys = set(filter(None, map(label_key, classes)))
    if len(keys) < max(len(order), 2):
        raise InputError(
            f"--class_order is {','.join(order)!r}. Name two or more classes, each once, from the "
            "lowest to the highest."
        )
    matches = matching_classes({label for labels, _, _ in stated for label in labels}, classes)
    for labels, text, where in stated:
        if len(labels) != 1:
            raise InputError(
                f"{where}: the label is {text!r}, and --class_order needs one class a case. Give "
                "it one, or leave --class_order out."
            )
        if labels[0] not in matches:
            raise InputError(
                f"{where}: the label {text!r} is not in --class_order ({listing(order, 20)}). Add "
                "it there in its place, or correct the label."
            )
    in_the_source = {name: label for label, name in matches.items()}
    return tuple(in_the_source.get(name, name) for name in classes)


def amount_warnings(classes: Collection[str], column: str) -> Iterator[str]:
    """For a label column that looks like an amount. With too many classes, it is an error."""
    if not _look_like_amounts(classes):
        return
    problem = (
        f"The labels in {column!r} look like amounts ({listing(classes, 3)}), and make "
        f"{len(classes):,} classes"
    )
    remedy = (
        f"To predict the amount, give --value_column={shlex.quote(column)} in place of a label."
    )
    if len(classes) > limits.MAX_CLASSES:
        raise InputError(f"{problem}, where the limit is {limits.MAX_CLASSES:,}. {remedy}")
    yield f"{problem}. {remedy}"


def _look_like_amounts(classes: Collection[str]) -> bool:
    numbers = [name for name in classes if readings(name)]
    if len(numbers) < 0.9 * len(classes):
        return False
    plain = [name.removesuffix(".0") for name in numbers]
    if not all(name.isdecimal() for name in plain):
        return len(numbers) > _MOST_NUMBERED_CLASSES / 2
    # Classes are often numbered from 0 or 1, with few gaps.
    is_numbering = max(map(float, plain), default=0) <= min(1.2 * len(plain), limits.MAX_CLASSES)
    return len(numbers) > _MOST_NUMBERED_CLASSES and not is_numbering
