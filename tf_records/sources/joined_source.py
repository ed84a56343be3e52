"""Joins --cases to a source that brings its own classes: VOC, COCO or ARFF."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tf_records.bag import Bag, LeftOut, Source
from tf_records.sources.lazy import LazyBags
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.options import SourceOptions


def with_cases(source: Source, options: SourceOptions, need_labels: bool) -> Source:
    """Where the table has a target or a split, it takes the place of the source's."""
    if not options.cases and not options.input_columns:
        return source
    collector = BagCollector(options, need_labels)
    ids, box_labels = [], set[str]()
    for bag in source.bags:
        collector.add(bag.id, source.name)
        ids.append(bag.id)
        box_labels.update(box.label for photo in bag.photos for box in photo.boxes or ())
    collector.join_cases(needs_target=False)
    table = collector.source(Path(source.name), map(collector.bag, ids), source.method)
    rows = {bag.id: bag for bag in table.bags}
    has_target = any(row.labels is not None or row.value is not None for row in rows.values())
    labels = {label for row in rows.values() for label in row.labels or ()}
    unused = sorted(box_labels - labels) if has_target else []

    def joined(bag: Bag) -> Bag:
        row = rows[bag.id]
        if has_target:
            photos = tuple(replace(p, boxes=None) if unused else p for p in bag.photos)
            bag = replace(bag, labels=row.labels, value=row.value, unsure_labels=(), photos=photos)
        return replace(
            bag,
            split=row.split or bag.split,
            group=row.group or bag.group,
            captions=(*bag.captions, *row.captions),
            metadata={**bag.metadata, **row.metadata},
            columns=row.columns,
            date=row.date,
            further=row.further,
        )

    def bags() -> Iterator[Bag]:
        yield from map(joined, source.bags)
        yield from list(rows.values())[len(ids) :]

    notes = [f"The table's target takes the place of the labels in {source.name}."] * has_target
    reason = "the table's target is another, so no box is used"
    return replace(
        table if has_target else source,
        name=source.name,
        bags=LazyBags(bags, len(rows)),
        columns=table.columns,
        dates=table.dates,
        target_name=table.target_name,
        further_targets=table.further_targets,
        feature_names=source.feature_names,
        notes=(*source.notes, *table.notes, *notes),
        warnings=(*source.warnings, *table.warnings),
        left_out=(
            *source.left_out,
            *table.left_out,
            *(LeftOut("box label", name, source.name, reason) for name in unused),
        ),
    )
