"""A source that is to join records: spelt as they are, and checked against what they hold."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from tf_records.bag import ONLY_SUB_BAG, UNTAGGED_SUB_BAG, Bag, Source, TargetSpec
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.schema import Description
from tf_records.sources.class_spellings import equal_in_value, matching_classes
from tf_records.sources.label_values import number_in
from tf_records.sources.lazy import LazyBags
from tf_records.sources.names import listing
from tf_records.sources.respelling import labels_by_target, respelt
from tf_records.tables.cells import without_point_zero
from tf_records.tables.table import column_key
from tf_records.writing import writer


def in_the_records_terms(source: Source, earlier: Records) -> Source:
    """Returns the source with the records' spelling of classes, views, ids and groups."""
    data = earlier.description
    labels = labels_by_target(source.bags)
    stored = {question.target_name: question.classes for question in data.further_targets}
    stored[""] = tuple(data.classes)
    declared = {new.target_name: new.declared_classes for new in source.further_targets}
    declared[""] = source.classes
    spellings = {
        target: matching_classes(declared.get(target, ()), classes)
        | _stored_spellings(labels[target], classes, source.name)
        for target, classes in stored.items()
    }
    stored_id = _speller(earlier.positions)
    ids = {bag.id: stored_id(bag.id) for bag in source.bags}
    if len(set(ids.values())) < len(ids):
        twice = next(name for typed, name in ids.items() if typed != name and name in ids)
        raise InputError(f"{source.name} spells the id {twice!r} in two ways. Spell them alike.")
    stored_group = _speller({entry.group for entry in earlier.entries if entry.group})
    no_view = ONLY_SUB_BAG if ONLY_SUB_BAG in data.sub_bags else UNTAGGED_SUB_BAG

    def spelt(label: str, target: str = "") -> str:
        return spellings.get(target, {}).get(label, label)

    def named(owner: Source | TargetSpec, target: str) -> dict[str, str]:
        return {spelt(name, target): words for name, words in owner.class_descriptions.items()}

    def view(name: str) -> str:
        return no_view if name in (ONLY_SUB_BAG, UNTAGGED_SUB_BAG) else name

    def bags() -> Iterator[Bag]:
        for listed in source.bags:
            group = listed.group and stored_group(listed.group)
            bag = replace(listed, id=ids[listed.id], group=group)
            photos = [
                replace(photo, sub_bag=view(photo.sub_bag))
                for photo in bag.photos
                # For a stored case, a blank path says nothing and is no mistake.
                if photo.name or bag.id not in earlier.positions
            ]
            yield respelt(replace(bag, photos=tuple(photos)), spelt)

    further = [
        replace(
            own,
            declared_classes=tuple(spelt(name, own.target_name) for name in own.declared_classes),
            class_descriptions=named(own, own.target_name),
        )
        for own in source.further_targets
    ]
    return replace(
        source,
        bags=LazyBags(bags, len(ids)),
        classes=tuple(map(spelt, source.classes)),
        class_descriptions=named(source, ""),
        further_targets=tuple(further),
    )


def _speller(stored: Collection[str]) -> Callable[[str], str]:
    """Returns a function that gives 7 for 7.0, or the reverse, if only that one is stored."""
    by_key = {without_point_zero(name): name for name in sorted(stored)}
    return lambda name: name if name in stored else by_key.get(without_point_zero(name), name)


def _stored_spellings(
    labels: Collection[str], classes: Collection[str], source_name: str
) -> dict[str, str]:
    """Maps each label to the stored class that it is, or else to itself as a new class."""
    matches = matching_classes(labels, classes)
    spellings = {}
    for label in sorted(labels):
        spellings[label] = name = matches.get(label, label)
        if label in classes or not (equal := equal_in_value(label, classes)):
            continue
        value = number_in(label)
        if value is None or value == value.to_integral_value() or number_in(equal[0]) is None:
            is_clear = label in matches
        elif label not in matches or _is_numbered_like_versions(label, name, labels):
            spellings[label], is_clear = label, True
        elif _decimals(label) == _decimals(name):
            is_clear = True
        else:
            # Only a fixed number of decimals shows that the zero in 1.50 is mere padding.
            padded = labels if _decimals(label) > _decimals(name) else classes
            is_clear = len(padded) > 1 and len(set(map(_decimals, padded))) == 1
        if not is_clear:
            raise InputError(
                f"{source_name} has the label {label!r}, and the records have {listing(equal)}. If "
                "they are one class, spell it as the records do. If it is a new class, give it a "
                "name that is not a number or a date."
            )
    return spellings


def _is_numbered_like_versions(label: str, stored_name: str, labels: Collection[str]) -> bool:
    """Whether the label's last zero is meant, as that of 1.10 is beside 1.9."""
    fewest = min(filter(None, map(_decimals, labels)))
    return _decimals(label) > max(_decimals(stored_name), fewest)


def _decimals(label: str) -> int:
    return len(label.replace(",", ".").partition(".")[2])


def check_fits(source: Source, survey: writer.Survey, data: Description) -> None:
    def held(width: int | None) -> str:
        return f"vectors of width {width}" if width else "photos"

    names = [list(map(column_key, own)) for own in (source.feature_names, data.feature_names)]
    has_labels = any(own.labels is not None for own in survey.outlines)
    if survey.sub_bags and survey.feature_width != data.feature_width:
        problem = (
            f"has {held(survey.feature_width)}, and the records hold {held(data.feature_width)}"
        )
    elif all(names) and names[0] != names[1]:
        problem = f"has other features than the records' {listing(data.feature_names)}"
    elif has_labels if data.value_name else source.value_name:
        problem = "and the records differ in their target: one has amounts, the other labels"
    else:
        return
    raise InputError(f"{source.name} {problem}. Correct it, or write new records without --append.")
