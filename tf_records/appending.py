"""Adding cases to records, and correcting those that they have.

An append only adds files, and counts once records.json names it. So a kill loses nothing, and
the records can still be opened as they were before.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from tf_records import storage, writer
from tf_records.bag import ONLY_SUB_BAG, UNTAGGED_SUB_BAG, Bag, Source
from tf_records.beam_shards import BeamJob
from tf_records.checks import write_warning_lists
from tf_records.destination import adding
from tf_records.errors import InputError
from tf_records.left_out import LEFT_OUT_FILE, account, read_left_out
from tf_records.merging import differences, facts, is_stranger, merged
from tf_records.preparation import PreparedBag, Rejection, check_size, prepare_bags
from tf_records.progress import progress
from tf_records.records import Description, Entry, Records, added_name
from tf_records.shards import ShardWriter, in_splits
from tf_records.sources.lazy import LazyBags
from tf_records.sources.names import label_key, listing
from tf_records.sources.tables.table import column_key
from tf_records.splits import BagOutline, added_splits, with_photos


class Appended(NamedTuple):
    records: Records
    notes: Sequence[str]
    warnings: Sequence[str]


@dataclass
class _Corrections:
    """What a source does to the stored cases that it names."""

    entries: list[Entry] = field(default_factory=list)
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
) -> Appended:
    with adding(folder) as (earlier, building):
        before, number = earlier.description, len(earlier.earlier) + 1
        source = _in_the_records_terms(source, earlier)
        survey = writer.surveyed(source)
        _check_fits(source, survey, before)
        known = {own.id for own in survey.outlines if own.id in earlier.positions}
        corrections = _corrected(_only(source, known), earlier, building)
        if corrections.strangers and not overwrite:
            raise InputError(
                f"{source.name} gives wholly other {before.input} to cases that the records have, "
                f"which would be lost: {listing(corrections.strangers)}. If they are new cases, "
                f"give them ids of their own. To add to a case, list its earlier {before.input} "
                "too. To replace it, give --overwrite."
            )
        latest = {entry.id: entry for entry in (*earlier.entries, *corrections.entries)}
        stored = list(map(BagOutline.of, latest.values()))
        outlines = [own for own in survey.outlines if own.id not in known]
        makes_test = not (before.source_names_splits or before.source_names_test)
        unlabelled = {entry.id for entry in earlier.entries if not entry.has_target}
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
        moved = splits.keys() & earlier.positions.keys() - {entry.id for entry in added}
        added += [replace(latest[name], split=splits[name]) for name in sorted(moved)]
        writer.write_lists(source, survey, added, rejections, building, known)
        after = _described(earlier, source, survey.classes, added, len(rejections), source_flags)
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
    notes = _notes(earlier, records, written, corrections, len(known))
    freed = f"Later cases are now held out, so {len(now_trained):,} earlier ones join training."
    return Appended(records, [*notes, *[freed] * bool(now_trained)], [kept] * bool(stay))


def _only(source: Source, ids: Collection[str]) -> LazyBags:
    return LazyBags(
        lambda: islice((bag for bag in source.bags if bag.id in ids), len(ids)), len(ids)
    )


def _in_the_records_terms(source: Source, earlier: Records) -> Source:
    """With their spelling of classes and views."""
    data = earlier.description
    classes = {label_key(name): name for name in data.classes}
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
                # For a stored case, a blank path says nothing and is no mistake.
                if photo.name or bag.id not in earlier.positions
            ]
            yield replace(
                bag,
                labels=bag.labels and tuple(map(spelt, bag.labels)),
                unsure_labels=tuple(map(spelt, bag.unsure_labels)),
                photos=tuple(photos),
            )

    count = sum(1 for _ in source.bags)
    return replace(source, bags=LazyBags(bags, count), classes=tuple(map(spelt, source.classes)))


def _check_fits(source: Source, survey: writer.Survey, data: Description) -> None:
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
    elif source.task == "several_labels" != data.task:
        problem = "has a case with several labels or none, and the records have one a case"
    else:
        return
    raise InputError(f"{source.name} {problem}. Correct it, or write new records without --append.")


def _corrected(bags: LazyBags, earlier: Records, building: str) -> _Corrections:
    """Writes the cases that change. A stored photo keeps its bytes: only the source's are read."""
    done = _Corrections()
    prepared = prepare_bags(bags, earlier.description.stored_size)
    with ShardWriter(building) as shards:
        for new in progress(prepared, "Correcting", len(bags), "cases"):
            bag, position = new.bag, earlier.positions[new.bag.id]
            entry, count = earlier.entries[position], len(bag.instance_sub_bags)
            done.rejections += new.rejections
            done.instances += count
            # A running table repeats every case, and the index can tell that.
            if not (count or bag.captions or _changes(entry.bag, merged(entry.bag, bag))):
                continue
            stored, side = earlier.whole(position), new.photo_side
            if is_stranger(stored, bag, earlier.photo_holders):
                done.strangers.append(bag.id)
            else:
                bag, side = merged(stored, bag), max(side, entry.photo_side)
                check_size(bag)
                if not (changes := _changes(stored, bag)):
                    continue
                for kind in changes:
                    done.changed[kind].append(bag.id)
            done.entries.append(shards.write(PreparedBag(bag, (), side), entry.split))
    return done


