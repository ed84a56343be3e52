"""Matches labels to classes, though programs respell them: 1 as 1.0, 10% as 0.1, true as TRUE."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

from tf_records.bag import ANNOTATED_TARGET, Bag, Photo, TargetValue, labels_in
from tf_records.sources.label_values import have_one_value, percentage_in
from tf_records.sources.names import label_key
from tf_records.tables.truth_values import TRUTH_DIGITS, are_truth_values

_ZERO_DECIMALS = re.compile(r"^(-?[0-9]+)\.00?$")
_MIDNIGHT = re.compile(r"^([0-9]{4}-[0-9]{2}-[0-9]{2})t?00:00(?::00(?:\.0+)?)?$")

Speller = Callable[[str, int], str]
"""Takes a label and the position of its target, and returns the label's new spelling."""


def merged_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Maps each label of one source to the commonest label that surely means the same.

    So 1.0 joins 1, 0.1 joins 10%, a day's midnight joins the day, and TRUE joins 1 if all the
    labels are truth values. But 007 and 7, or 1.10 and 1.1, stay apart: a source that has both may
    mean two classes.
    """
    as_truth_value = _are_truth_values(counts)
    commonest_first = sorted(counts, key=lambda label: (-counts[label], len(label), label))
    first_by_key: dict[str, str] = {}
    spellings = {}
    for label in commonest_first:
        spellings[label] = first_by_key.setdefault(_meaning_key(label, as_truth_value), label)
    return spellings


def matching_classes(labels: Collection[str], classes: Collection[str]) -> dict[str, str]:
    """Returns the class that each label names, for those labels that name one.

    A label names the class that is spelt like it, apart from letter case and spaces, or else one
    that surely means the same, as 1.0 does 1. Failing that, it names the only class that has the
    same value, as 01 names 1. That last match is not made if another label names the class too,
    since the two labels may then be different classes.
    """
    meaning_key = partial(_meaning_key, as_truth_value=_are_truth_values(classes))
    class_by_spelling = {label_key(name): name for name in classes}
    class_by_meaning = {meaning_key(name): name for name in classes}
    matches = {}
    for label in labels:
        name = class_by_spelling.get(label_key(label), class_by_meaning.get(meaning_key(label)))
        if name is not None:
            matches[label] = name

    taken = set(matches.values())
    labels_by_class: dict[str, list[str]] = defaultdict(list)
    for label in set(labels) - matches.keys():
        equal_classes = equal_in_value(label, classes)
        if len(equal_classes) == 1 and equal_classes[0] not in taken:
            labels_by_class[equal_classes[0]].append(label)
    for name, equal_labels in labels_by_class.items():
        if len(equal_labels) == 1:
            matches[equal_labels[0]] = name
    return matches


def equal_in_value(label: str, classes: Collection[str]) -> list[str]:
    """Returns the classes that are the same number, price, date or time as the label."""
    return [name for name in classes if have_one_value(label, name)]


def labels_by_target(bags: Iterable[Bag]) -> dict[int, set[str]]:
    """Returns every label of the cases and their boxes, by the position of its target.

    The result gives an empty set for any other position.
    """
    labels: dict[int, set[str]] = defaultdict(set)
    for bag in bags:
        for position, value in enumerate(bag.targets):
            labels[position].update(labels_in(value))
        box_labels = (box.label for photo in bag.photos for box in photo.boxes or ())
        labels[ANNOTATED_TARGET].update(bag.unsure_labels, box_labels)
    return labels


def respell(bag: Bag, spell: Speller) -> Bag:
    """Returns the case with every label respelt: its targets', its unsure ones and its boxes'."""

    def respell_value(value: TargetValue, position: int) -> TargetValue:
        """Respells a tuple of labels. An amount, or None for an unknown target, is unchanged."""
        if not isinstance(value, tuple):
            return value
        return tuple(spell(label, position) for label in value)

    def respell_boxes(photo: Photo) -> Photo:
        if not photo.boxes:
            return photo
        boxes = (replace(box, label=spell(box.label, ANNOTATED_TARGET)) for box in photo.boxes)
        return replace(photo, boxes=tuple(boxes))

    return replace(
        bag,
        targets=tuple(respell_value(value, position) for position, value in enumerate(bag.targets)),
        unsure_labels=tuple(spell(label, ANNOTATED_TARGET) for label in bag.unsure_labels),
        photos=tuple(map(respell_boxes, bag.photos)),
    )


def _meaning_key(label: str, as_truth_value: bool) -> str:
    """Returns a key that labels share only if they surely mean the same, as 1 and 1.0 do.

    With `as_truth_value`, words such as true and no get the keys "1" and "0".
    """
    key = _ZERO_DECIMALS.sub(r"\1", label_key(label))
    key = _MIDNIGHT.sub(r"\1", key)
    if (share := percentage_in(key)) is not None:
        key = f"{share.normalize():f}"
    return TRUTH_DIGITS.get(key, key) if as_truth_value else key


def _are_truth_values(labels: Collection[str]) -> bool:
    """Whether the labels are all ways to write true and false, such as TRUE, 1.0 and 0."""
    return are_truth_values({_meaning_key(label, as_truth_value=False) for label in labels})
