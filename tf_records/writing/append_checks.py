"""A source that is to join records: spelt as they are, and checked against what they hold."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

from tf_records.bag import (
    ONLY_SUB_BAG,
    UNTAGGED_SUB_BAG,
    Bag,
    LazyBags,
    Source,
)
from tf_records.errors import InputError, listing
from tf_records.records import Records
from tf_records.schema import Schema, TargetSpec
from tf_records.sources.class_spellings import (
    equal_in_value,
    labels_by_target,
    matching_classes,
    respell,
)
from tf_records.sources.label_values import number_in
from tf_records.tables.cells import without_point_zero
from tf_records.tables.table import column_key
from tf_records.writing.facts import NO_VIEW
from tf_records.writing.survey import Survey

Spellings = Mapping[str, str]
"""The stored spelling of each of a source's labels for one target."""


def spelt_as_stored(source: Source, records: Records) -> Source:
    """Returns the source with the records' spelling of classes, views, ids and groups."""
    spellings = _class_spellings(source, records.schema)
    ids = _id_spellings(source, records)
    stored_group = _speller({entry.group for entry in records.entries if entry.group})
    no_view = ONLY_SUB_BAG if ONLY_SUB_BAG in records.schema.sub_bags else UNTAGGED_SUB_BAG

    def spell(label: str, position: int) -> str:
        return spellings[position].get(label, label)

    def bags() -> Iterator[Bag]:
        for bag in source.bags:
            case_id = ids[bag.id]
            photos = tuple(
                replace(photo, sub_bag=no_view) if photo.sub_bag in NO_VIEW else photo
                for photo in bag.photos
                # For a stored case, a blank path says nothing and is no mistake.
                if photo.name or case_id not in records.positions
            )
            group = stored_group(bag.group) if bag.group else bag.group
            yield respell(replace(bag, id=case_id, group=group, photos=photos), spell)

    targets = tuple(map(_respelt_target, source.schema.targets, spellings))
    schema = replace(source.schema, targets=targets)
    return replace(source, bags=LazyBags(bags, len(ids)), schema=schema)


def check_fits(source: Source, survey: Survey, stored: Schema) -> None:
    """Raises InputError if the source's instances or targets are not of the records' kind."""
    source_features = list(map(column_key, source.schema.feature_names))
    stored_features = list(map(column_key, stored.feature_names))
    if survey.sub_bags and survey.feature_width != stored.feature_width:
        given = _instances_text(survey.feature_width)
        problem = f"has {given}, and the records hold {_instances_text(stored.feature_width)}"
    elif source_features and stored_features and source_features != stored_features:
        problem = f"has other features than the records' {listing(stored.feature_names)}"
    elif _mixes_labels_and_amounts(survey, stored):
        problem = "and the records differ in their target: one has amounts, the other labels"
    else:
        return
    raise InputError(f"{source.name} {problem}. Correct it, or write new records without --append.")


def _instances_text(feature_width: int | None) -> str:
    return f"vectors of width {feature_width}" if feature_width else "photos"


def _mixes_labels_and_amounts(survey: Survey, stored: Schema) -> bool:
    """Whether the source gives labels for a stored amount, or amounts for stored labels."""
    for position, target in enumerate(stored.targets):
        if target.amount:
            if any(isinstance(case.targets[position], tuple) for case in survey.outlines):
                return True
        elif survey.targets[position].amount:
            return True
    return False


def _id_spellings(source: Source, records: Records) -> dict[str, str]:
    """Returns the stored spelling of each of the source's ids. Raises if two are one case."""
    stored_id = _speller(records.positions)
    ids = {bag.id: stored_id(bag.id) for bag in source.bags}
    if len(set(ids.values())) < len(ids):
        twice = next(stored for typed, stored in ids.items() if typed != stored and stored in ids)
        raise InputError(f"{source.name} spells the id {twice!r} in two ways. Spell them alike.")
    return ids