def _changes(before: Bag, after: Bag) -> list[str]:
    kinds = dict.fromkeys(str(key[0]) for key in differences(facts(before), facts(after)))
    # A new photo has a view, which is no news.
    return [kind for kind in kinds if kind != "views" or not kinds.keys() & {"photos", "vectors"}]


def _described(
    earlier: Records,
    source: Source,
    classes: Sequence[str],
    added: Sequence[Entry],
    rejected: int,
    source_flags: Mapping[str, Any],
) -> Description:
    before = earlier.description
    entries = list({entry.id: entry for entry in (*earlier.entries, *added)}.values())
    writer.check_targets(f"With {source.name}, {earlier.folder}", before.value_name, entries)
    used = {name for entry in entries for name in (*(entry.labels or ()), *entry.unsure_labels)}
    if before.task == "ordered":
        declared = kept = list(source.classes or before.classes)
        if lacking := sorted(used.difference(kept)):
            raise InputError(
                f"--class_order lacks {listing(lacking)}, which stored cases have. Name every "
                "class, from the lowest to the highest."
            )
    else:
        declared = list(dict.fromkeys([*earlier.declared_classes, *source.classes]))
        names = dict.fromkeys([*before.classes, *classes])
        kept = [name for name in names if name in used or name in declared]
    is_same = not added and kept == list(before.classes)
    settled = {column.name: column for column in source.columns}
    return replace(
        before,
        columns=[settled.get(column.name, column) for column in before.columns],
        amount=before.amount and replace(source.amount or before.amount, name=before.value_name),
        dates=source.dates or before.dates,
        group_column=source_flags.get("group_column", before.group_column),
        classes=kept,
        declared_classes=declared,
        sub_bags=sorted({name for entry in entries for name in entry.counts}),
        rejected_photos=before.rejected_photos + rejected,
        bag_count=len(entries),
        fingerprint=before.fingerprint
        if is_same
        else writer.fingerprint(added, before.fingerprint),
        source_flags=source_flags,
    )


def _notes(
    earlier: Records, records: Records, new: Sequence[Entry], corrections: _Corrections, known: int
) -> Iterator[str]:
    path = storage.join(records.folder, added_name(len(records.earlier), LEFT_OUT_FILE))
    instances = corrections.instances + sum(sum(entry.counts.values()) for entry in new)
    stored = {"case": len(new) + known, "photo" if records.holds_photos else "vector": instances}
    yield account(stored, "stored", read_left_out(path), path)
    changed = len(corrections.entries)
    yield f"New cases: {len(new):,}. Changed: {changed:,}. Already as given: {known - changed:,}."
    for kind, ids in corrections.changed.items():
        yield f"Changed {kind} of {len(ids):,}: {listing(ids)}."
    if ids := corrections.strangers:
        yield f"Replaced {len(ids):,} by other cases: {listing(ids)}."
    for kind, own in (("classes", "classes"), ("views", "sub_bags")):
        had, has = (getattr(stage.description, own) for stage in (earlier, records))
        if names := [name for name in has if name not in had]:
            yield f"New {kind}: {listing(names)}."
        if names := [name for name in had if name not in has]:
            yield f"No case has these {kind} any longer, so they are gone: {listing(names)}."
