"""Adding cases to records, and correcting those that they have.

An append only adds files, and counts once records.json names it. So a kill loses nothing, and
the records can still be opened as they were before.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from tf_records import storage
from tf_records.bag import Bag, Source, TargetSpec
from tf_records.errors import InputError
from tf_records.inspection.data_warnings import write_warning_lists
from tf_records.photos.prepared_bags import PreparedBag, Rejection, check_size, prepare_bags
from tf_records.progress import progress
from tf_records.records import Entry, Records, added_name
from tf_records.schema import Description
from tf_records.sources.lazy import LazyBags
from tf_records.sources.left_out import LEFT_OUT_FILE, account, read_left_out
from tf_records.sources.names import listing
from tf_records.splitting.splits import BagOutline, added_splits, with_photos
from tf_records.writing import writer
from tf_records.writing.append_checks import check_fits, in_the_records_terms
from tf_records.writing.beam_shards import BeamJob
from tf_records.writing.destination import adding
from tf_records.writing.merging import (
    differences,
    facts,
    is_stranger,
    merged,
    target_facts,
    without_facts,
)
from tf_records.writing.review_checks import Guesses
from tf_records.writing.shards import ShardWriter, in_splits
from tf_records.writing.table_history import TableHistory
from tf_records.writing.targets import further_targets, grown


class Appended(NamedTuple):
    records: Records
    notes: Sequence[str]
    warnings: Sequence[str]


@dataclass
class _Corrections:
    """What a source does to the stored cases that it names."""

    entries: list[Entry] = field(default_factory=list)
    in_index: list[Entry] = field(default_factory=list)
    """Those whose record stays as it is, since it holds no further target."""
    rejections: list[Rejection] = field(default_factory=list)
    changed: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The ids, by what changed."""
    strangers: list[str] = field(default_factory=list)
    instances: int = 0


def append_records(
    source: Source,
    folder: str,
    max_rejected: float,
    beam: BeamJob | None,
    overwrite: bool,
    source_flags: Mapping[str, Any],
    table: str | None,
    guesses: Guesses,
) -> Appended:
    """`table` is the path that the source's values are remembered under. A DataFrame has none."""
    with adding(folder) as (earlier, building):
        before, number = earlier.description, len(earlier.earlier) + 1
        source = in_the_records_terms(writer.with_further(source), earlier)
        survey = writer.surveyed(source)
        check_fits(source, survey, before)
        known = {own.id for own in survey.outlines if own.id in earlier.positions}
        history = TableHistory(earlier, source.bags, known, table, overwrite)
        corrections = _corrected(_only(source, known), earlier, history, guesses, building)
        if corrections.strangers and not overwrite:
            raise InputError(
                f"{source.name} gives wholly other {before.input} to cases that the records have, "
                f"which would be lost: {listing(corrections.strangers)}. If they are new cases, "
                f"give them ids of their own. To add to a case, list its earlier {before.input} "
                "too. To replace it, give --overwrite."
            )
        corrected = *corrections.entries, *corrections.in_index
        latest = {entry.id: entry for entry in (*earlier.entries, *corrected)}
        stored = list(map(BagOutline.of, latest.values()))
        outlines = [own for own in survey.outlines if own.id not in known]
        makes_test = not (before.source_names_splits or before.source_names_test)
        unlabelled = {own.id for own in earlier.entries if not (own.has_target or own.further)}
        first_splits = added_splits(outlines, stored, makes_test, unlabelled)
        written, rejections = writer.write_bags(
            replace(source, bags=_only(source, {own.id for own in outlines})),
            survey,
            {own.id: first_splits[own.id] for own in outlines},
            building,
            before.stored_size,
            beam if outlines else None,
        )
        rejections += corrections.rejections
        writer.check_rejections(rejections, survey, max_rejected, folder)
        splits = added_splits(with_photos(outlines, written), stored, makes_test, unlabelled)
        entries = in_splits([*written, *corrections.entries], splits, building)
        added = [replace(entry, shard=added_name(number, entry.shard)) for entry in entries]
        added += [replace(own, split=splits.get(own.id, own.split)) for own in corrections.in_index]
        moved = splits.keys() & earlier.positions.keys() - {entry.id for entry in added}
        added += [replace(latest[name], split=splits[name]) for name in sorted(moved)]
        writer.write_lists(source, survey, added, rejections, building, known)
        history.write(building)
        after = _described(earlier, source, added, len(rejections), source_flags)
        writer.check_limits(source, after.classes, after.sub_bags)
        for name in storage.names_in(building):
            storage.move(
                storage.join(building, name), storage.join(folder, added_name(number, name))
            )
        writer.write_description(folder, after, [*earlier.earlier, before])
        records = Records(folder)
        write_warning_lists(records)
    now_trained = [n for n in sorted(moved) if splits[n] == "train" and latest[n].has_target]
    splits = {name: latest[name].split for name in known} | splits
    stay = [own.id for own in survey.outlines if own.split not in (None, "train", splits[own.id])]
    kept = f"These cases keep their earlier split, and not the source's: {listing(stay)}."
    notes = list(_notes(earlier, records, written, corrections, len(known)))
    freed = f"Later cases are now held out, so {len(now_trained):,} earlier ones join training."
    if now_trained:
        notes.append(freed)
    warnings = [kept] if stay else []
    for kind, ids in history.outdated.items():
        warnings.append(
            f"Kept the corrections to {kind} of {len(ids):,}: {listing(ids)}. The source has other "
            "values, which are older or may be. To take those, give --overwrite."
        )
    return Appended(records, notes, warnings)


