"""The cases that a run was trained or chosen on, and finding them in any records."""

from contextlib import suppress

import numpy as np

from nested_mil_tf.runs.run_folder import RunFolder
from tf_records import storage
from tf_records.errors import InputError
from tf_records.records import Entry, Records

SEEN_FILE = "seen_cases.json"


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


def _seen_in(records: Records) -> dict[str, list[str]]:
    entries = (records.entries[bag] for bag in records.labelled("train", "validation"))
    return {entry.id: _content(entry) for entry in entries}


def _content(entry: Entry) -> list[str]:
    return list(entry.photo_hashes) or [str(entry.checksum)]
