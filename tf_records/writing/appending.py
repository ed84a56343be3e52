"""Adds a source's new cases to records, and corrects those that they have.

An append only adds files, and counts once records.json names its revision. So a kill loses nothing,
and the records can still be opened as they were before.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from tf_records import storage
from tf_records.bag import LazyBags, Source, Split
from tf_records.errors import InputError, listing
from tf_records.records import Entry, Records
from tf_records.records.revisions import Revision, revision_file
from tf_records.schema import Schema
from tf_records.sources.left_out import LEFT_OUT_FILE, read_left_out, usage_summary
from tf_records.splitting.outlines import BagOutline, with_photo_hashes
from tf_records.splitting.splits import added_splits
from tf_records.writing import writer
from tf_records.writing.append_checks import check_fits, spelt_as_stored
from tf_records.writing.beam_shards import BeamJob
from tf_records.writing.corrections import Corrections
from tf_records.writing.destination import building_revision
from tf_records.writing.fingerprint import fingerprint
from tf_records.writing.review_checks import FalseTargets
from tf_records.writing.shards import move_to_splits
from tf_records.writing.survey import Survey, check_view_count, survey_source
from tf_records.writing.table_history import TableHistory
from tf_records.writing.targets import settled_targets


class Appended(NamedTuple):
    """The records after an append, and the lines to show the user."""

    records: Records
    notes: Sequence[str]
    warnings: Sequence[str]


def append_records(
    source: Source,
    earlier: Records,
    max_rejected: float,
    beam: BeamJob | None,
    overwrite: bool,
    source_flags: Mapping[str, Any],
    table: str | None,
    false_targets: FalseTargets,
) -> Appended:
    """Writes the next revision of the records.

    Args:
        source: The cases. Its targets are the records' in their order, and then any new ones.
        earlier: The records, as `locked_records` gives them.
        max_rejected: The share of the source's photos that may be unusable.
        beam: The job that writes the new cases' shards, in place of local processes.
        overwrite: Whether the source wins even over later corrections, and may reuse ids.
        source_flags: The options that the source was read with, for the records to remember.
        table: The path by which later appends know this table again, from `table_path`.
        false_targets: What `without_model_answers` took out of the source.
    """
    source = spelt_as_stored(source, earlier)
    survey = survey_source(source)
    check_fits(source, survey, earlier.schema)
    earlier = earlier.with_new_targets(source.schema.targets[len(earlier.schema.targets) :])
    stored_ids = {case.id for case in survey.outlines if case.id in earlier.positions}

    with building_revision(earlier) as building:
        history = TableHistory(earlier, source, stored_ids, table, overwrite)
        corrections = Corrections(earlier, source.schema, history, false_targets)
        corrections.write(_bags_with_ids(source, stored_ids), building)
        if not overwrite:
            _check_no_id_is_reused(source, earlier, corrections)

        splitter = _Splitter(earlier, corrections, survey)
        new_splits = splitter.provisional_splits()
        new_bags = _bags_with_ids(source, new_splits)
        job = beam if new_splits else None
        new_entries, rejections = writer.write_bags(
            new_bags, new_splits, survey, building, earlier.schema.stored_size, job
        )
        rejections += corrections.rejections
        writer.check_rejections(rejections, survey, max_rejected, earlier.folder)

        splits = splitter.final_splits(new_entries)
        index = _changed_entries(earlier, new_entries, corrections, splits, building)
        moved = _moved_entries(earlier, splits, index)
        index += moved
        writer.write_index_and_left_out(source, survey, index, rejections, building, stored_ids)
        history.write(building)
        revision = _next_revision(earlier, source, index, len(rejections), source_flags)
        records = _commit(earlier, revision, index, building)

    notes = list(_notes(records, new_entries, corrections, len(stored_ids), moved))
    return Appended(records, notes, list(_warnings(records, survey, splits, history)))


class _Splitter:
    """Assigns splits to an append's new cases, given the stored ones with their corrections.

    It does so twice: once to choose the shards to write, and again when the photos' hashes are
    known.
    """

    def __init__(self, earlier: Records, corrections: Corrections, survey: Survey) -> None:
        self._new = [case for case in survey.outlines if case.id not in earlier.positions]
        latest = {entry.id: entry for entry in (*earlier.entries, *corrections.entries)}
        self._stored = [BagOutline.of(entry) for entry in latest.values()]
        self._unlabelled = {entry.id for entry in earlier.entries if not entry.has_target}
        self._makes_test = not (earlier.info.source_names_splits or earlier.info.source_names_test)

    def provisional_splits(self) -> dict[str, Split]:
        """Returns the split that each new case is first written to, by id."""
        splits = added_splits(self._new, self._stored, self._makes_test, self._unlabelled)
        return {case.id: splits[case.id] for case in self._new}

    def final_splits(self, new_entries: Sequence[Entry]) -> dict[str, Split]:
        """Returns the splits, by id, of the new cases and of the stored ones that move.

        Cases that share a photo must share a split, and only their entries show which do.
        """
        new_cases = with_photo_hashes(self._new, new_entries)
        return added_splits(new_cases, self._stored, self._makes_test, self._unlabelled)


def _bags_with_ids(source: Source, ids: Collection[str]) -> LazyBags:
    """Returns these cases of the source, which is read no further than the last of them."""
    return LazyBags(
        lambda: islice((bag for bag in source.bags if bag.id in ids), len(ids)), len(ids)
    )


def _check_no_id_is_reused(source: Source, earlier: Records, corrections: Corrections) -> None:
    """Raises InputError if the source gives a stored case's id to a wholly different case."""
    if corrections.replaced_ids:
        instances = earlier.schema.input
        raise InputError(
            f"{source.name} gives wholly other {instances} to cases that the records have, which "
            f"would be lost: {listing(corrections.replaced_ids)}. If they are new cases, give them "
            f"ids of their own. To add to a case, list its earlier {instances} too. To replace "
            "it, give --overwrite."
        )


