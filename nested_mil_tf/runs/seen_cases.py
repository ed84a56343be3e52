"""The cases that a run was trained or chosen on, and finding them in any records."""

import numpy as np

from nested_mil_tf.runs.run_folder import RunFolder, TargetFolder
from tf_records import storage
from tf_records.errors import InputError
from tf_records.records import Entry, Records

SEEN_FILE = "seen_cases.json"
_LAST_VERSION_WITH_METADATA = 3

ContentById = dict[str, list[str]]
"""For each case's id, the hashes of its photos, or the checksum of its vectors."""


def save_seen(target: TargetFolder, records: Records) -> None:
    """Writes which cases the target's model learns from, so that they are known without records."""
    storage.write_json(target.file(SEEN_FILE), _training_cases(records))


def seen_by(target: TargetFolder, records: Records) -> np.ndarray:
    """Returns a mask of the records' bags that the target's model was trained or chosen on.

    In other records than the run's own, an id may be another case's, so the content must match too.
    """
    fingerprint = target.run.settings().records.fingerprint
    are_run_records = fingerprint in [revision.info.fingerprint for revision in records.revisions]
    if storage.exists(target.file(SEEN_FILE)):
        seen = storage.read_json(target.file(SEEN_FILE))
    else:
        # A run without that file has only its records to tell.
        trained_on = _records_as_trained_on(target.run, records)
        seen = _training_cases(trained_on) if trained_on else {}

    knew_photos_with_metadata = target.run.format_version <= _LAST_VERSION_WITH_METADATA

    def was_seen(entry: Entry) -> bool:
        if entry.id not in seen:
            return False
        # Photos that an earlier version stored with their metadata now have other hashes.
        may_have_lost_metadata = knew_photos_with_metadata and len(seen[entry.id]) == len(
            entry.photo_hashes
        )
        shares_content = not set(seen[entry.id]).isdisjoint(_content(entry))
        return are_run_records or shares_content or may_have_lost_metadata

    return np.array([was_seen(entry) for entry in records.entries], bool)


def same_cases(run: RunFolder, records: Records) -> dict[int, int]:
    """Returns a map from each bag's position as the run stored it to that in `records`.

    A bag is left out if it is gone, or if its photos, vectors, views or cells have changed.
    """
    trained_on = _records_as_trained_on(run, records)
    if trained_on is None:
        return {}
    stored_positions = trained_on.revisions[-1].stored_positions.tolist()
    if trained_on is records:
        return {stored: bag for bag, stored in enumerate(stored_positions)}
    positions = {}
    for old_bag, entry in enumerate(trained_on.entries):
        new_bag = records.positions.get(entry.id)
        if new_bag is not None and _has_same_inputs(trained_on, old_bag, records, new_bag):
            positions[stored_positions[old_bag]] = new_bag
    return positions


def _records_as_trained_on(run: RunFolder, records: Records) -> Records | None:
    """Returns the run's records, as an earlier revision of `records` or from where the run says."""
    fingerprint = run.settings().records.fingerprint
    if records.info.fingerprint == fingerprint:
        return records.with_all_targets
    try:
        revision = Records(records.folder, fingerprint)
        if revision.info.fingerprint == fingerprint:
            return revision
        return run.records()
    except InputError:
        return None


def _has_same_inputs(old_records: Records, old_bag: int, records: Records, bag: int) -> bool:
    """Whether two bags have the same instances, in the same views, and the same cells."""
    old = old_records.entries[old_bag]
    new = records.entries[bag]
    if old.photo_hashes != new.photo_hashes or old.counts != new.counts:
        return False
    if old.columns != new.columns:
        return False
    if records.holds_photos or old.checksum == new.checksum:
        return True
    # The checksum covers the labels too, so vectors may be the same where it differs.
    pairs = zip(old_records.read(old_bag).vectors, records.read(bag).vectors, strict=True)
    return all(np.array_equal(first.values, second.values) for first, second in pairs)


def _training_cases(records: Records) -> ContentById:
    """Returns the content of the cases that a run on these records trains or validates on."""
    entries = (records.entries[bag] for bag in records.labelled("train", "validation"))
    return {entry.id: _content(entry) for entry in entries}


def _content(entry: Entry) -> list[str]:
    """Returns hashes by which to recognise a case: its photos', or else its record's checksum."""
    return list(entry.photo_hashes) or [str(entry.checksum)]
