"""What changes while a model must lean on the names that the user gave its classes."""

import hashlib

import numpy as np

from tf_records.records import Records

FEW_LABELS = 100
_MOST_UNLABELLED = 1000


def needs_names(records: Records) -> bool:
    """With few labels, or a class without any, held-out cases can't choose or calibrate a model."""
    if not records.description.class_descriptions:
        return False
    bags = records.labelled("train", "validation")
    return len(bags) < FEW_LABELS or not records.targets(bags).any(axis=0).all()


def unlabelled_pool(records: Records) -> np.ndarray:
    """Cases that show what is usual. By a hash of their ids, so that each round has the same."""
    if not records.description.class_descriptions:
        return np.zeros(0, int)
    places = [hashlib.sha256(ascii(entry.id).encode()).digest() for entry in records.entries]
    drawn = sorted(range(len(places)), key=places.__getitem__)[:_MOST_UNLABELLED]
    entries = records.entries
    return np.array(
        sorted(at for at in drawn if entries[at].counts and not entries[at].has_target), int
    )