def _only(source: Source, ids: Collection[str]) -> LazyBags:
    return LazyBags(
        lambda: islice((bag for bag in source.bags if bag.id in ids), len(ids)), len(ids)
    )


def _corrected(
    bags: LazyBags, earlier: Records, history: TableHistory, guesses: Guesses, building: str
) -> _Corrections:
    """Writes the cases that change. A stored photo keeps its bytes: only the source's are read."""
    done = _Corrections()
    prepared = prepare_bags(bags, earlier.description.stored_size)
    with ShardWriter(building) as shards:
        for new in progress(prepared, "Correcting", len(bags), "cases"):
            entry = earlier.entries[earlier.positions[new.bag.id]]
            done.rejections += new.rejections
            done.instances += len(new.bag.instance_sub_bags)
            # A running table repeats every case, and the index alone can tell that.
            has_content = bool(new.bag.instance_sub_bags or new.bag.captions)
            stored = earlier.whole_of(entry) if has_content else entry.bag
            if has_content and is_stranger(stored, new.bag, earlier.photo_holders):
                done.strangers.append(entry.id)
                done.entries.append(shards.write(replace(new, rejections=()), entry.split))
                continue
            news = history.news_in(new.bag, stored)
            corrected = merged(_without_guesses(stored, guesses), news)
            changes = _changes(stored, corrected)
            for kind in changes:
                done.changed[kind].append(entry.id)
            if not changes:
                continue
            if not _changes(replace(stored, further=corrected.further), corrected):
                done.in_index.append(replace(entry, further=corrected.further))
                continue
            if not has_content:
                corrected = merged(_without_guesses(earlier.whole_of(entry), guesses), news)
            check_size(corrected)
            side = max(new.photo_side, entry.photo_side)
            done.entries.append(shards.write(PreparedBag(corrected, (), side), entry.split))
    return done


def _without_guesses(stored: Bag, guesses: Guesses) -> Bag:
    """Takes out the model's own amounts that an earlier release stored from the same table."""
    known = target_facts(stored)
    guessed = guesses.get(stored.id, {})
    return without_facts(stored, {key for key in guessed if known.get(key) == guessed[key]})


def _changes(before: Bag, after: Bag) -> list[str]:
    kinds = dict.fromkeys(str(key[0]) for key in differences(facts(before), facts(after)))
    # A new photo has a view, which is no news.
    return [kind for kind in kinds if kind != "views" or not kinds.keys() & {"photos", "vectors"}]


def _described(
    earlier: Records,
    source: Source,
    added: Sequence[Entry],
    rejected: int,
    source_flags: Mapping[str, Any],
) -> Description:
    before = earlier.description
    entries = list({entry.id: entry for entry in (*earlier.entries, *added)}.values())
    name = f"With {source.name}, {earlier.folder}"
    had = replace(before.questions[0], declared_classes=tuple(earlier.declared_classes))
    given = TargetSpec(
        "", source.task, (), source.classes, source.amount, "", source.class_descriptions
    )
    first = grown(name, had, given, entries)
    further = further_targets(name, before.further_targets, source.further_targets, entries)
    is_same = not added and all(
        (tuple(old.classes), old.class_descriptions) == (new.classes, new.class_descriptions)
        for old, new in zip(before.questions, [first, *further], strict=False)
    )
    settled = {column.name: column for column in source.columns}
    return replace(
        before,
        columns=[settled.get(column.name, column) for column in before.columns],
        target_name=before.target_name or source.target_name,
        **{name: value for name, value in vars(first).items() if name != "name"},
        further_targets=further,
        dates=source.dates or before.dates,
        group_column=source_flags.get("group_column", before.group_column),
        sub_bags=sorted({name for entry in entries for name in entry.counts}),
        rejected_photos=before.rejected_photos + rejected,
        bag_count=len(entries),
        fingerprint=before.fingerprint
        if is_same
        else writer.fingerprint(added, before.fingerprint + writer.named_classes(source)),
        source_flags=source_flags,
    )


def _notes(
    earlier: Records, records: Records, new: Sequence[Entry], corrections: _Corrections, known: int
) -> Iterator[str]:
    path = storage.join(records.folder, added_name(len(records.earlier), LEFT_OUT_FILE))
    instances = corrections.instances + sum(sum(entry.counts.values()) for entry in new)
    stored = {"case": len(new) + known, "photo" if records.holds_photos else "vector": instances}
    yield account(stored, "stored", read_left_out(path), path)
    changed = len(corrections.entries) + len(corrections.in_index)
    yield f"New cases: {len(new):,}. Changed: {changed:,}. Already as given: {known - changed:,}."
    for kind, ids in corrections.changed.items():
        yield f"Changed {kind} of {len(ids):,}: {listing(ids)}."
    if ids := corrections.strangers:
        yield f"Replaced {len(ids):,} by other cases: {listing(ids)}."
    had_targets = len(earlier.description.further_targets)
    if targets := records.description.further_targets[had_targets:]:
        yield f"New targets: {listing(own.target_name for own in targets)}."
    for kind, own in (("classes", "classes"), ("views", "sub_bags")):
        had, has = (getattr(stage.description, own) for stage in (earlier, records))
        if names := [name for name in has if name not in had]:
            yield f"New {kind}: {listing(names)}."
        if names := [name for name in had if name not in has]:
            yield f"No case has these {kind} any longer, so they are gone: {listing(names)}."
