"""Removes cases from every revision of records, so that no file holds anything of them.

records.json is written first, and from then on the cases are not read. The other files are cleaned
one by one, and each is sound before and after. So a kill loses nothing, and the same command
finishes the work.

A run keeps cases by their positions in the revision that it was trained on. So each revision keeps
its fingerprint, and notes which of its positions are gone. A new revision follows for later runs.
"""

import csv
import hashlib
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any, cast

import numpy as np

from tf_records import storage
from tf_records.bag import Split
from tf_records.errors import InputError
from tf_records.records import Entry, Records
from tf_records.records.index import write_index
from tf_records.records.revisions import (
    CONTACT_SHEET_FILE,
    INDEX_FILE,
    REJECTIONS_FILE,
    TABLE_FILE,
    Revision,
    revision_file,
    write_revisions,
)
from tf_records.sources.left_out import LEFT_OUT_FILE, read_left_out
from tf_records.tables.cells import unescape_formula
from tf_records.tables.write import drop_rows
from tf_records.writing import writer
from tf_records.writing.destination import building_revision
from tf_records.writing.shards import SHARD_NAME, ShardWriter
from tf_records.writing.table_history import drop_cases_from_log
from tf_records.writing.targets import settled_targets

_SHARD_OF_ANY_REVISION = re.compile(rf"(?P<prefix>added-\d+\.)?{SHARD_NAME.pattern}")

_Line = dict[str, Any]
"""An index's line as it is stored. Every version has "id", "shard", "offset" and "length"."""


def known_ids(records: Records, ids: Collection[str]) -> set[str]:
    """Returns those of the ids that the folder has, lists as left out, or has begun to erase."""
    known = set(records.positions)
    for number, revision in enumerate(records.revisions):
        known.update(revision.erasing)
        left_out = read_left_out(_path(records, number, LEFT_OUT_FILE))
        known.update(unescape_formula(item.name) for item in left_out if item.kind == "case")
    return known.intersection(ids)


def check_some_case_stays(records: Records, ids: Collection[str]) -> None:
    """Raises InputError if erasing these cases would leave the records empty."""
    if records.positions.keys() <= set(ids):
        raise InputError(f"That is every case of {records.folder}. Delete the folder instead.")


def erase_cases(records: Records, ids: Collection[str]) -> None:
    """Erases these cases, and any that a killed call left. The folder must be locked."""
    ids = {*ids, *(case for revision in records.revisions for case in revision.erasing)}
    with building_revision(records):
        revisions = list(_revisions_without(records, ids))
        if not ids.isdisjoint(records.positions):
            write_index(_path(records, len(revisions), INDEX_FILE), [])
            revisions.append(_following_revision(records, revisions[-1], ids))
        write_revisions(records.folder, revisions)

        _clean_shards_and_indexes(records, ids)
        for number in range(len(records.revisions)):
            _clean_lists(records, number, ids)
        storage.remove(storage.join(records.folder, CONTACT_SHEET_FILE))

        cleaned = Records(records.folder)
        cleaned.revisions[:] = [replace(revision, erasing=[]) for revision in cleaned.revisions]
        writer.describe(cleaned)


def _path(records: Records, revision_number: int, name: str) -> str:
    return storage.join(records.folder, revision_file(revision_number, name))


def _revisions_without(records: Records, ids: set[str]) -> Iterator[Revision]:
    """Yields each revision as it is once these cases are gone."""
    ids_so_far: set[str] = set()
    rejected_photos = 0
    for number, revision in enumerate(records.revisions):
        ids_so_far.update(entry.id for entry in records.indexes[number])
        is_erased = np.array([case in ids for case in sorted(ids_so_far)], bool)
        erased = revision.stored_positions[is_erased].tolist()
        rejected_photos += sum(case not in ids for case in _cases_of_rejections(records, number))
        info = replace(
            revision.info, bag_count=len(ids_so_far - ids), rejected_photos=rejected_photos
        )
        yield replace(
            revision,
            info=info,
            erased_positions=sorted([*revision.erased_positions, *erased]),
            erasing=sorted(ids),
        )


