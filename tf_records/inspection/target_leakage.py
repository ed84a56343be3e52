"""Input columns that would mislead a model: ids, constants, and those that give the target away.

A row is only ever judged by a row of another group, its neighbour in some order. A column with a
value of its own for each case or group therefore earns nothing by it. Where there are too few rows
for that, only a copy of the target is found. `group_leaks.py` judges a few groups of many rows.
"""

import math
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tf_records.bag import LABEL_SEPARATOR, Column
from tf_records.inspection.group_leakage import tells_the_groups_classes
from tf_records.records import Entry, Records
from tf_records.tables.column_kinds import is_like_an_id
from tf_records.tables.table import column_key

_MOST_CASES = 5_000
_FEWEST_CASES = 20
_MOST_BINS, _MOST_CLASSES = 50, 100
_MOST_WORDINGS = 3
# Neighbours' disagreement, as a share of that between any two rows, below which it is no accident.
_CLOSE_CLASSES, _CLOSE_RANKS = 0.1, 0.02
_FEWEST_FOR_A_COPY, _FEWEST_AMOUNTS = 5, 8
# How often shuffled cells may match the target as well, and a copied amount's rank correlation.
_CHANCE_OF_A_COPY, _COPIED_RANKS = 0.01, 0.995
# Among a few groups: the share of all rows that may be slips, and of a class that may be mistold.
_MOST_SLIPS, _CLOSE_IN_GROUPS = 0.03, 0.05

_Sign = tuple[np.ndarray, np.ndarray]
"""Which rows have a class, and which show what would tell it."""


class _Sample(NamedTuple):
    """Labelled cases in a random order."""

    cases: list[Entry]
    groups: np.ndarray

    def of_rows(self, rows: Iterable[int]) -> "_Sample":
        kept = sorted(rows)[:_MOST_CASES]
        return _Sample([self.cases[row] for row in kept], self.groups[kept])


def column_warnings(records: Records) -> Iterator[str]:
    if not records.description.columns:
        return
    cases, leaking = _one_of_each_group(_shuffled(records)).cases, giveaways(records)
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
    if not records.description.columns:
        return []
    everything = _shuffled(records)
    sample, unrelated = (
        everything.of_rows(range(len(everything.cases))),
        _one_of_each_group(everything),
    )

    def leaks(column: Column) -> bool:
        if _repeats_the_target(column, sample.cases) or _gives_away(column, unrelated):
            return True
        distinct = _without_repeats(column, sample)
        if len(distinct.cases) > len(unrelated.cases) and _gives_away(column, distinct):
            return True
        if _is_a_copy(column, distinct) or _is_a_copy_with_slips(column, sample):
            return True
        return _tells_the_groups_apart(column, sample)

    return [column.name for column in records.description.columns if leaks(column)]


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


def _shuffled(records: Records) -> _Sample:
    known = np.flatnonzero([entry.has_target for entry in records.entries])
    bags = np.random.default_rng(0).permutation(known)
    return _Sample([records.entries[bag] for bag in bags], records.group_numbers[bags])


def _one_of_each_group(sample: _Sample) -> _Sample:
    return sample.of_rows({group: row for row, group in enumerate(sample.groups)}.values())


def _without_repeats(column: Column, sample: _Sample) -> _Sample:
    """Keeps each cell once in a group that has one target: the rest may be the same subject."""
    targets: dict[int, set] = defaultdict(set)
    for group, target in zip(sample.groups, _targets(sample.cases), strict=True):
        targets[group].add(target)
    rows = {}
    for row, (group, cell) in enumerate(
        zip(sample.groups, _cells(column, sample.cases), strict=True)
    ):
        rows[(group, cell) if len(targets[group]) == 1 else row] = row
    return sample.of_rows(rows.values())


def _targets(cases: Sequence[Entry]) -> np.ndarray:
    if cases and cases[0].value is not None:
        return np.array([entry.value for entry in cases])
    return np.array([LABEL_SEPARATOR.join(entry.labels or ()) for entry in cases])


def _values(column: Column, cells: np.ndarray) -> np.ndarray:
    """Returns the cells in a form that sorts as they do, with blanks first."""
    if column.kind == "number":
        return np.array([float(cell or "-inf") for cell in cells])
    return cells


def _repeats_the_target(column: Column, cases: Sequence[Entry]) -> bool:
    """Whether the filled cells are, but for a few, the target itself."""

    def meaning(text: str) -> str | float:
        try:
            return float(text)
        except ValueError:
            return " ".join(text.casefold().replace("_", " ").split())

    pairs = zip(_cells(column, cases), _targets(cases).tolist(), strict=True)
    filled = [(meaning(cell), meaning(str(target))) for cell, target in pairs if cell]
    if len(filled) < _FEWEST_FOR_A_COPY:
        return False
    # A column of zeros also matches a target that is nearly always zero.
    unusual = len(filled) - max(Counter(target for _, target in filled).values())
    wrong = sum(cell != target for cell, target in filled)
    return unusual > 1 and wrong <= _CLOSE_CLASSES * unusual