def _changed_entries(
    earlier: Records,
    new_entries: Sequence[Entry],
    corrections: Corrections,
    splits: Mapping[str, Split],
    building: str,
) -> list[Entry]:
    """Moves the new and corrected cases to their final splits, and returns their entries.

    The entries name their shards as those will be called once the revision is committed.
    """
    number = len(earlier.revisions)
    written = move_to_splits([*new_entries, *corrections.rewritten], splits, building)
    entries = [replace(entry, shard=revision_file(number, entry.shard)) for entry in written]
    for entry in corrections.reindexed:
        entries.append(replace(entry, split=splits.get(entry.id, entry.split)))
    return entries


def _moved_entries(
    earlier: Records, splits: Mapping[str, Split], changed: Sequence[Entry]
) -> list[Entry]:
    """Returns new entries for the stored cases that get another split, and no other change."""
    moved_ids = (splits.keys() & earlier.positions.keys()) - {entry.id for entry in changed}
    return [
        replace(earlier.entries[earlier.positions[case_id]], split=splits[case_id])
        for case_id in sorted(moved_ids)
    ]


def _next_revision(
    earlier: Records,
    source: Source,
    index: Sequence[Entry],
    rejected_photos: int,
    source_flags: Mapping[str, Any],
) -> Revision:
    """Returns the new revision, given `index`, the entries that this append adds or changes.

    Raises InputError if the records could then train no model.
    """
    before = earlier.revisions[-1]
    source_flags = storage.to_json(source_flags)  # So that they compare with the stored ones.
    entries = list({entry.id: entry for entry in (*earlier.entries, *index)}.values())
    subject = f"With {source.name}, {earlier.folder}"
    # The source may have settled how a column's cells are written.
    source_columns = {column.name: column for column in source.schema.columns}
    schema = replace(
        before.schema.remembering(source_flags),
        targets=settled_targets(subject, before.schema.targets, source.schema.targets, entries),
        sub_bags=writer.sub_bags_of(entries),
        columns=tuple(source_columns.get(column.name, column) for column in before.schema.columns),
        dates=source.schema.dates or before.schema.dates,
    )
    check_view_count(source, schema.sub_bags)
    new_fingerprint = before.info.fingerprint
    if index or _classes_differ(before.schema, schema):
        new_fingerprint = fingerprint(index, source.schema, before.info.fingerprint)
    info = replace(
        before.info,
        bag_count=len(entries),
        fingerprint=new_fingerprint,
        rejected_photos=before.info.rejected_photos + rejected_photos,
        source_flags=source_flags,
    )
    return Revision(info, schema)


