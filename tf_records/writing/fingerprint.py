"""The fingerprint of records: a hash of their cases' content, targets and splits.

A stored run finds its records by it, also after they were made again. So the text that is hashed
is fixed for all time, and is not the index's own format. It leaves out where a case is stored, and
its metadata.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

from tf_records.records import Entry
from tf_records.schema import Schema

_HEX_DIGITS = 16


def fingerprint(entries: Iterable[Entry], source_schema: Schema, previous: str = "") -> str:
    """Returns the fingerprint of the revision that wrote these entries.

    Args:
        entries: The cases that the revision added or changed, in the order of its index.
        source_schema: The schema of the source that they came from.
        previous: The fingerprint of the revision before, if this one is an append.
    """
    digest = hashlib.sha256(previous.encode())
    # Class descriptions teach a model as labels do.
    descriptions = [target.class_descriptions for target in source_schema.targets]
    if any(descriptions):
        digest.update(json.dumps(descriptions).encode())
    target_names = source_schema.target_names
    for entry in entries:
        digest.update(json.dumps(_hashed_fields(entry, target_names)).encode())
    return digest.hexdigest()[:_HEX_DIGITS]


def _hashed_fields(entry: Entry, target_names: Sequence[str]) -> dict[str, Any]:
    """Returns what is hashed of a case.

    Stored fingerprints must stay valid. So no key may be renamed or moved, the keys that are left
    out of the hash keep a constant value, and a new key may appear only in cases that use it.
    """
    first = entry.targets[0]
    labels, amount = (first, None) if isinstance(first, tuple) else (None, first)
    hashed: dict[str, Any] = {
        "id": entry.id,
        "labels": labels,
        "unsure_labels": entry.unsure_labels,
        "split": entry.split,
        "group": entry.group,
        "metadata": {},
        "counts": entry.counts,
        "photo_hashes": entry.photo_hashes,
        "photo_side": entry.photo_side,
        "has_boxes": entry.has_boxes,
        "has_proposals": entry.has_proposals,
        "has_captions": entry.has_captions,
        "shard": "",
        "offset": 0,
        "length": entry.length,
        "checksum": entry.checksum,
    }
    if amount is not None or entry.columns:
        hashed |= {"value": amount, "columns": entry.columns}
    if entry.date is not None:
        hashed["date"] = entry.date
    others = zip(target_names[1:], entry.targets[1:], strict=True)
    if known := {name: value for name, value in others if value is not None}:
        hashed["further"] = known
    return hashed