def _is_a_copy(column: Column, sample: _Sample) -> bool:
    """Whether the column is the target in other words or units, beyond what chance would give."""
    cases = sample.cases
    if len(cases) < _FEWEST_FOR_A_COPY:
        return False
    cells, targets = np.array(_cells(column, cases), object), _targets(cases)
    for rows in (np.arange(len(cells)), np.flatnonzero(cells != "")):
        given, wanted = _ranks(_values(column, cells[rows])), _ranks(targets[rows])
        once = _once_a_group(sample.groups[rows], given, wanted)
        if _chance_of_matching(given[once], wanted[once]) < _CHANCE_OF_A_COPY:
            return True
        amounts = len(set(wanted)) if cases[0].value is not None else 0
        is_as_fine = column.kind == "number" and len(set(given)) >= 0.8 * amounts
        is_comparable = amounts >= _FEWEST_AMOUNTS and is_as_fine
        if is_comparable and abs(np.corrcoef(given, wanted)[0, 1]) >= _COPIED_RANKS:
            return True
    return False


def _is_a_copy_with_slips(column: Column, sample: _Sample) -> bool:
    """Whether it is a copy without the few rows that differ from the rest of their group."""
    pairs = list(zip(_cells(column, sample.cases), _targets(sample.cases).tolist(), strict=True))
    counts: dict[int, Counter] = defaultdict(Counter)
    for group, pair in zip(sample.groups, pairs, strict=True):
        counts[group][pair] += 1
    usual = {group: its_counts.most_common(1)[0][0] for group, its_counts in counts.items()}
    kept = [row for row, group in enumerate(sample.groups) if pairs[row] == usual[group]]
    if not 0 < len(pairs) - len(kept) <= _MOST_SLIPS * len(pairs):
        return False
    return _is_a_copy(column, _without_repeats(column, sample.of_rows(kept)))


def _tells_the_groups_apart(column: Column, sample: _Sample) -> bool:
    cases = sample.cases
    cells = np.array(_cells(column, cases), object)
    if len(cases) < _FEWEST_CASES or _is_prose(column, cells, _targets(cases)):
        return False
    labels = [entry.labels or () for entry in cases]
    return tells_the_groups_classes(
        _values(column, cells), labels, sample.groups, _CLOSE_IN_GROUPS, _CHANCE_OF_A_COPY
    )


def _is_prose(column: Column, cells: np.ndarray, targets: np.ndarray) -> bool:
    """Descriptions in many wordings are evidence, even if each wording comes up again."""
    return column.kind == "text" and len(set(cells)) > _MOST_WORDINGS * len(set(targets))


def _once_a_group(groups: np.ndarray, given: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Returns one of the rows that are alike in group, cell and target."""
    return np.unique(np.column_stack([groups, given, wanted]), axis=0, return_index=True)[1]


def _chance_of_matching(given: np.ndarray, wanted: np.ndarray) -> float:
    """Returns 1, unless the values match one to one. Then, how often shuffled ones would."""
    sizes = Counter(zip(given.tolist(), wanted.tolist(), strict=True))
    if not len(sizes) == len(set(given)) == len(set(wanted)):
        return 1.0
    # Rows may swap within a value, and values of equal size may swap names.
    swaps = [*sizes.values(), *Counter(sizes.values()).values()]
    return math.exp(sum(math.lgamma(count + 1) for count in swaps) - math.lgamma(len(given) + 1))


def _cells(column: Column, cases: Sequence[Entry]) -> list[str]:
    return [" ".join(entry.columns.get(column.name, "").casefold().split()) for entry in cases]


def _gives_away(column: Column, sample: _Sample) -> bool:
    cases = sample.cases
    if len(cases) < _FEWEST_CASES:
        return False
    cells, is_amount = np.array(_cells(column, cases), object), cases[0].value is not None
    target = _targets(cases)
    # One class is enough, as with a cost that is zero just for the undamaged.
    sizes = Counter(label for entry in cases for label in entry.labels or ())
    classes = {
        name: np.array([name in (entry.labels or ()) for entry in cases])
        for name, _ in sizes.most_common(_MOST_CLASSES)
    }
    if column.kind in ("text", "category") and _match_a_class(_mentions(cells, classes)):
        return True
    is_ordered = column.kind in ("number", "date")
    is_prose = _is_prose(column, cells, target)
    values = _values(column, cells)
    # A blank may tell as much as a value, and a copy is one however seldom it is filled in.
    for rows in (np.arange(len(cells)), np.flatnonzero(cells != "")):
        given, wanted, groups = _ranks(values[rows]), _ranks(target[rows]), sample.groups[rows]
        once = _once_a_group(groups, given, wanted)
        members = (marks[rows][once] for marks in classes.values())
        if _match_a_class(_usual_values(given[once], members)):
            return True
        if not is_prose and _follows(wanted, given, groups, is_amount, by_nearest=is_ordered):
            return True
        is_binned = len(set(given)) <= _MOST_BINS
        if is_binned and _follows(given, wanted, groups, is_ordered=False, by_nearest=is_amount):
            return True
    return False


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share one."""
    return np.searchsorted(np.sort(values), values)


def _follows(
    effect: np.ndarray, cause: np.ndarray, groups: np.ndarray, is_ordered: bool, by_nearest: bool
) -> bool:
    """Whether a row's `effect` is told by another group's with the same `cause`, or the nearest."""
    order = np.argsort(cause, kind="stable")
    first, second = order[:-1], order[1:]
    is_pair = groups[first] != groups[second]
    if not by_nearest:
        is_pair &= cause[first] == cause[second]
    first, second = first[is_pair], second[is_pair]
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
