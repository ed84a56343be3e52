"""What in the records could mislead a model or its reader, found from the index alone."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf_records import storage
from tf_records.bag import SPLITS, Split, labels_in
from tf_records.inspection.target_leakage import column_warnings
from tf_records.records import Entry, Records
from tf_records.records.groups import bags_by_repeated_photo, stock_photos
from tf_records.records.revisions import REJECTIONS_FILE, revision_file
from tf_records.tables.amounts import extreme_outliers, format_amount
from tf_records.tables.write import csv_rows

_FEW_TRAINING_CASES = 50
_FEW_CASES_OF_A_CLASS = 5
_MOST_EXAMPLES = 5


class _Row(NamedTuple):
    """A row of warnings.csv: one case or class that a warning is about, or one pair of cases."""

    warning: str
    name: str
    split: str = ""
    other_name: str = ""
    other_split: str = ""


WARNINGS_FILE = "warnings.csv"
WARNINGS_HEADER = _Row._fields


def warnings_of_all_targets(records: Records) -> list[str]:
    """Returns each warning once. One that not all targets share starts with its target's name."""
    by_target = {
        target_records.schema.target.name: data_warnings(target_records)
        for target_records in records.by_target
    }
    worded = []
    for name, warnings in by_target.items():
        for warning in warnings:
            is_shared = all(warning in others for others in by_target.values())
            worded.append(warning if is_shared else f"{name}: {warning}")
    return list(dict.fromkeys(worded))


def data_warnings(records: Records) -> list[str]:
    """Returns the warnings about records of one target, each a few sentences for the user."""
    return [
        *_shared_photo_warnings(records),
        *_target_warnings(records),
        *_rejection_warnings(records),
        *_date_warnings(records),
        *column_warnings(records),
    ]


def write_warning_lists(records: Records) -> None:
    """Writes warnings.csv with every case and class that a warning is about, if there is any."""
    rows = [
        _Row("the same photo in two splits", first.id, first.split, second.id, second.split)
        for first, second in _pairs_with_a_photo_in_two_splits(records)
    ]
    for cases in _cases_by_stock_photo(records):
        rows += [_Row("a stock picture", entry.id, entry.split) for entry in cases]
    for target_records in records.by_target:
        rows += _target_rows(target_records)
    rows += [
        _Row("unused, to keep the test later than training", entry.id, entry.split)
        for entry in records.entries
        if entry.split == "unused"
    ]
    path = storage.join(records.folder, WARNINGS_FILE)
    if rows:
        with csv_rows(path, WARNINGS_HEADER) as write_row:
            for row in rows:
                write_row(row)
    elif storage.exists(path):
        storage.remove(path)


def _examples(items: Sequence[str], records: Records) -> str:
    """Lists the first few items, and says where the others are."""
    text = ", ".join(items[:_MOST_EXAMPLES])
    if len(items) > _MOST_EXAMPLES:
        text += f", and {len(items) - _MOST_EXAMPLES:,} more"
        if storage.exists(storage.join(records.folder, WARNINGS_FILE)):
            text += f" ({WARNINGS_FILE} in the records folder lists them all)"
    return text


# Photos.


def _shared_photo_warnings(records: Records) -> Iterator[str]:
    """Yields warnings about photos that several cases have."""
    pairs = [
        f"cases {first.id!r} ({first.split}) and {second.id!r} ({second.split})"
        for first, second in _pairs_with_a_photo_in_two_splits(records)
    ]
    if pairs:
        yield (
            "The same photo is in two splits, which flatters the results: "
            f"{_examples(pairs, records)}. Give such cases one `group`, or remove the copies."
        )
    stock = [
        f"one that {len(cases):,} cases have, such as {cases[0].id!r}"
        for cases in _cases_by_stock_photo(records)
    ]
    if stock:
        yield (
            "These photos are taken for stock pictures, which don't keep their cases in one split: "
            f"{_examples(stock, records)}. If such cases do show one subject, give them one "
            "`group`."
        )


