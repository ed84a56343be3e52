"""What in the records could mislead a model or its reader, found from the index alone."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from tf_records import storage
from tf_records.bag import SPLITS, Split
from tf_records.inspection.date_checks import date_warnings
from tf_records.inspection.target_leakage import column_warnings
from tf_records.records import REJECTIONS_FILE, Entry, Records, added_name
from tf_records.splitting.groups import stock_photos
from tf_records.tables.amounts import amount_text, wild_outliers
from tf_records.tables.write import csv_rows

WARNINGS_FILE = "warnings.csv"
WARNINGS_HEADER = ("warning", "name", "split", "other_name", "other_split")
_FEW_BAGS = 50
_TINY_CLASS = 5
_EXAMPLES = 5


def warnings_of_all_targets(records: Records) -> list[str]:
    """One that not all the targets share starts with its target's name."""
    found = {own.description.target_name: data_warnings(own) for own in records.by_target}
    said = (
        warning if all(warning in others for others in found.values()) else f"{name}: {warning}"
        for name, own in found.items()
        for warning in own
    )
    return list(dict.fromkeys(said))


def data_warnings(records: Records) -> list[str]:
    description = records.description
    train = records.labelled("train")
    thin, is_named = _thin_classes(records), bool(description.class_descriptions)
    absent = [repr(name) for name, count in thin.items() if not count]
    tiny = [f"{name!r} ({count})" for name, count in thin.items() if count]
    # With class names, few labels are the plan.
    unlabelled = sum(not (entry.has_target or is_named) for entry in records.entries)
    empty = [split for split in SPLITS if not (len(records.labelled(split)) or is_named)]
    leaks = [
        f"cases {first.id!r} ({first.split}) and {second.id!r} ({second.split})"
        for first, second in _photos_in_two_splits(records)
    ]
    stock = [
        f"one that {len(bags):,} cases have, such as {bags[0].id!r}" for bags in _stock(records)
    ]
    wild = [f"{entry.id!r} ({amount_text(entry.value or 0)})" for entry in _wild_cases(records)]
    target = "an amount" if description.value_name else "a label"
    is_listed = storage.exists(storage.join(records.folder, WARNINGS_FILE))

    def some(items: Sequence[str]) -> str:
        listed = f" ({WARNINGS_FILE} in the records folder lists them all)" * is_listed
        more = f", and {len(items) - _EXAMPLES:,} more{listed}" * (len(items) > _EXAMPLES)
        return ", ".join(items[:_EXAMPLES]) + more

    found = [
        leaks
        and f"The same photo is in two splits, which flatters the results: {some(leaks)}. "
        "Give such cases one `group`, or remove the copies.",
        stock
        and "These photos are taken for stock pictures, which don't keep their cases in one split: "
        f"{some(stock)}. If such cases do show one subject, give them one `group`.",
        (len(train) < _FEW_BAGS and not is_named)
        and f"Only {len(train)} labelled training cases: expect a weak model and rough figures.",
        empty and f"No labelled cases in: {', '.join(empty)}.",
        absent and f"No training case has these classes, so they can't be learnt: {some(absent)}.",
        tiny and f"Classes with fewer than {_TINY_CLASS} training cases: {some(tiny)}.",
        unlabelled and f"Cases without {target}, left out of training and metrics: {unlabelled:,}.",
        wild and f"Amounts far beyond all the rest, to check for a slip: {some(wild)}.",
        description.rejected_photos and _rejections_warning(records),
    ]
    warnings = [warning for warning in found if isinstance(warning, str)]
    return [*warnings, *date_warnings(records), *column_warnings(records)]


def write_warning_lists(records: Records) -> None:
    """Every case and class that a warning is about, if there is any."""
    rows = [
        ["the same photo in two splits", first.id, first.split, second.id, second.split]
        for first, second in _photos_in_two_splits(records)
    ]
    rows += [
        ["a stock picture", entry.id, entry.split, "", ""]
        for bags in _stock(records)
        for entry in bags
    ]
    for name, count in _thin_classes(records).items():
        amount = f"fewer than {_TINY_CLASS}" if count else "no"
        rows.append([f"a class with {amount} training cases", name, "", "", ""])
    rows += [["a wild amount", entry.id, entry.split, "", ""] for entry in _wild_cases(records)]
    target = "an amount" if records.description.value_name else "a label"
    rows += [
        [f"a case without {target}", entry.id, entry.split, "", ""]
        for entry in records.entries
        if not (entry.has_target or records.description.class_descriptions)
    ]
    rows += [
        ["unused, to keep the test later than training", entry.id, entry.split, "", ""]
        for entry in records.entries
        if entry.split == "unused"
    ]
    path = storage.join(records.folder, WARNINGS_FILE)
    if rows:
        with csv_rows(path, WARNINGS_HEADER) as write:
            for row in rows:
                write(row)
    elif storage.exists(path):
        storage.remove(path)


def _thin_classes(records: Records) -> dict[str, int]:
    """The classes with too few training bags, and how many they have."""
    train = (entry for entry in records.entries if entry.split == "train")
    counts = Counter(label for entry in train for label in entry.labels or ())
    data = records.description
    classes = [name for name in data.classes if name not in data.class_descriptions]
    return {name: counts[name] for name in classes if counts[name] < _TINY_CLASS}


def _wild_cases(records: Records) -> list[Entry]:
    known = [entry for entry in records.entries if entry.value is not None]
    return [known[at] for at in wild_outliers(np.array([entry.value for entry in known]))]


def _rejections_warning(records: Records) -> str:
    """Each append has its own list."""
    totals = [0, *(stage.rejected_photos for stage in (*records.earlier, records.description))]
    files = [
        added_name(number, REJECTIONS_FILE) if number else REJECTIONS_FILE
        for number in np.flatnonzero(np.diff(totals)).tolist()
    ]
    text = storage.read_bytes(storage.join(records.folder, files[-1])).decode()
    first = next(csv.DictReader(io.StringIO(text)))
    return (
        f"Photos that could not be used: {totals[-1]:,}. {'One' if files[1:] else 'The first'} is "
        f"{first['row']}: {first['path']!r}: {first['reason']}. The records folder lists them in "
        f"{', '.join(files)}; mend them and run that `records` command again."
    )


def _stock(records: Records) -> list[list[Entry]]:
    """The bags that have each stock picture."""
    digests = sorted(stock_photos(records.entries))
    return [[own for own in records.entries if digest in own.photo_hashes] for digest in digests]


def _photos_in_two_splits(records: Records) -> list[tuple[Entry, Entry]]:
    """Every bag concerned is in a pair, though not with each bag that it shares a photo with."""
    holders: dict[str, list[int]] = defaultdict(list)
    stock = stock_photos(records.entries)
    for position, entry in enumerate(records.entries):
        if entry.split == "unused":
            continue
        for digest in set(entry.photo_hashes) - stock:
            holders[digest].append(position)
    pairs = set[tuple[int, int]]()
    for bags in (bags for bags in holders.values() if len(bags) > 1):
        firsts: dict[Split, int] = {records.entries[bag].split: bag for bag in reversed(bags)}
        pairs.update(
            (min(bag, first), max(bag, first))
            for bag in bags
            for split, first in firsts.items()
            if split != records.entries[bag].split
        )
    return [(records.entries[first], records.entries[second]) for first, second in sorted(pairs)]