def _classes_differ(before: Schema, after: Schema) -> bool:
    """Whether a target of `before` has other classes or class descriptions in `after`."""
    return any(
        old.classes != new.classes or old.class_descriptions != new.class_descriptions
        for old, new in zip(before.targets, after.targets, strict=False)
    )


def _commit(earlier: Records, revision: Revision, index: Sequence[Entry], building: str) -> Records:
    """Moves a revision's files into the records folder, and returns the records with it.

    The revision takes effect when records.json is written, after its files are in place.
    """
    number = len(earlier.revisions)
    for name in storage.names_in(building):
        final_path = storage.join(earlier.folder, revision_file(number, name))
        storage.move(storage.join(building, name), final_path)
    records = earlier.with_revision(revision, index)
    writer.describe(records)
    return records


def _notes(
    records: Records,
    new_entries: Sequence[Entry],
    corrections: Corrections,
    stored_count: int,
    moved: Sequence[Entry],
) -> Iterator[str]:
    """Yields what an append did. `stored_count` of the source's cases were in the records."""
    path = storage.join(records.folder, revision_file(len(records.revisions) - 1, LEFT_OUT_FILE))
    new_instances = sum(sum(entry.counts.values()) for entry in new_entries)
    used = {
        "case": len(new_entries) + stored_count,
        "photo" if records.holds_photos else "vector": new_instances + corrections.instance_count,
    }
    yield usage_summary(used, "stored", read_left_out(path), path)
    changed = len(corrections.entries)
    yield (
        f"New cases: {len(new_entries):,}. Changed: {changed:,}. "
        f"Already as given: {stored_count - changed:,}."
    )
    for fact, ids in corrections.changed_ids.items():
        yield f"Changed {fact} of {len(ids):,}: {listing(ids)}."
    if ids := corrections.replaced_ids:
        yield f"Replaced {len(ids):,} by other cases: {listing(ids)}."
    yield from _schema_notes(records.revisions[-2].schema, records.schema)
    if now_training := sum(entry.split == "train" and entry.has_target for entry in moved):
        yield f"Later cases are now held out, so {now_training:,} earlier ones join training."


def _schema_notes(before: Schema, after: Schema) -> Iterator[str]:
    """Yields the targets, classes and views that have come or gone."""
    if new_targets := after.target_names[len(before.targets) :]:
        yield f"New targets: {listing(new_targets)}."
    for old, new in zip(before.targets, after.targets, strict=False):
        things = f"classes of {new.name!r}" if new.name else "classes"
        yield from _came_and_went(things, old.classes, new.classes)
    yield from _came_and_went("views", before.sub_bags, after.sub_bags)


def _came_and_went(things: str, before: Sequence[str], after: Sequence[str]) -> Iterator[str]:
    """Yields a note on the names that are new, and one on those that are gone."""
    if came := [name for name in after if name not in before]:
        yield f"New {things}: {listing(came)}."
    if went := [name for name in before if name not in after]:
        yield f"No case has these {things} any longer, so they are gone: {listing(went)}."


def _warnings(
    records: Records, survey: Survey, new_splits: Mapping[str, Split], history: TableHistory
) -> Iterator[str]:
    """Yields warnings about the source's splits and values that the append did not take."""

    def split_of(case_id: str) -> Split:
        return new_splits.get(case_id) or records.entries[records.positions[case_id]].split

    held_out = [case for case in survey.outlines if case.split not in (None, "train")]
    if ids := [case.id for case in held_out if case.split != split_of(case.id)]:
        yield f"These cases keep their earlier split, and not the source's: {listing(ids)}."
    for fact, ids in history.outdated.items():
        yield (
            f"Kept the corrections to {fact} of {len(ids):,}: {listing(ids)}. The source has other "
            "values, which are older or may be. To take those, give --overwrite."
        )
