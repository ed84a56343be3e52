"""Writes a source as a new records folder. appending.py uses the steps that are public here."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tf_records import storage
from tf_records.bag import Bag, Source, Split
from tf_records.errors import InputError
from tf_records.inspection.data_warnings import write_warning_lists
from tf_records.inspection.target_leakage import find_leaking_columns
from tf_records.photos.prepared_bags import Rejection, prepare_bags
from tf_records.progress import progress
from tf_records.records import Entry, Records
from tf_records.records.groups import bags_by_repeated_photo
from tf_records.records.index import write_index
from tf_records.records.revisions import INDEX_FILE, REJECTIONS_FILE, Revision, write_revisions
from tf_records.schema import RecordsInfo, Schema
from tf_records.sources.left_out import (
    LEFT_OUT_FILE,
    REJECTIONS_HEADER,
    all_left_out,
    write_left_out,
    write_rejections,
)
from tf_records.splitting.outlines import with_photo_hashes
from tf_records.splitting.splits import assign_splits
from tf_records.tables.write import has_header
from tf_records.writing.beam_shards import BeamJob
from tf_records.writing.destination import check_destination, replacing
from tf_records.writing.fingerprint import fingerprint
from tf_records.writing.overwrite_guard import (
    check_ids_stay,
    check_nothing_is_lost,
    records_to_keep,
)
from tf_records.writing.shards import Written, move_to_splits, write_shards
from tf_records.writing.survey import Survey, check_first_source, survey_source
from tf_records.writing.targets import labels_in_use, settled_targets


def write_records(
    source: Source,
    folder: str,
    stored_size: int,
    max_rejected: float,
    beam: BeamJob | None = None,
    overwrite: bool = False,
    source_flags: Mapping[str, Any] | None = None,
) -> Records:
    """Writes and returns the records. Earlier ones in `folder` stay until the new are whole.

    Args:
        source: The cases.
        folder: Where the records go.
        stored_size: The longest side, in pixels, that photos are reduced to.
        max_rejected: The share of the photos that may be unusable.
        beam: The job that writes the shards, in place of local processes.
        overwrite: Whether earlier records may be replaced even if that loses something.
        source_flags: The options that the source was read with, for the records to remember.
    """
    check_destination(folder)
    survey = survey_source(source)
    check_first_source(source, survey)
    with replacing(folder) as building:
        old = None if overwrite else records_to_keep(folder)
        if old:
            check_ids_stay(old, {outline.id for outline in survey.outlines}, source.name)
        splits = assign_splits(survey.outlines)
        entries, rejections = write_bags(source.bags, splits, survey, building, stored_size, beam)
        check_rejections(rejections, survey, max_rejected, folder)
        schema = _first_schema(source, survey, entries, stored_size)

        # Cases that share a photo must share a split, and only now is it known which do.
        if bags_by_repeated_photo(entries):
            splits = assign_splits(with_photo_hashes(survey.outlines, entries))
            entries = move_to_splits(entries, splits, building)
        write_index_and_left_out(source, survey, entries, rejections, building)
        info = RecordsInfo(
            source=source.name,
            bag_count=len(entries),
            fingerprint=fingerprint(entries, source.schema),
            rejected_photos=len(rejections),
            source_names_test=any(outline.split == "test" for outline in survey.outlines),
            source_names_splits=any(outline.split for outline in survey.outlines),
            source_flags=storage.to_json(source_flags or {}),  # As they will be read back.
        )
        revision = Revision(info, schema.remembering(info.source_flags))
        new = Records.in_memory(building, [revision], [entries], revision.schema)
        describe(new)
        if old:
            check_nothing_is_lost(old, new)
    return Records.in_memory(folder, new.revisions, [entries], new.schema)


def describe(records: Records) -> None:
    """Writes records.json, by which the latest revision takes effect, and then warnings.csv.

    The revision keeps which columns leak a target, so that later commands need not search again.
    """
    leaking = {
        target.schema.target.name: find_leaking_columns(target) for target in records.by_target
    }
    records.revisions[-1] = replace(records.revisions[-1], leaking_columns=leaking)
    write_revisions(records.folder, records.revisions)
    write_warning_lists(records)


def _first_schema(
    source: Source, survey: Survey, entries: Sequence[Entry], stored_size: int
) -> Schema:
    """Returns the source's schema, with all that follows from the cases that were stored."""
    listed_targets = []
    for position, target in enumerate(survey.targets):
        # A class whose cases were all unusable counts as declared, so that it stays, and a warning
        # names it.
        in_use = labels_in_use(entries, position)
        unstored = [name for name in target.classes if name not in in_use]
        listed_targets.append(replace(target, declared_classes=tuple(unstored)))
    return replace(
        source.schema,
        targets=settled_targets(source.name, listed_targets, source.schema.targets, entries),
        input="vectors" if survey.feature_width else "photos",
        sub_bags=sub_bags_of(entries),
        feature_width=survey.feature_width,
        stored_size=stored_size,
    )


