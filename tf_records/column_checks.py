"""Input columns that would mislead a model: ids, constants, and those that give the target away.

A row is only ever judged by another row, its neighbour in some order. A column with a value of its
own for each case therefore earns nothing by it.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from tf_records.bag import LABEL_SEPARATOR, Column
from tf_records.records import Entry, Records
from tf_records.sources.tables.column_kinds import is_like_an_id
from tf_records.sources.tables.table import column_key

_MOST_CASES = 5_000
_FEWEST_CASES = 20
_MOST_BINS, _MOST_CLASSES = 50, 100
_MOST_WORDINGS = 3
# Neighbours' disagreement, as a share of that between any two rows, below which it is no accident.
_CLOSE_CLASSES, _CLOSE_RANKS = 0.1, 0.02

_Sign = tuple[np.ndarray, np.ndarray]
"""Which rows have a class, and which show what would tell it."""


def column_warnings(records: Records) -> Iterator[str]:
    if not records.description.columns:
        return
    cases, leaking = _unrelated_cases(records), giveaways(records)
    for column in records.description.columns:
        cells = _cells(column, cases)
        remedy = f"give `train` {_flag('ignore_columns', [column.name])}"
        if column.name in leaking:
            yield giveaway_message([column.name])
        elif is_like_an_id(column.kind, list(filter(None, cells))):
            yield (
                f"The input column {column.name!r} looks like an id: nearly every case has a value "
                f"of its own, which says nothing of a new case. If so, {remedy}."
            )
        elif len(set(cells)) == 1 and len(cases) >= _FEWEST_CASES:
            yield f"The input column {column.name!r} is the same for every case, so {remedy}."


def giveaways(records: Records) -> list[str]:
    """The names of the input columns that give the target away."""
    cases = _unrelated_cases(records)
    return [column.name for column in records.description.columns if _gives_away(column, cases)]


def giveaway_message(names: Sequence[str]) -> str:
    subject = "column {} gives" if len(names) == 1 else "columns {} give"
    return (
        f"The input {subject.format(', '.join(map(repr, names)))} the target away, which would "
        "flatter the results, so `train` stops unless it is told what to do. Give it "
        f"{_flag('ignore_columns', names)} to train without, or {_flag('keep_columns', names)} "
        "for what is truly known before the answer is. Neither changes the records."
    )


def with_only(records: Records, columns: Iterable[Column]) -> Records:
    """As a model of these columns sees them. The stored records stay as they are."""
    keys, narrowed = {column_key(column.name) for column in columns}, copy(records)
    kept = [own for own in records.description.columns if column_key(own.name) in keys]
    dropped = [column.name for column in records.description.columns if column not in kept]
    ignored = [*records.description.ignored_columns, *dropped]
    narrowed.description = replace(records.description, columns=kept, ignored_columns=ignored)
    return narrowed


def _flag(name: str, columns: Sequence[str]) -> str:
    items = (f'"{own}"' if "," in own else own for own in columns)
    return f"--{name}={shlex.quote(','.join(items))}"


def _unrelated_cases(records: Records) -> list[Entry]:
    """One of each group, in a random order."""
    known = [entry for entry in records.entries if entry.has_target]
    shuffled = (known[at] for at in np.random.default_rng(0).permutation(len(known)))
    return list({entry.group or entry.id: entry for entry in shuffled}.values())[:_MOST_CASES]


def _cells(column: Column, cases: Sequence[Entry]) -> list[str]:
    return [" ".join(entry.columns.get(column.name, "").casefold().split()) for entry in cases]


def _gives_away(column: Column, cases: Sequence[Entry]) -> bool:
    if len(cases) < _FEWEST_CASES:
        return False
    cells, is_amount = np.array(_cells(column, cases), object), cases[0].value is not None
    labels = [LABEL_SEPARATOR.join(entry.labels or ()) for entry in cases]
    target = np.array([entry.value for entry in cases] if is_amount else labels)
    # One class is enough, as with a cost that is zero just for the undamaged.
    sizes = Counter(label for entry in cases for label in entry.labels or ())
    classes = {
        name: np.array([name in (entry.labels or ()) for entry in cases])
        for name, _ in sizes.most_common(_MOST_CLASSES)
    }
    if column.kind in ("text", "category") and _match_a_class(_mentions(cells, classes)):
        return True
    is_ordered = column.kind in ("number", "date")
    # Descriptions in many wordings are evidence, even if each wording comes up again.
    is_prose = column.kind == "text" and len(set(cells)) > _MOST_WORDINGS * len(set(target))
    values = cells
    if column.kind == "number":
        values = np.array([float(cell or "-inf") for cell in cells])
    # A blank may tell as much as a value, and a copy is one however seldom it is filled in.
    for rows in (np.arange(len(cells)), np.flatnonzero(cells != "")):
        own, wanted = _ranks(values[rows]), _ranks(target[rows])
        if _match_a_class(_usual_values(own, (members[rows] for members in classes.values()))):
            return True
        if not is_prose and _follows(wanted, own, is_amount, by_nearest=is_ordered):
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


def _match_a_class(signs: Iterable[_Sign]) -> bool:
    """Whether the rows that show some class's sign are, but for a few, just its own."""
    counts = np.array(
        [(np.sum(has != shows), min(has.sum(), (~has).sum())) for has, shows in signs]
    ).reshape(-1, 2)
    # Classes that are each too small to tell by may tell together.
    wrong, fewer = np.vstack([counts, counts.sum(axis=0) / 2]).T
    return bool(np.any((fewer >= _FEWEST_CASES / 4) & (wrong <= _CLOSE_CLASSES * fewer)))


def _usual_values(ranks: np.ndarray, classes: Iterable[np.ndarray]) -> Iterator[_Sign]:
    """Such as a cost of zero for the undamaged. A value that comes once is no sign."""
    for members in classes:
        if members.sum() > 1:
            yield members, ranks == np.bincount(ranks[members]).argmax()


def _mentions(texts: np.ndarray, classes: Mapping[str, np.ndarray]) -> Iterator[_Sign]:
    spelt = {name: " ".join(name.casefold().replace("_", " ").split()) for name in classes}
    # The longest first, so that "not damaged" is not "damaged". Some scripts have no spaces.
    names = "|".join(map(re.escape, sorted(spelt.values(), key=len, reverse=True)))
    pattern, filled = re.compile(rf"(?<![a-z\d])(?:{names})(?![a-z\d])"), texts != ""
    found = [pattern.findall(text.replace("_", " ")) for text in texts[filled]]
    for name, members in classes.items():
        yield members[filled], np.array([spelt[name] in own for own in found], bool)
