"""Adds the photos of records to a memory, so that an export, which has none, finds their reuse."""

from itertools import islice

import numpy as np

from nested_mil_tf.review.memory.database import Database, encoded
from nested_mil_tf.review.reuse.cached_photos import (
    colour_fingerprints,
    outlines_and_thumbnails,
    photo_names,
)
from nested_mil_tf.review.reuse.memory import joined_fingerprints
from tf_records.records import Records

# Other writers wait for no more than so many.
_PHOTOS_A_TRANSACTION = 512


def remember_photos(database: Database, records: Records) -> int:
    """Adds the records' photos that the memory lacks, and returns how many those were."""
    rows = _rows_to_check(database, records)
    bags, _ = records.locate(rows)
    names = list(photo_names(records, rows))
    colours = colour_fingerprints(records, rows)
    photos = (
        (position, outline, picture)
        for positions, outline, picture in outlines_and_thumbnails(records, rows)
        for position in positions
    )
    added_count = 0
    while batch := list(islice(photos, _PHOTOS_A_TRANSACTION)):
        with database.transaction():
            for position, outline, picture in batch:
                case = encoded(records.entries[bags[position]].id)
                query = "SELECT 1 FROM photos WHERE bag_id = ? AND picture = ?"
                if not database.value(query, [case, picture]):
                    prints = joined_fingerprints(colours[position], outline)
                    name = encoded(names[position])
                    database.insert(
                        "photos", bag_id=case, name=name, prints=prints, picture=picture
                    )
                    added_count += 1
    with database.transaction():
        fingerprints = [[revision.info.fingerprint] for revision in records.revisions]
        database.execute_for_each("INSERT OR IGNORE INTO records VALUES (?)", fingerprints)
    return added_count


def has_photos_of(database: Database, fingerprint: str) -> bool:
    """Whether the photos of these records were added. A blank fingerprint stands for any."""
    with database.transaction(writes=False):
        query = "SELECT 1 FROM records WHERE ? IN (fingerprint, '')"
        return bool(database.value(query, [fingerprint]))


def _rows_to_check(database: Database, records: Records) -> np.ndarray:
    """Returns the rows of the photos of those cases that a revision not yet added has written."""
    ids: set[str] = set()
    for revision, index in zip(records.revisions, records.indexes, strict=True):
        if records.holds_photos and not has_photos_of(database, revision.info.fingerprint):
            ids.update(entry.id for entry in index)
    return records.rows(np.array(sorted(records.positions[case] for case in ids), int))
