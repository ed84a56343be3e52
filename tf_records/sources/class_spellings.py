"""Classes that programs respell: 1 becomes 1.0, 10% becomes 0.1, and true becomes TRUE or 1."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from tf_records.sources.label_values import have_one_value, percentage_in
from tf_records.sources.names import label_key
from tf_records.tables.typed_truths import TRUTH_DIGITS, are_truth_values

_ZERO_DECIMALS = re.compile(r"^(-?[0-9]+)\.00?$")
_MIDNIGHT = re.compile(r"^([0-9]{4}-[0-9]{2}-[0-9]{2})t?00:00(?::00(?:\.0+)?)?$")


def merged_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Maps each label of one source to the commonest label that surely means the same.

    So 1.0 joins 1, 0.1 joins 10%, a day's midnight joins the day, and TRUE joins 1 if all the
    labels are truth values. But 007 and 7, or 1.10 and 1.1, stay apart: a source that has both may
    mean two classes.
    """
    as_truths = _are_truth_values(counts)
    commonest_first = sorted(counts, key=lambda label: (-counts[label], len(label), label))
    chosen: dict[str, str] = {}
    return {
        label: chosen.setdefault(_sure_key(label, as_truths), label) for label in commonest_first
    }


def matching_classes(labels: Collection[str], classes: Collection[str]) -> dict[str, str]:
    """Returns the class that each label names, for those labels that name one.

    A label names the class that is spelt like it, apart from case and spaces. Failing that, it
    names the only class with its value, as 1.0 and 01 name 1, unless another label names that.
    """
    as_truths = _are_truth_values(classes)
    matches: dict[str, str] = {}
    for key_of in (label_key, lambda label: _sure_key(label, as_truths)):
        by_key = {key_of(name): name for name in classes}
        found = {label: by_key[key] for label in labels if (key := key_of(label)) in by_key}
        matches = found | matches
    named = set(matches.values())
    claims: dict[str, list[str]] = defaultdict(list)
    for label in set(labels) - matches.keys():
        equal = equal_in_value(label, classes)
        if len(equal) == 1 and equal[0] not in named:
            claims[equal[0]].append(label)
    return matches | {claimants[0]: name for name, claimants in claims.items() if not claimants[1:]}


def equal_in_value(label: str, classes: Collection[str]) -> list[str]:
    """Returns the classes that are the same number, price, date or time as the label."""
    return [name for name in classes if have_one_value(label, name)]


def _sure_key(label: str, as_truth: bool) -> str:
    key = _ZERO_DECIMALS.sub(r"\1", label_key(label))
    key = _MIDNIGHT.sub(r"\1", key)
    if (share := percentage_in(key)) is not None:
        key = f"{share.normalize():f}"
    return TRUTH_DIGITS.get(key, key) if as_truth else key


def _are_truth_values(labels: Collection[str]) -> bool:
    return are_truth_values({_sure_key(label, as_truth=False) for label in labels})