def _cases_by_stock_photo(records: Records) -> list[list[Entry]]:
    """Returns, for each stock photo, the cases that have it.

    A stock photo, such as a "no photo" picture, is one that too many groups share.
    """
    return [
        [entry for entry in records.entries if digest in entry.photo_hashes]
        for digest in sorted(stock_photos(records.entries))
    ]


def _pairs_with_a_photo_in_two_splits(records: Records) -> list[tuple[Entry, Entry]]:
    """Returns pairs of cases that share a photo, other than a stock one, across two splits.

    A case is paired only with the first such case of each other split, not with all of them.
    """
    entries = records.entries
    stock = stock_photos(entries)
    pairs: set[tuple[int, int]] = set()
    for digest, all_bags in bags_by_repeated_photo(entries).items():
        if digest in stock:
            continue
        bags = [bag for bag in all_bags if entries[bag].split != "unused"]
        # Reversed, so that each split's first case is written last and stays.
        first_by_split: dict[Split, int] = {entries[bag].split: bag for bag in reversed(bags)}
        for bag in bags:
            others = (
                other for split, other in first_by_split.items() if split != entries[bag].split
            )
            pairs.update((min(bag, other), max(bag, other)) for other in others)
    return [(entries[first], entries[second]) for first, second in sorted(pairs)]


def _rejection_warnings(records: Records) -> Iterator[str]:
    """Yields a warning if any revision had unusable photos.

    Its example is the first row of the latest rejections.csv that has any.
    """
    running_totals = [0, *(revision.info.rejected_photos for revision in records.revisions)]
    revisions_with_rejections = np.flatnonzero(np.diff(running_totals)).tolist()
    files = [revision_file(number, REJECTIONS_FILE) for number in revisions_with_rejections]
    if not files:
        return
    text = storage.read_bytes(storage.join(records.folder, files[-1])).decode()
    example = next(csv.DictReader(io.StringIO(text)))
    which = "One" if len(files) > 1 else "The first"
    yield (
        f"Photos that could not be used: {running_totals[-1]:,}. {which} is {example['row']}: "
        f"{example['path']!r}: {example['reason']}. The records folder lists them in "
        f"{', '.join(files)}; mend them and run that `records` command again."
    )


# The target.


def _target_warnings(records: Records) -> Iterator[str]:
    """Yields warnings about too few labels, and about amounts that may be typing mistakes."""
    if not _expects_few_labels(records):
        training_count = len(records.labelled("train"))
        if training_count < _FEW_TRAINING_CASES:
            yield (
                f"Only {training_count} labelled training cases: expect a weak model and rough "
                "figures."
            )
        if empty := [split for split in SPLITS if not len(records.labelled(split))]:
            yield f"No labelled cases in: {', '.join(empty)}."
    rare = _rare_classes(records)
    if absent := [repr(name) for name, count in rare.items() if not count]:
        listed = _examples(absent, records)
        yield f"No training case has these classes, so they can't be learnt: {listed}."
    if small := [f"{name!r} ({count})" for name, count in rare.items() if count]:
        listed = _examples(small, records)
        yield f"Classes with fewer than {_FEW_CASES_OF_A_CLASS} training cases: {listed}."
    if missing := [repr(entry.id) for entry in _cases_missing_the_target(records)]:
        listed = _examples(missing, records)
        yield f"Cases without {_target_noun(records)}, left out of training and metrics: {listed}."
    if wild := [f"{entry.id!r} ({format_amount(amount)})" for entry, amount in _outliers(records)]:
        yield f"Amounts far beyond all the rest, to check for a slip: {_examples(wild, records)}."


