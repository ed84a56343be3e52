"""Input columns that would mislead a model: ids, constants, and those that give the target away.

A row is only ever judged by another row, its neighbour in some order. A column with a value of its
own for each case therefore earns nothing by it.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tf_records.bag import LABEL_SEPARATOR, Column
from tf_records.records import Entry, Records
from tf_records.sources.column_kinds import is_like_an_id

_MOST_CASES = 5_000
_FEWEST_CASES = 20
_MOST_BINS = 50
# Neighbours' disagreement, as a share of that between any two rows, below which it is no accident.
_CLOSE_CLASSES, _CLOSE_RANKS = 0.1, 0.02


def column_warnings(records: Records) -> Iterator[str]:
    if not records.description.columns:
        return
    cases = _unrelated_cases(records)
    for column in records.description.columns:
        cells = [_folded(entry.columns.get(column.name, "")) for entry in cases]
        remedy = "take it out of --input_columns"
        if is_like_an_id(column.kind, list(filter(None, cells))):
            yield (
                f"The input column {column.name!r} looks like an id: nearly every case has a value "
                f"of its own, which says nothing of a new case. If so, {remedy}."
            )
        elif len(set(cells)) == 1 and len(cases) >= _FEWEST_CASES:
            yield f"The input column {column.name!r} is the same for every case, so {remedy}."
        elif _gives_away(column, np.array(cells, object), cases):
            yield (
                f"The input column {column.name!r} gives the target away, which flatters the "
                f"results. Unless it is known before the answer is, {remedy}."
            )


def _unrelated_cases(records: Records) -> list[Entry]:
    """One of each group, in a random order."""
    known = [entry for entry in records.entries if entry.has_target]
    shuffled = (known[at] for at in np.random.default_rng(0).permutation(len(known)))
    return list({entry.group or entry.id: entry for entry in shuffled}.values())[:_MOST_CASES]


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _gives_away(column: Column, cells: np.ndarray, cases: Sequence[Entry]) -> bool:
    if len(cases) < _FEWEST_CASES:
        return False
    is_amount = cases[0].value is not None
    labels = [LABEL_SEPARATOR.join(entry.labels or ()) for entry in cases]
    target = np.array([entry.value for entry in cases] if is_amount else labels)
    if column.kind == "text" and not is_amount and _names_the_class(cells, labels):
        return True
    is_ordered = column.kind in ("number", "date")
    values = cells
    if column.kind == "number":
        values = np.array([float(cell or "-inf") for cell in cells])
    # A blank may tell as much as a value, and a copy is one however seldom it is filled in.
    for rows in (np.arange(len(cells)), np.flatnonzero(cells != "")):
        own, wanted = _ranks(values[rows]), _ranks(target[rows])
        if _follows(wanted, own, is_amount, by_nearest=is_ordered):
            return True
        is_binned = len(set(own)) <= _MOST_BINS
        if is_binned and _follows(own, wanted, is_ordered=False, by_nearest=is_amount):
            return True
    return False


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share one."""
    return np.searchsorted(np.sort(values), values)


def _follows(effect: np.ndarray, cause: np.ndarray, is_ordered: bool, by_nearest: bool) -> bool:
    """Whether a row's `effect` is told by another with the same `cause`, or the nearest."""
    order = np.argsort(cause, kind="stable")
    first, second = order[:-1], order[1:]
    if not by_nearest:
        same = cause[first] == cause[second]
        first, second = first[same], second[same]
    if len(first) < max(_FEWEST_CASES - 1, len(cause) / 2):
        return False
    paired = effect[np.union1d(first, second)]
    chance = 1 - np.sum((np.unique(paired, return_counts=True)[1] / len(paired)) ** 2)
    if chance * len(first) < _FEWEST_CASES / 2:  # Too few rows differ at all.
        return False
    if is_ordered:
        return bool(
            np.mean((effect[first] - effect[second]) ** 2) < _CLOSE_RANKS * 2 * paired.var()
        )
    return bool(np.mean(effect[first] != effect[second]) < _CLOSE_CLASSES * chance)


def _names_the_class(texts: np.ndarray, labels: Sequence[str]) -> bool:
    """Whether nearly every text holds its own case's label, and not the next case's."""

    def holds(text: str, label: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(_folded(label))}(?!\w)", text))

    others = np.roll(np.array(labels, object), 1)
    told = [
        holds(text, label) and not holds(text, other)
        for text, label, other in zip(texts, labels, others, strict=True)
        if text and label != other
    ]
    return len(told) >= _FEWEST_CASES / 2 and sum(told) >= (1 - _CLOSE_CLASSES) * len(told)