def _speller(stored: Collection[str]) -> Callable[[str], str]:
    """Returns a function that gives the `stored` spelling of an id or a group's name.

    pandas writes 7 as 7.0 in a column with a blank, so either finds the other if only that is
    stored. Any other name comes back as it is.
    """
    by_key = {without_point_zero(name): name for name in sorted(stored)}
    return lambda name: name if name in stored else by_key.get(without_point_zero(name), name)


def _class_spellings(source: Source, stored: Schema) -> list[Spellings]:
    """Returns, for each of the source's targets, the stored spelling of its labels.

    A target that the records lack gets an empty mapping, and so keeps the source's spelling.
    """
    given = source.schema.targets
    labels = labels_by_target(source.bags)
    spellings: list[Spellings] = [{} for _ in given]
    for position, target in enumerate(stored.targets):
        declared = matching_classes(given[position].declared_classes, target.classes)
        in_use = _label_spellings(labels[position], target.classes, source.name)
        spellings[position] = declared | in_use
    return spellings


def _respelt_target(target: TargetSpec, spellings: Spellings) -> TargetSpec:
    """Returns the target with its declared and described classes in their stored spelling."""
    declared = tuple(spellings.get(name, name) for name in target.declared_classes)
    descriptions = {
        spellings.get(name, name): words for name, words in target.class_descriptions.items()
    }
    return replace(target, declared_classes=declared, class_descriptions=descriptions)


def _label_spellings(
    labels: Collection[str], classes: Collection[str], source_name: str
) -> dict[str, str]:
    """Maps each label to the stored class that it is, or else to itself as a new class.

    Raises InputError for a label that equals a class as a number or date, and may or may not be it.
    """
    matches = matching_classes(labels, classes)
    spellings = {}
    for label in sorted(labels):
        spellings[label] = matches.get(label, label)
        if label in classes or not (equal_classes := equal_in_value(label, classes)):
            continue
        # The label equals a stored class in value. Decimals need more care than whole numbers or
        # dates, since 1.10 may be 1.1 with padding, or the section that follows 1.9.
        if not _is_fraction(label) or number_in(equal_classes[0]) is None:
            is_clear = label in matches
        elif label not in matches or _is_numbered_like_versions(label, matches[label], labels):
            spellings[label] = label
            is_clear = True
        else:
            is_clear = _differ_only_by_padding(label, matches[label], labels, classes)
        if not is_clear:
            raise InputError(
                f"{source_name} has the label {label!r}, and the records have "
                f"{listing(equal_classes)}. If they are one class, spell it as the records do. If "
                "it is a new class, give it a name that is not a number or a date."
            )
    return spellings


def _is_fraction(label: str) -> bool:
    """Whether the label is a number, and not a whole one."""
    number = number_in(label)
    return number is not None and number != number.to_integral_value()


def _is_numbered_like_versions(label: str, stored_class: str, labels: Collection[str]) -> bool:
    """Whether a label such as 1.10 is a class of its own, and not the stored 1.1 with padding.

    It is if it has more decimals than the stored class, and than another of the source's `labels`
    that has any, such as 1.9. Padding would have given them all the same number.
    """
    fewest = min(decimals for decimals in map(_decimals, labels) if decimals)
    return _decimals(label) > max(_decimals(stored_class), fewest)


def _differ_only_by_padding(
    label: str, stored_class: str, labels: Collection[str], classes: Collection[str]
) -> bool:
    """Whether a label and a stored class of equal value, such as 1.50 and 1.5, are surely one.

    They are if they have equally many decimals. Otherwise the longer one's list, the source's
    `labels` or the stored `classes`, must have several names, all with one number of decimals.
    """
    if _decimals(label) == _decimals(stored_class):
        return True
    padded_side = labels if _decimals(label) > _decimals(stored_class) else classes
    return len(padded_side) > 1 and len(set(map(_decimals, padded_side))) == 1


def _decimals(label: str) -> int:
    """Counts the characters after a decimal point or comma."""
    return len(label.replace(",", ".").partition(".")[2])
