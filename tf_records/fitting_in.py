"""A source that is to join records: spelt as they are, and checked against what they hold."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tf_records import writer
from tf_records.bag import ONLY_SUB_BAG, UNTAGGED_SUB_BAG, Bag, Source
from tf_records.description import Description
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.sources.lazy import LazyBags
from tf_records.sources.names import label_key, listing
from tf_records.sources.respelling import respelt
from tf_records.sources.tables.table import column_key


def in_the_records_terms(source: Source, earlier: Records) -> Source:
    """With their spelling of classes and views."""
    data = earlier.description
    classes = {
        (own.target_name, label_key(name)): name for own in data.questions for name in own.classes
    }
    no_view = ONLY_SUB_BAG if ONLY_SUB_BAG in data.sub_bags else UNTAGGED_SUB_BAG

    def spelt(label: str, target: str = "") -> str:
        return classes.get((target or data.target_name, label_key(label)), label)

    def named(own: Any, target: str) -> dict[str, str]:
        return {spelt(name, target): words for name, words in own.class_descriptions.items()}

    def view(name: str) -> str:
        return no_view if name in (ONLY_SUB_BAG, UNTAGGED_SUB_BAG) else name

    def bags() -> Iterator[Bag]:
        for bag in source.bags:
            photos = [
                replace(photo, sub_bag=view(photo.sub_bag))
                for photo in bag.photos
                # For a stored case, a blank path says nothing and is no mistake.
                if photo.name or bag.id not in earlier.positions
            ]
            yield respelt(replace(bag, photos=tuple(photos)), spelt)

    count = sum(1 for _ in source.bags)
    further = [
        replace(
            own,
            declared_classes=[spelt(name, own.target_name) for name in own.declared_classes],
            class_descriptions=named(own, own.target_name),
        )
        for own in source.further_targets
    ]
    return replace(
        source,
        bags=LazyBags(bags, count),
        classes=tuple(map(spelt, source.classes)),
        class_descriptions=named(source, data.target_name),
        further_targets=tuple(further),
    )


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
