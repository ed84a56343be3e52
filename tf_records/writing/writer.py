"""From a source to a records folder."""

import hashlib
import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from tf_records import limits, records, storage
from tf_records.bag import Bag, Source, Split
from tf_records.errors import InputError
from tf_records.inspection.data_warnings import write_warning_lists
from tf_records.photos.prepared_bags import Rejection, check_size, prepare_bags
from tf_records.progress import progress
from tf_records.records import Entry, Records
from tf_records.schema import Description
from tf_records.sources.left_out import LEFT_OUT_FILE, all_left_out, write_left_out
from tf_records.splitting.splits import BagOutline, assign_splits, with_photos
from tf_records.tables.write import REJECTIONS_HEADER, has_header, write_rejections
from tf_records.writing.beam_shards import BeamJob
from tf_records.writing.destination import check_destination, replacing
from tf_records.writing.overwrite_guard import (
    check_ids_stay,
    check_nothing_is_lost,
    records_to_keep,
)
from tf_records.writing.shards import Written, in_splits, write_shards
from tf_records.writing.targets import check_count, check_targets, further_targets


@dataclass(frozen=True)
class Survey:
    outlines: Sequence[BagOutline]
    classes: Sequence[str]
    sub_bags: Collection[str]
    photo_count: int
    feature_width: int | None


def write_records(
    source: Source,
    folder: str,
    stored_size: int,
    max_rejected: float,
    beam: BeamJob | None = None,
    overwrite: bool = False,
    source_flags: Mapping[str, Any] | None = None,
) -> Records:
    """Earlier records in `folder` stay until the new ones are whole."""
    check_destination(folder)
    source = with_further(source)
    survey = surveyed(source)
    _check_survey(source, survey)
    with replacing(folder) as building:
        old = None if overwrite else records_to_keep(folder)
        if old:
            check_ids_stay(old, {outline.id for outline in survey.outlines}, source.name)
        splits = assign_splits(survey.outlines)
        entries, rejections = write_bags(source, survey, splits, building, stored_size, beam)
        check_rejections(rejections, survey, max_rejected, folder)
        if not source.class_descriptions:
            check_targets(source.name, source.value_name, entries)
        entries = in_splits(entries, assign_splits(with_photos(survey.outlines, entries)), building)
        write_lists(source, survey, entries, rejections, building)
        description = Description(
            source=source.name,
            method=source.method,
            classes=survey.classes,
            task=source.task,
            input="vectors" if survey.feature_width else "photos",
            feature_names=source.feature_names,
            sub_bags=sorted({name for entry in entries for name in entry.counts}),
            feature_width=survey.feature_width,
            stored_size=stored_size,
            source_names_test=any(outline.split == "test" for outline in survey.outlines),
            rejected_photos=len(rejections),
            bag_count=len(entries),
            fingerprint=fingerprint(entries, named_classes(source)),
            columns=source.columns,
            amount=source.amount,
            dates=source.dates,
            group_column=(source_flags or {}).get("group_column"),
            source_names_splits=any(outline.split for outline in survey.outlines),
            declared_classes=source.classes,
            source_flags=source_flags or {},
            target_name=source.target_name,
            label_type=source.label_type,
            class_descriptions=source.class_descriptions,
            further_targets=further_targets(source.name, (), source.further_targets, entries),
        )
        write_description(building, description)
        write_warning_lists(new := Records(building))
        if old:
            check_nothing_is_lost(old, new)
    return Records(folder)


def surveyed(source: Source) -> Survey:
    """One pass over the source that opens no photo."""
    outlines, photo_count, width = [], 0, None
    classes, sub_bags = set[str](), set[str]()
    for bag in source.bags:
        check_size(bag)
        outlines.append(BagOutline.of(bag))
        classes.update(bag.labels or (), bag.unsure_labels)
        sub_bags.update([p.sub_bag for p in bag.photos], [v.sub_bag for v in bag.vectors])
        photo_count += len(bag.photos)
        width = bag.vectors[0].values.shape[1] if bag.vectors else width
    ordered = [*source.classes, *sorted(classes - set(source.classes))]
    return Survey(outlines, ordered, sub_bags, photo_count, width)


def _check_survey(source: Source, survey: Survey) -> None:
    if not survey.sub_bags and source.columns:
        raise InputError(
            f"{source.name} has no photo, and columns alone train no model. Fill in the paths, or "
            "give the folder of photos as --source and the table as --cases."
        )
    for column in source.columns:
        if not any(column.name in bag.columns for bag in source.bags):
            raise InputError(
                f"{source.name}: the input column {column.name!r} is blank. Fill it in, or take "
                "it out of --input_columns."
            )
    check_limits(source, survey.classes, survey.sub_bags)
    if not source.class_descriptions:
        check_targets(source.name, source.value_name, survey.outlines)


def check_limits(source: Source, classes: Collection[str], sub_bags: Collection[str]) -> None:
    check_count(source.name, "classes", "label", len(classes), limits.MAX_CLASSES)
    check_count(source.name, "views", "sub_bag", len(sub_bags), limits.MAX_SUB_BAGS)


