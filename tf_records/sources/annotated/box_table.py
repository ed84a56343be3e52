"""Boxes for training, from a table with one row a box, for any source of photos."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tf_records.bag import ANNOTATED_TARGET, Bag, Box, LazyBags, LeftOut, Photo, Source, labels_in
from tf_records.errors import InputError, listing
from tf_records.sources.annotated.region_table import RegionTable
from tf_records.sources.class_spellings import matching_classes
from tf_records.tables.memory_table import MemoryTable
from tf_records.tables.table import column_key


def with_boxes(source: Source, path: Path | MemoryTable, encoding: str | None) -> Source:
    """A photo without a row is not annotated, which is not to say that it shows nothing."""
    target = source.schema.targets[ANNOTATED_TARGET]
    if target.amount:
        raise InputError(
            f"--boxes show where a class is, and the target {target.amount.name!r} is an amount. "
            "Leave them out."
        )
    table = RegionTable(path, "boxes", encoding, labelled=True)
    labels = {label for bag in source.bags for label in labels_in(bag.targets[ANNOTATED_TARGET])}
    classes = sorted({*target.declared_classes, *labels})
    by_key = {column_key(name): name for name in classes}
    contradicted: dict[str, LeftOut] = {}

    def attach(photo: Photo, bag: Bag) -> Photo:
        if not (regions := table.of_photo(photo)):
            return photo
        boxes = []
        for (typed, where), corners in zip(regions.labels, regions.corners.tolist(), strict=True):
            label = typed if typed in classes else by_key.get(column_key(typed))
            label = label or matching_classes([typed], classes).get(typed)
            if label is None:
                raise InputError(
                    f"{where}: the box's label {typed!r} is not a class of the cases "
                    f"({listing(classes)}). Give it the class that it shows."
                )
            if label in labels_in(bag.targets[ANNOTATED_TARGET]):
                boxes.append(Box(label, tuple(corners)))
            else:
                contradicted[where] = LeftOut(
                    "annotation", typed, where, "its case lacks that label"
                )
        if not boxes:
            return photo
        size = photo.annotated_size or regions.size
        return replace(photo, boxes=(*(photo.boxes or ()), *boxes), annotated_size=size)

    def bags() -> Iterator[Bag]:
        for bag in source.bags:
            yield replace(bag, photos=tuple(attach(photo, bag) for photo in bag.photos))

    bag_count, boxed, names = 0, 0, []
    for bag in bags():
        bag_count += 1
        boxed += sum(bool(photo.boxes) for photo in bag.photos)
        names += [photo.name for photo in bag.photos]
    table.check_was_used(names)
    warnings = table.warnings
    if contradicted:
        warnings += (
            f"Boxes left out because their case lacks their label: {len(contradicted):,}. The "
            f"first is in {next(iter(contradicted))}. Correct the box or the case.",
        )
    return replace(
        source,
        bags=LazyBags(bags, bag_count),
        notes=(*source.notes, f"{table.description}: boxes on {boxed:,} photos."),
        warnings=(*source.warnings, *warnings),
        left_out=(*source.left_out, *table.left_out("box list"), *contradicted.values()),
    )