def _cases_of_rejections(records: Records, revision_number: int) -> list[str]:
    """Returns the case's id for each photo that a revision could not use."""
    path = _path(records, revision_number, REJECTIONS_FILE)
    if not storage.exists(path):
        return []
    rows = csv.DictReader(io.StringIO(storage.read_bytes(path).decode(), newline=""))
    return [unescape_formula(row["bag_id"]) for row in rows]


def _following_revision(records: Records, latest: Revision, ids: Collection[str]) -> Revision:
    """Returns the revision that has just the cases that stay, under a fingerprint of its own."""
    entries = [entry for entry in records.entries if entry.id not in ids]
    schema = replace(latest.schema, sub_bags=writer.sub_bags_of(entries))
    # A case is erased even if too little is then left to learn from.
    with suppress(InputError):
        targets = settled_targets(records.folder, schema.targets, schema.targets, entries)
        schema = replace(schema, targets=targets)
    named_by = json.dumps([latest.info.fingerprint, latest.erased_positions]).encode()
    fingerprint = hashlib.sha256(named_by).hexdigest()[: len(latest.info.fingerprint)]
    return Revision(replace(latest.info, fingerprint=fingerprint), schema)


def _clean_shards_and_indexes(records: Records, ids: Collection[str]) -> None:
    """Copies the shards that hold these cases without them, and points the indexes at the copies.

    An index is edited line by line, so that it stays in the format that its revision states.
    """
    paths = [_path(records, number, INDEX_FILE) for number in range(len(records.revisions))]
    lines = (line for path in paths for line in _read_lines(path))
    stale_shards = {line["shard"] for line in lines if line["id"] in ids}
    copies = _copy_shards(records, stale_shards, ids)

    shards_in_use = set()
    # The revision that wrote a shard comes last, so after a kill its index still shows it as stale.
    for path in reversed(paths):
        kept = [line for line in _read_lines(path) if line["id"] not in ids]
        for line in kept:
            if copy := copies.get((line["shard"], line["offset"])):
                line.update(shard=copy.shard, offset=copy.offset)
            shards_in_use.add(line["shard"])
        storage.write_json_lines(path, kept)
    for name in storage.names_in(records.folder):
        if _SHARD_OF_ANY_REVISION.fullmatch(name) and name not in shards_in_use:
            storage.remove(storage.join(records.folder, name))


def _read_lines(path: str) -> Iterator[_Line]:
    return storage.read_json_lines(path, _Line)


def _copy_shards(
    records: Records, shards: Collection[str], ids: Collection[str]
) -> dict[tuple[str, int], Entry]:
    """Copies the other cases of these shards. Returns each copy's entry, by its earlier place."""
    entries = {
        (entry.shard, entry.offset): entry
        for index in records.indexes
        for entry in index
        if entry.shard in shards and entry.id not in ids
    }
    copies = {}
    for shard, places in groupby(sorted(entries), key=itemgetter(0)):
        name = _SHARD_OF_ANY_REVISION.fullmatch(shard)
        assert name
        with ShardWriter(records.folder, name["prefix"] or "") as shard_writer:
            for place in places:
                copies[place] = shard_writer.copy(entries[place], cast(Split, name["split"]))
    return copies


def _clean_lists(records: Records, revision_number: int, ids: Collection[str]) -> None:
    """Removes the cases from a revision's lists of what was left out, and from its table's log."""
    any_id = "|".join(map(re.escape, ids))
    # As a whole word, since a file that is in no case may be named for one.
    mention = re.compile(rf"(?<![^\W_])({any_id})(?![^\W_])")
    in_path = re.compile(rf"[/\\]({any_id})([/\\]|$)")
    rejected_paths = set()

    def is_their_rejection(row: Sequence[str]) -> bool:
        case, _, path, _ = row
        if case in ids:
            rejected_paths.add(path)
        return case in ids

    def is_about_them(row: Sequence[str]) -> bool:
        _, name, origin, reason = row
        is_named = mention.search(name) or in_path.search(origin)
        return bool(is_named or name in rejected_paths or any(repr(case) in reason for case in ids))

    drop_rows(_path(records, revision_number, REJECTIONS_FILE), is_their_rejection)
    drop_rows(_path(records, revision_number, LEFT_OUT_FILE), is_about_them)
    drop_cases_from_log(_path(records, revision_number, TABLE_FILE), ids)
