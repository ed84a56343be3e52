"""The cases that a run was trained or chosen on, and finding them in any records."""

from contextlib import suppress

import numpy as np

from nested_mil_tf.runs.run_folder import RunFolder
from tf_records import storage
from tf_records.errors import InputError
from tf_records.records import Entry, Records

SEEN_FILE = "seen_cases.json"
_INPUTS = ("photo_hashes", "counts", "columns")


def save_seen(run: RunFolder, records: Records) -> None:
    storage.write_json(run.file(SEEN_FILE), _seen_in(records))


def seen_by(run: RunFolder, records: Records) -> np.ndarray:
    """Marks the records' bags. In other records than its own, an id alone may be another case's."""
    seen: dict[str, list[str]] = {}
    own_mark = run.started()["records"]["fingerprint"]
    is_own = own_mark in [stage.fingerprint for stage in (*records.earlier, records.description)]
    if storage.exists(run.file(SEEN_FILE)):
        seen = storage.read_json(run.file(SEEN_FILE))
    else:
        with suppress(InputError):
            seen = _seen_in(Records(records.folder, own_mark) if is_own else run.records())

    def was_seen(entry: Entry) -> bool:
        return entry.id in seen and (is_own or not set(seen[entry.id]).isdisjoint(_content(entry)))

    return np.array([was_seen(entry) for entry in records.entries], bool)


def same_cases(run: RunFolder, records: Records) -> dict[int, int]:
    """Where `records` have each of the run's own bags, if a model sees the same of it there."""
    own_mark = run.started()["records"]["fingerprint"]
    try:
        own = Records(records.folder, own_mark)
        own = own if own.description.fingerprint == own_mark else run.records()
    except InputError:
        return {}

    def is_same(before: int, now: int) -> bool:
        old, new = own.entries[before], records.entries[now]
        if any(getattr(old, key) != getattr(new, key) for key in _INPUTS):
            return False
        if records.holds_photos or old.checksum == new.checksum:
            return True
        parts = zip(own.read(before).vectors, records.read(now).vectors, strict=True)
        return all(np.array_equal(first.values, second.values) for first, second in parts)

    places = {at: records.positions.get(entry.id) for at, entry in enumerate(own.entries)}
    return {at: now for at, now in places.items() if now is not None and is_same(at, now)}


def _seen_in(records: Records) -> dict[str, list[str]]:
    entries = (records.entries[bag] for bag in records.labelled("train", "validation"))
    return {entry.id: _content(entry) for entry in entries}


def _content(entry: Entry) -> list[str]:
    return list(entry.photo_hashes) or [str(entry.checksum)]
