"""Advice on a source that could be read: labels that look like mistakes, and unused columns."""

import csv
import io
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import islice

from tf_records import limits
from tf_records.bag import LABEL_SEPARATOR
from tf_records.errors import InputError, listing
from tf_records.reviews import is_from_review_page
from tf_records.sources.label_values import number_in
from tf_records.sources.manifests.collector import BagCollector
from tf_records.tables.column_kinds import infer_kind, is_like_an_id
from tf_records.tables.number_grammar import number_readings
from tf_records.tables.parse_values import BLANKS

_SAMPLED_CASES = 5_000
# Patterns for what people put between labels, tried in order. The first does not split at a bare
# space, so that `broken glass, dent` has two parts. The second does.
_LABEL_JOINERS = (r"\s*[,;/+&\n]\s*|\s+and\s+", r"[\s,;/+&]+")
# Labels look like amounts if at least this share of them are numbers, and they make more classes
# than the limit for whole numbers or for decimals.
_MIN_SHARE_OF_NUMBERS = 0.9
_MAX_WHOLE_NUMBER_CLASSES = 20
_MAX_DECIMAL_CLASSES = 10
# But whole numbers are classes' numbers if the highest is at most this many times their count.
_MAX_NUMBERS_PER_CLASS = 1.2


def usable_columns_notes(collector: BagCollector) -> list[str]:
    """Returns a note on the metadata that a model could learn from, if no inputs were asked for.

    A column is no use if it is constant, is like an id, or varies among the rows of one case.
    """
    if not collector.plan.wants_targets or collector.plan.options.input_columns:
        return []
    all_metadata = (facts.metadata for facts in collector.facts.values())
    # Cases saved by the review page are skipped, since their metadata has the page's own columns.
    users_metadata = (metadata for metadata in all_metadata if not is_from_review_page(metadata))
    cells_by_name = defaultdict(list)
    for metadata in islice(users_metadata, _SAMPLED_CASES):
        for name, cell in metadata.items():
            if name not in collector.varying_metadata and cell.casefold() not in BLANKS:
                cells_by_name[name].append(cell)
    kinds = {}
    for name, cells in cells_by_name.items():
        if len(set(cells)) > 1:
            kind = infer_kind(name, cells)
            if not is_like_an_id(kind, cells):
                kinds[name] = kind
    if not kinds:
        return []
    described = ", ".join(f"{name!r} ({kind})" for name, kind in kinds.items())
    # The names are joined as CSV, so that one with a comma is quoted.
    flag_value = io.StringIO()
    csv.writer(flag_value, lineterminator="").writerow(kinds)
    return [
        f"The model could also use these columns: {described}. Keep those that are known before "
        f"the answer is: --input_columns={shlex.quote(flag_value.getvalue())}"
    ]


def label_warnings(collector: BagCollector) -> list[str]:
    """Returns warnings of classes that look like amounts, several labels, or each other."""
    warnings = []
    for position, column in enumerate(collector.plan.wanted_targets):
        classes = collector.classes(position)
        has_column = any(position in table.label_columns for table in collector.bag_tables)
        is_ordered = bool(column.spec.declared_classes)
        if has_column and not is_ordered and _look_like_amounts(classes):
            warnings.append(_amounts_warning(classes, column.name))
        else:
            warnings += joined_label_warnings(classes) + lookalike_warnings("label", classes)
    return warnings


def joined_label_warnings(labels: Collection[str]) -> list[str]:
    """Returns a warning if there are classes such as `dent crack` beside `dent` and `crack`."""
    label_by_key = {label.casefold(): label for label in labels}
    joined = {label: parts for label in labels if (parts := _joined_parts(label, label_by_key))}
    if not joined:
        return []
    example = LABEL_SEPARATOR.join(next(iter(joined.values())))
    return [
        f"Labels that look like two or more labels, and are each read as one class: "
        f"{listing(joined)}. If they are several, separate them with {LABEL_SEPARATOR!r}, as in "
        f"{example!r}."
    ]


def _joined_parts(label: str, label_by_key: Mapping[str, str]) -> list[str]:
    """Returns the other labels that this one seems to join, or [] if it seems to be one."""
    for joiner in _LABEL_JOINERS:
        parts = [part for part in re.split(joiner, label.casefold()) if part]
        are_known = [part in label_by_key for part in parts]
        # Every part must be a label itself. With a comma or a semicolon, one is enough.
        looks_joined = all(are_known) or (any(are_known) and re.search("[,;]", label))
        if len(set(parts)) > 1 and looks_joined:
            return [label_by_key.get(part, part) for part in parts]
    return []


def lookalike_warnings(kind: str, names: Collection[str]) -> list[str]:
    """Returns warnings of names such as `dent.` beside `dent`, or `007` beside `7`.

    `kind` is what the names are: "label" or "view".
    """
    first_by_key: dict[str, str] = {}
    warnings = []
    for name in names:
        key = unicodedata.normalize("NFKC", name).casefold().strip(".,;:!'\"")
        if (number := number_in(key)) is not None:
            key = str(number.normalize())
        first = first_by_key.setdefault(key, name)
        if first != name:
            warnings.append(
                f"The {kind}s {first!r} and {name!r} look alike, and are read as two. If they are "
                "one, spell them alike."
            )
    return warnings


def _look_like_amounts(classes: Collection[str]) -> bool:
    """Whether the classes are so many different numbers that they are likelier amounts.

    Classes that are numbered 1, 2, 3 and so on don't count, however many they are within the limit
    on classes.
    """
    numbers = [name.removesuffix(".0") for name in classes if number_readings(name)]
    if len(numbers) < _MIN_SHARE_OF_NUMBERS * len(classes):
        return False
    if not all(number.isdecimal() for number in numbers):
        return len(numbers) > _MAX_DECIMAL_CLASSES
    # Classes are often numbered from 0 or 1, with few gaps.
    highest = max(map(float, numbers), default=0)
    is_numbering = highest <= min(_MAX_NUMBERS_PER_CLASS * len(numbers), limits.MAX_CLASSES)
    return len(numbers) > _MAX_WHOLE_NUMBER_CLASSES and not is_numbering


def _amounts_warning(classes: Collection[str], column: str) -> str:
    """Returns the warning for labels that look like amounts.

    If they make more classes than are allowed, it raises an InputError with the same advice.
    """
    problem = (
        f"The labels in {column!r} look like amounts ({listing(classes, 3)}), and make "
        f"{len(classes):,} classes"
    )
    remedy = (
        f"To predict the amount, give --value_column={shlex.quote(column)} in place of a label."
    )
    if len(classes) > limits.MAX_CLASSES:
        raise InputError(f"{problem}, where the limit is {limits.MAX_CLASSES:,}. {remedy}")
    return f"{problem}. {remedy}"