def _target_rows(records: Records) -> list[_Row]:
    """Returns the rows of warnings.csv that list what `_target_warnings` is about.

    Each row's warning starts with the target's name, if it has one.
    """
    name = records.schema.target.name
    prefix = f"{name}: " if name else ""
    rows = []
    for class_name, count in _rare_classes(records).items():
        how_many = f"fewer than {_FEW_CASES_OF_A_CLASS}" if count else "no"
        rows.append(_Row(f"{prefix}a class with {how_many} training cases", class_name))
    for entry, _ in _outliers(records):
        rows.append(_Row(f"{prefix}a wild amount", entry.id, entry.split))
    for entry in _cases_missing_the_target(records):
        rows.append(_Row(f"{prefix}a case without {_target_noun(records)}", entry.id, entry.split))
    return rows


def _expects_few_labels(records: Records) -> bool:
    """Whether --class_names described the classes in words, so few labels or none are needed."""
    return bool(records.schema.target.class_descriptions)


def _target_noun(records: Records) -> str:
    return "an amount" if records.schema.target.amount else "a label"


def _cases_missing_the_target(records: Records) -> list[Entry]:
    """Returns the cases whose target is unknown; none where `_expects_few_labels`."""
    if _expects_few_labels(records):
        return []
    return [entry for entry in records.entries if not entry.has_target]


def _rare_classes(records: Records) -> dict[str, int]:
    """Returns the number of training cases of each class that has too few and no description."""
    target = records.schema.target
    training = (entry for entry in records.entries if entry.split == "train")
    counts = Counter(label for entry in training for label in labels_in(entry.target))
    undescribed = [name for name in target.classes if name not in target.class_descriptions]
    return {name: counts[name] for name in undescribed if counts[name] < _FEW_CASES_OF_A_CLASS}


def _outliers(records: Records) -> list[tuple[Entry, float]]:
    """Returns each case whose amount is far beyond all the rest, with that amount."""
    if not records.schema.target.amount:
        return []
    bags = np.flatnonzero(records.has_target)
    amounts = records.amounts(bags)
    return [(records.entries[bags[row]], float(amounts[row])) for row in extreme_outliers(amounts)]


# Dates.


def _date_warnings(records: Records) -> Iterator[str]:
    """Yields warnings about undated cases, unused ones, and a test no later than training."""
    if not records.schema.dates:
        return
    if undated := sum(not entry.date for entry in records.entries):
        yield f"Cases without a date, which count as the earliest: {undated:,}."
    if unused := len(records.labelled("unused")):
        yield (
            f"Labelled cases that are unused, in neither training nor the test: {unused:,}. Their "
            "groups have both early and late cases, and the test must be later than training and "
            "share no group with it. They can join training as later cases are appended. To use "
            "them all now, and test on cases of any date, leave out --date_column."
        )
    training = [records.entries[bag] for bag in records.labelled("train", "validation")]
    tested = [records.entries[bag] for bag in records.labelled("test")]
    # A spot check is of a case that came after the model, so it is recent even without a date.
    test_dates = [entry.date or "" for entry in tested if entry.date or not entry.review]
    if not (training and test_dates):
        return
    latest = max(entry.date or "" for entry in training)
    if older := sum(date < latest for date in test_dates):
        test_start = min(test_dates)
        late_training = [entry for entry in training if (entry.date or "") > test_start]
        yield (
            f"{older:,} of the {len(tested):,} test cases are older than the latest training case "
            f"({latest}), so the test may flatter the model if cases change with time. "
            f"{_why_trained_on(late_training, records)}"
        )
    elif tied := test_dates.count(latest):
        yield (
            f"{tied:,} of the {len(tested):,} test cases are no later than the latest training "
            f"cases ({latest or 'no date'}), since the dates are too coarse to cut between. So "
            "the test may flatter the model, if cases change with time."
        )


def _why_trained_on(late_training: Sequence[Entry], records: Records) -> str:
    """Returns a sentence that explains why cases later than some test case are trained on."""
    if records.info.source_names_test:
        return "The source names the test cases. Remove its split column to test on the latest."
    if all(entry.review for entry in late_training):
        return "Reviewed cases that can't be tested on are trained on, whatever their dates."
    return "A case is trained on if it was before, was reviewed, or is a class's first."