def sub_bags_of(entries: Iterable[Entry]) -> tuple[str, ...]:
    return tuple(sorted({name for entry in entries for name in entry.counts}))


def write_bags(
    bags: Iterable[Bag],
    splits: Mapping[str, Split],
    survey: Survey,
    folder: str,
    stored_size: int,
    beam: BeamJob | None,
) -> Written:
    """Prepares the bags' photos and writes their shards. `splits` has the id of each bag."""
    if beam:
        entries, rejections = beam.write_shards(bags, splits, folder, stored_size)
    else:
        prepared = progress(prepare_bags(bags, stored_size), "Writing", len(splits), "cases")
        entries, rejections = write_shards(prepared, splits, folder)
    source_order = {outline.id: position for position, outline in enumerate(survey.outlines)}
    rejections.sort(key=lambda rejection: source_order[rejection.bag_id])
    # In order of id, so that the order of the source's rows changes no model.
    entries.sort(key=lambda entry: entry.id)
    return Written(entries, rejections)


def write_index_and_left_out(
    source: Source,
    survey: Survey,
    entries: Sequence[Entry],
    rejections: Sequence[Rejection],
    folder: str,
    earlier_ids: Collection[str] = (),
) -> None:
    """Writes the index and the lists of what was left out. `earlier_ids` are stored already."""
    write_rejections(storage.join(folder, REJECTIONS_FILE), rejections)
    stored_ids = {*earlier_ids, *(entry.id for entry in entries)}
    dropped_ids = [outline.id for outline in survey.outlines if outline.id not in stored_ids]
    if left_out := all_left_out(source, rejections, dropped_ids):
        write_left_out(storage.join(folder, LEFT_OUT_FILE), left_out)
    write_index(storage.join(folder, INDEX_FILE), entries)


def check_rejections(
    rejections: Sequence[Rejection], survey: Survey, max_rejected: float, folder: str
) -> None:
    """Raises InputError if all photos or too many are unusable, and lists them beside `folder`."""
    all_are_rejected = len(rejections) == survey.photo_count
    too_many_are_rejected = len(rejections) > max_rejected * survey.photo_count
    if not rejections or not (all_are_rejected or too_many_are_rejected):
        return
    path = _rejections_path_beside(folder)
    write_rejections(path, rejections)
    first = rejections[0]
    other_remedy = "" if all_are_rejected else ", or allow it with --max_rejected=1"
    raise InputError(
        f"{len(rejections):,} of {survey.photo_count:,} photos can't be used, which is more than "
        f"{min(max_rejected, 0.99):.0%}. The first is {first.origin}: {first.path!r}: "
        f"{first.reason}. {path} lists them all. Mend the paths (they are absolute, or relative "
        f"to the manifest){other_remedy}."
    )


def _rejections_path_beside(folder: str) -> str:
    """Returns OUT.rejections.csv, or OUT.2.rejections.csv and so on if a user's file is there."""
    stem = storage.resolve(folder)
    path = f"{stem}.{REJECTIONS_FILE}"
    numbers = itertools.count(2)
    while storage.exists(path) and not has_header(path, REJECTIONS_HEADER):
        path = f"{stem}.{next(numbers)}.{REJECTIONS_FILE}"
    return path
