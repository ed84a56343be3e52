"""When a model must lean on the descriptions that the user gave its classes, and on which cases.

A backbone with a text tower can score photos against those descriptions without any label.
"""

import hashlib

import numpy as np

from tf_records.records import Records

FEW_LABELS = 100
_MOST_SAMPLED_CASES = 1000


def needs_class_descriptions(records: Records) -> bool:
    """Whether the classes are described, and there are few labels or a class without any.

    Held-out cases then can't choose or calibrate a model.
    """
    if not records.schema.target.class_descriptions:
        return False
    bags = records.labelled("train", "validation")
    if len(bags) < FEW_LABELS:
        return True
    class_has_example = records.label_matrix(bags).any(axis=0)
    return not class_has_example.all()


def unlabelled_pool(records: Records) -> np.ndarray:
    """Returns a sample of the unlabelled bags, or none unless the classes have descriptions.

    With few labels, these show the model what typical cases look like. Up to 1,000 of all bags
    are chosen by a hash of their ids, so that the choice stays the same as more get labels. Those
    of them that have instances and no target are returned.
    """
    if not records.schema.target.class_descriptions:
        return np.zeros(0, int)
    entries = records.entries
    hashes = [hashlib.sha256(ascii(entry.id).encode()).digest() for entry in entries]
    sample = sorted(range(len(entries)), key=hashes.__getitem__)[:_MOST_SAMPLED_CASES]
    unlabelled = [bag for bag in sample if entries[bag].counts and not entries[bag].has_target]
    return np.array(sorted(unlabelled), int)
