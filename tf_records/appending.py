"""Adding cases to records, and replacing those of the same id.

An append only adds files, and counts once records.json names it. So a kill loses nothing, and
the records can still be opened as they were before.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tf_records import storage, writer
from tf_records.bag import ONLY_SUB_BAG, UNTAGGED_SUB_BAG, Bag, Source
from tf_records.beam_shards import BeamJob
from tf_records.checks import write_warning_lists
from tf_records.destination import adding
from tf_records.errors import InputError
from tf_records.left_out import LEFT_OUT_FILE, account, read_left_out
from tf_records.records import Description, Entry, Records, added_name
from tf_records.sources.lazy import LazyBags
from tf_records.sources.names import label_key, listing
from tf_records.sources.table import column_key
from tf_records.splits import BagOutline, added_splits


class Appended(NamedTuple):
    records: Records
    notes: Sequence[str]
    warnings: Sequence[str]


def append_records(
    source: Source, folder: str, max_rejected: float, beam: BeamJob | None = None
) -> Appended:
    with adding(folder) as (earlier, building):
        before, number = earlier.description, len(earlier.earlier) + 1
        source = _in_the_records_terms(source, earlier)
        survey = writer.surveyed(source)
        _check_fits(source, survey, before)
        outlines = [BagOutline(e.id, e.labels, e.split, e.group, e.value) for e in earlier.entries]
        makes_test = not (before.source_names_splits or before.source_names_test)
        splits = added_splits(survey.outlines, outlines, makes_test)
        written, rejections = writer.write_bags(
            source, survey, splits, building, before.stored_size, beam
        )
        writer.check_rejections(written, rejections, survey, max_rejected, folder)
        added = [replace(entry, shard=added_name(number, entry.shard)) for entry in written]
        writer.write_lists(source, survey, added, rejections, building)
        after = _described(earlier, source, survey.classes, added, len(rejections))
        writer.check_limits(source, after.classes, after.sub_bags)
        for name in storage.names_in(building):
            storage.move(
                storage.join(building, name), storage.join(folder, added_name(number, name))
            )
        writer.write_description(folder, after, [*earlier.earlier, before])
        records = Records(folder)
        write_warning_lists(records)
    moved = [own.id for own in survey.outlines if own.split not in (None, "train", splits[own.id])]
    kept = f"These cases keep their earlier split, and not the source's: {listing(moved)}."
    return Appended(records, list(_notes(earlier, records, added)), [kept] * bool(moved))


def _in_the_records_terms(source: Source, earlier: Records) -> Source:
    """With their spelling of classes and columns, and the group that a replaced case had."""
    data, groups = earlier.description, {entry.id: entry.group for entry in earlier.entries}
    classes = {label_key(name): name for name in data.classes}
    columns = {column_key(column.name): column.name for column in data.columns}
    no_view = ONLY_SUB_BAG if ONLY_SUB_BAG in data.sub_bags else UNTAGGED_SUB_BAG

    def spelt(label: str) -> str:
        return classes.get(label_key(label), label)

    def view(name: str) -> str:
        return no_view if name in (ONLY_SUB_BAG, UNTAGGED_SUB_BAG) else name

    def bags() -> Iterator[Bag]:
        for bag in source.bags:
            photos = [
                replace(
                    photo,
                    sub_bag=view(photo.sub_bag),
                    boxes=photo.boxes
                    and tuple(replace(b, label=spelt(b.label)) for b in photo.boxes),
                )
                for photo in bag.photos
            ]
            yield replace(
                bag,
                labels=bag.labels and tuple(map(spelt, bag.labels)),
                photos=tuple(photos),
                group=bag.group or groups.get(bag.id),
                columns={columns[column_key(name)]: cell for name, cell in bag.columns.items()},
            )

    count = sum(1 for _ in source.bags)
    return replace(source, bags=LazyBags(bags, count), classes=tuple(map(spelt, source.classes)))


def _check_fits(source: Source, survey: writer.Survey, data: Description) -> None:
    def held(width: int | None) -> str:
        return f"vectors of width {width}" if width else "photos"

    names = [list(map(column_key, own)) for own in (source.feature_names, data.feature_names)]
    if survey.sub_bags and survey.feature_width != data.feature_width:
        problem = (
            f"has {held(survey.feature_width)}, and the records hold {held(data.feature_width)}"
        )
    elif all(names) and names[0] != names[1]:
        problem = f"has other features than the records' {listing(data.feature_names)}"
    elif bool(source.value_name) != bool(data.value_name):
        problem = "and the records differ in their target: one has amounts, the other labels"
    elif source.task == "several_labels" != data.task:
        problem = "has a case with several labels or none, and the records have one a case"
    else:
        return
    raise InputError(f"{source.name} {problem}. Correct it, or write new records without --append.")


def _described(
    earlier: Records, source: Source, classes: Sequence[str], added: Sequence[Entry], rejected: int
) -> Description:
    before = earlier.description
    entries = {entry.id: entry for entry in (*earlier.entries, *added)}.values()
    first = source.classes if before.task == "ordered" else before.classes
    return replace(
        before,
        classes=list(dict.fromkeys([*first, *before.classes, *classes])),
        sub_bags=sorted({name for entry in entries for name in entry.counts}),
        rejected_photos=before.rejected_photos + rejected,
        bag_count=len(entries),
        fingerprint=writer.fingerprint(added, before.fingerprint),
    )


def _notes(earlier: Records, records: Records, added: Sequence[Entry]) -> Iterator[str]:
    path = storage.join(records.folder, added_name(len(records.earlier), LEFT_OUT_FILE))
    instances = sum(count for entry in added for count in entry.counts.values())
    stored = {"case": len(added), "photo" if records.holds_photos else "vector": instances}
    yield account(stored, "stored", read_left_out(path), path)
    new = len(records.entries) - len(earlier.entries)
    yield f"New cases: {new:,}. Cases that replace an earlier one: {len(added) - new:,}."
    for kind, field in (("classes", "classes"), ("views", "sub_bags")):
        had, has = (getattr(own.description, field) for own in (earlier, records))
        if names := [name for name in has if name not in had]:
            yield f"New {kind}: {listing(names)}."