def write_bags(
    source: Source,
    survey: Survey,
    splits: Mapping[str, Split],
    folder: str,
    stored_size: int,
    beam: BeamJob | None,
) -> Written:
    if beam:
        entries, rejections = beam.write_shards(source.bags, splits, folder, stored_size)
    else:
        prepared = prepare_bags(source.bags, stored_size)
        shown = progress(prepared, "Writing", len(splits), "cases")
        entries, rejections = write_shards(shown, splits, folder)
    positions = {outline.id: position for position, outline in enumerate(survey.outlines)}
    rejections.sort(key=lambda rejection: positions[rejection.bag_id])
    # In order of id, so that the order of the source's rows changes no model.
    return sorted(entries, key=lambda entry: entry.id), rejections


def check_rejections(
    rejections: Sequence[Rejection], survey: Survey, max_rejected: float, folder: str
) -> None:
    are_all = len(rejections) == survey.photo_count
    if rejections and (are_all or len(rejections) > max_rejected * survey.photo_count):
        raise _too_many_rejected(rejections, survey.photo_count, max_rejected, folder)


def write_lists(
    source: Source,
    survey: Survey,
    entries: Sequence[Entry],
    rejections: Sequence[Rejection],
    folder: str,
    known: Collection[str] = (),
) -> None:
    """The index, and what was left out. The `known` ids are in the records already."""
    write_rejections(storage.join(folder, records.REJECTIONS_FILE), rejections)
    stored = {*known, *(entry.id for entry in entries)}
    empty = [outline.id for outline in survey.outlines if outline.id not in stored]
    if left_out := all_left_out(source, rejections, empty):
        write_left_out(storage.join(folder, LEFT_OUT_FILE), left_out)
    write_index(storage.join(folder, records.INDEX_FILE), entries)


def _flat(entry: Entry) -> dict[str, Any]:  # TEMPORARY(schema)
    names = "id labels unsure_labels split group metadata counts photo_hashes photo_side has_boxes "
    names += "has_proposals has_captions shard offset length checksum value columns date further"
    return {name: getattr(entry, name) for name in names.split()}


def with_further(source: Source) -> Source:  # TEMPORARY(schema)
    def filled(bag: Bag) -> Bag:
        further = dict(zip(source.schema.target_names[1:], bag.targets[1:], strict=False))
        known = {name: value for name, value in further.items() if value is not None}
        return replace(bag, further={**bag.further, **known})

    if len(source.schema.targets) == 1:
        return source
    return replace(source, bags=list(map(filled, source.bags)))


def write_index(path: str, entries: Sequence[Entry]) -> None:
    storage.write_bytes(path, "".join(json.dumps(_flat(e)) + "\n" for e in entries).encode())


def write_description(
    folder: str, description: Description, earlier: Sequence[Description] = ()
) -> None:
    described = {"format_version": records.FORMAT_VERSION, **asdict(description)}
    described |= {"earlier": list(map(asdict, earlier))} if earlier else {}
    storage.write_json(storage.join(folder, records.DESCRIPTION_FILE), described)


def _too_many_rejected(
    rejections: Sequence[Rejection], photo_count: int, max_rejected: float, folder: str
) -> InputError:
    path = _rejections_beside(folder)
    write_rejections(path, rejections)
    first = rejections[0]
    allow = "" if len(rejections) == photo_count else ", or allow it with --max_rejected=1"
    return InputError(
        f"{len(rejections):,} of {photo_count:,} photos can't be used, which is more than "
        f"{min(max_rejected, 0.99):.0%}. The first is {first.origin}: {first.path!r}: "
        f"{first.reason}. {path} lists them all. Mend the paths (they are absolute, or relative "
        f"to the manifest){allow}."
    )


def _rejections_beside(folder: str) -> str:
    """OUT.rejections.csv, or OUT.2.rejections.csv and so on where a user's file has that name."""
    stem = storage.resolve(folder)
    numbers = itertools.chain([""], (f".{number}" for number in itertools.count(2)))
    paths = (f"{stem}{number}.{records.REJECTIONS_FILE}" for number in numbers)
    return next(p for p in paths if not storage.exists(p) or has_header(p, REJECTIONS_HEADER))


def named_classes(source: Source) -> str:
    """For the fingerprint: they teach a model as labels do."""
    named = [source.class_descriptions, *(own.class_descriptions for own in source.further_targets)]
    return json.dumps(named) * any(named)


def fingerprint(entries: Sequence[Entry], before: str = "") -> str:
    digest = hashlib.sha256(before.encode())
    for entry in entries:
        content = _flat(replace(entry, shard="", offset=0, metadata={}))
        # Left out when unused, so that a version 1 run knows its records when they are made again.
        if entry.value is None and not entry.columns:
            del content["value"], content["columns"]
        if entry.date is None:
            del content["date"]
        if not entry.further:
            del content["further"]
        digest.update(json.dumps(content).encode())
    return digest.hexdigest()[:16]
