"""Input columns that would mislead a model: ids, constants, and those that leak the target.

A case is only ever predicted from a case of another group, its neighbour in some order. A column
with a distinct value for each case or group therefore predicts nothing. Where there are too few
cases for that, only a copy of the target is found. group_leakage.py judges a few large groups.

All functions here take records of one target.
"""

import math
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from tf_records.bag import LABEL_SEPARATOR, labels_in
from tf_records.inspection.group_leakage import predicts_classes_of_groups
from tf_records.records import Entry, Records
from tf_records.schema import Column
from tf_records.tables.column_kinds import is_like_an_id
from tf_records.tables.table import column_key

_MOST_CASES_CHECKED = 5_000
# With fewer cases, a column may be constant or predict the target by accident.
_FEWEST_CASES_TO_JUDGE = 20
_MOST_CLASSES = 100
# A column with more distinct values than this can't be predicted from the target.
_MOST_BINS = 50
# A text column with more wordings for each target value than this is prose.
_MOST_WORDINGS = 3

# Neighbours' disagreement, as a share of that between any two cases, below which it is no accident.
_MAX_CLASS_ERROR = 0.1
_MAX_RANK_ERROR = 0.02

# An exact copy of the target shows in fewer cases.
_FEWEST_FOR_A_COPY = 5
# A match counts only if shuffled cells would match the target as well less often than this.
_SIGNIFICANCE = 0.01
# An amount's copy in other units has this rank correlation, and this share of its distinct values.
_COPY_CORRELATION = 0.995
_COPY_DISTINCT_SHARE = 0.8
_FEWEST_DISTINCT_AMOUNTS = 8

# The share of all cases that may be slips, which differ from the rest of their group.
_MOST_SLIPS = 0.03
# The error that group_leakage.py allows in predicting a class.
_MAX_ERROR_IN_GROUPS = 0.05


@dataclass(frozen=True)
class _Sample:
    """Cases with a known target, in a random order. A row is a position among them."""

    cases: list[Entry]
    groups: np.ndarray
    """[cases], each one's group number."""
    is_amount: bool
    _cells_by_column: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cases)

    def of_rows(self, rows: Iterable[int]) -> "_Sample":
        """Returns these rows as a sample, in this one's order, cut to `_MOST_CASES_CHECKED`."""
        kept = sorted(rows)[:_MOST_CASES_CHECKED]
        if len(kept) == len(self):
            return self
        return _Sample([self.cases[row] for row in kept], self.groups[kept], self.is_amount)

    @cached_property
    def labels(self) -> list[tuple[str, ...]]:
        return [labels_in(entry.target) for entry in self.cases]

    @cached_property
    def targets(self) -> np.ndarray:
        """Returns [cases]: each one's amount, or its labels as one string."""
        if self.is_amount:
            return np.array([entry.target for entry in self.cases])
        return np.array([LABEL_SEPARATOR.join(labels) for labels in self.labels])

    @cached_property
    def has_groups(self) -> bool:
        """Whether any group has several of these cases."""
        return len(np.unique(self.groups)) < len(self)

    @cached_property
    def has_class(self) -> dict[str, np.ndarray]:
        """Returns, by name for the commonest classes, [cases] bool: which cases have the class."""
        sizes = Counter(label for labels in self.labels for label in labels)
        return {
            name: np.array([name in labels for labels in self.labels])
            for name, _ in sizes.most_common(_MOST_CLASSES)
        }

    def cells(self, column: Column) -> np.ndarray:
        """Returns [cases] object: the cells in lower case with single spaces, and "" if blank."""
        if column.name not in self._cells_by_column:
            cells = (entry.columns.get(column.name, "") for entry in self.cases)
            plain_cells = [" ".join(cell.casefold().split()) for cell in cells]
            self._cells_by_column[column.name] = np.array(plain_cells, object)
        return self._cells_by_column[column.name]


class _Clue(NamedTuple):
    """A supposed sign of one class in a column, such as one value. Both arrays are [cases] bool.

    `has_class` marks the cases of the class, and `shows_sign` those whose cell has the sign.
    """

    has_class: np.ndarray
    shows_sign: np.ndarray


def column_warnings(records: Records) -> Iterator[str]:
    """Yields a warning for each input column that leaks the target, is an id or is constant."""
    if not records.schema.columns:
        return
    sample = _one_of_each_group(_shuffled(records))
    leaking = leaking_columns(records)
    for column in records.schema.columns:
        cells = sample.cells(column)
        remedy = f"give `train` {_columns_option('ignore_columns', [column.name])}"
        if column.name in leaking:
            yield leakage_message([column.name])
        elif is_like_an_id(column.kind, [cell for cell in cells if cell]):
            yield (
                f"The input column {column.name!r} looks like an id: nearly every case has a value "
                f"of its own, which says nothing of a new case. If so, {remedy}."
            )
        elif len(set(cells)) == 1 and len(sample) >= _FEWEST_CASES_TO_JUDGE:
            yield f"The input column {column.name!r} is the same for every case, so {remedy}."


def leaking_columns(records: Records) -> list[str]:
    """Returns the names of the input columns that leak the target, as the records keep them.

    It searches records of an earlier format, which keep none.
    """
    stored = records.revisions[-1].leaking_columns.get(records.schema.target.name)
    if stored is None:
        return find_leaking_columns(records)
    return [column.name for column in records.schema.columns if column.name in stored]


def find_leaking_columns(records: Records) -> list[str]:
    """Searches the cases, and returns the names of the input columns that leak the target."""
    if not records.schema.columns:
        return []
    all_cases = _shuffled(records)
    sample = all_cases.of_rows(range(len(all_cases)))
    one_per_group = _one_of_each_group(all_cases)

    def leaks(column: Column) -> bool:
        """Whether any check finds a leak. Most guard against counting related cases twice."""
        if _repeats_the_target(column, sample) or _predicts_the_target(column, one_per_group):
            return True
        distinct = _without_repeats(column, sample)
        if len(distinct) > len(one_per_group) and _predicts_the_target(column, distinct):
            return True
        if _is_a_copy(column, distinct) or _is_a_copy_with_slips(column, sample):
            return True
        return _predicts_groups(column, sample)

    return [column.name for column in records.schema.columns if leaks(column)]


def leakage_message(names: Sequence[str]) -> str:
    """Returns the message that these columns leak the target, with the options that settle it."""
    listed = ", ".join(map(repr, names))
    subject = f"column {listed} gives" if len(names) == 1 else f"columns {listed} give"
    return (
        f"The input {subject} the target away, which would "
        "flatter the results, so `train` stops unless it is told what to do. Give it "
        f"{_columns_option('ignore_columns', names)} to train without, or "
        f"{_columns_option('keep_columns', names)} "
        "for what is truly known before the answer is. Neither changes the records."
    )


def with_only_columns(records: Records, columns: Iterable[Column]) -> Records:
    """Returns the records as a model of only these input columns sees them. Nothing is written."""
    schema = records.schema
    keys = {column_key(column.name) for column in columns}
    kept = tuple(column for column in schema.columns if column_key(column.name) in keys)
    dropped = tuple(column.name for column in schema.columns if column not in kept)
    narrowed = replace(schema, columns=kept, ignored_columns=schema.ignored_columns + dropped)
    return records.view(narrowed)


def _columns_option(name: str, columns: Sequence[str]) -> str:
    """Returns `--name=a,b` for these columns, quoted so that it can be pasted into a shell."""
    items = (f'"{column}"' if "," in column else column for column in columns)
    return f"--{name}={shlex.quote(','.join(items))}"


# Samples.


def _shuffled(records: Records) -> _Sample:
    """Returns all cases with a known target, in a random order that is the same each time."""
    labelled = np.flatnonzero(records.has_target)
    bags = np.random.default_rng(0).permutation(labelled)
    cases = [records.entries[bag] for bag in bags]
    return _Sample(cases, records.group_numbers[bags], bool(records.schema.target.amount))


def _one_of_each_group(sample: _Sample) -> _Sample:
    """Keeps one case of each group, so that the cases are independent of each other."""
    last_rows = {group: row for row, group in enumerate(sample.groups.tolist())}
    return sample.of_rows(last_rows.values())


def _without_repeats(column: Column, sample: _Sample) -> _Sample:
    """Drops the cases that may only repeat another case of their group.

    In a group whose cases all have one target value, those with equal cells may show one subject,
    so only one of them is kept. A group with several target values keeps all its cases.
    """
    if not sample.has_groups:
        return sample
    groups = sample.groups.tolist()
    targets_by_group: dict[int, set] = defaultdict(set)
    for group, target in zip(groups, sample.targets.tolist(), strict=True):
        targets_by_group[group].add(target)
    kept_rows: dict[Hashable, int] = {}
    for row, (group, cell) in enumerate(zip(groups, sample.cells(column), strict=True)):
        has_one_target = len(targets_by_group[group]) == 1
        kept_rows[(group, cell) if has_one_target else row] = row
    return sample.of_rows(kept_rows.values())


def _all_rows_and_filled_rows(cells: np.ndarray) -> list[np.ndarray]:
    """Returns the sets of rows to check: all of them, and those whose cell is not blank.

    The first finds a column that leaks by being blank. The second finds a copy of the target that
    is seldom filled in.
    """
    all_rows = np.arange(len(cells))
    filled_rows = np.flatnonzero(cells != "")
    return [all_rows] if len(filled_rows) == len(cells) else [all_rows, filled_rows]


def _distinct_rows(groups: np.ndarray, cells: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns one row for each distinct (group, cell, target), so that repeats count once.

    All three arrays hold numbers from 0, such as ranks.
    """
    order = np.lexsort((targets, cells, groups))
    in_order = np.column_stack([groups, cells, targets])[order]
    return order[np.diff(in_order, axis=0, prepend=-1).any(axis=1)]


def _sortable(column: Column, cells: np.ndarray) -> np.ndarray:
    """Returns the cells in a form that sorts as their values do, with blanks first."""
    if column.kind == "number":
        return np.array([float(cell or "-inf") for cell in cells])
    return cells


def _ranks(values: np.ndarray) -> np.ndarray:
    """Returns how many values are less than each, so that equal values share a rank."""
    return np.searchsorted(np.sort(values), values)


def _plain_words(text: str) -> str:
    return " ".join(text.casefold().replace("_", " ").split())


def _is_prose(column: Column, cells: np.ndarray, targets: np.ndarray) -> bool:
    """Whether a text column has many wordings for each target value, as real descriptions do.

    Such text is a fair input even where a wording recurs and always goes with one target value.
    """
    return column.kind == "text" and len(set(cells)) > _MOST_WORDINGS * len(set(targets))


# Copies of the target, which a few cases can show.


def _repeats_the_target(column: Column, sample: _Sample) -> bool:
    """Whether the filled cells are, but for a few, the target's own label or amount."""

    @cache
    def meaning(text: str) -> str | float:
        """Returns the text in a form in which 7.0 equals 7, and Not_Damaged equals not damaged."""
        try:
            return float(text)
        except ValueError:
            return _plain_words(text)

    pairs = zip(sample.cells(column), sample.targets.tolist(), strict=True)
    filled = [(meaning(cell), meaning(str(target))) for cell, target in pairs if cell]
    if len(filled) < _FEWEST_FOR_A_COPY:
        return False
    # A column of zeros also matches a target that is nearly always zero. So mismatches are
    # measured against the number of cases whose target is not the commonest one.
    unusual_targets = len(filled) - max(Counter(target for _, target in filled).values())
    mismatches = sum(cell != target for cell, target in filled)
    return unusual_targets > 1 and mismatches <= _MAX_CLASS_ERROR * unusual_targets


def _is_a_copy(column: Column, sample: _Sample) -> bool:
    """Whether the column is the target in other words or units, beyond what chance would give."""
    if len(sample) < _FEWEST_FOR_A_COPY:
        return False
    cells = sample.cells(column)
    may_be_in_other_units = sample.is_amount and column.kind == "number"
    for rows in _all_rows_and_filled_rows(cells):
        cell_ranks = _ranks(_sortable(column, cells[rows]))
        target_ranks = _ranks(sample.targets[rows])
        distinct = _distinct_rows(sample.groups[rows], cell_ranks, target_ranks)
        if _chance_of_matching(cell_ranks[distinct], target_ranks[distinct]) < _SIGNIFICANCE:
            return True
        if may_be_in_other_units and _have_the_same_order(cell_ranks, target_ranks):
            return True
    return False


def _have_the_same_order(cell_ranks: np.ndarray, amount_ranks: np.ndarray) -> bool:
    """Whether a column of numbers ranks the cases almost as the amounts do, or in reverse.

    It must also have nearly as many distinct values as the amounts, as a copy in other units has.
    """
    distinct_amounts = len(set(amount_ranks))
    if distinct_amounts < _FEWEST_DISTINCT_AMOUNTS:
        return False
    if len(set(cell_ranks)) < _COPY_DISTINCT_SHARE * distinct_amounts:
        return False
    return bool(abs(np.corrcoef(cell_ranks, amount_ranks)[0, 1]) >= _COPY_CORRELATION)


def _chance_of_matching(cells: np.ndarray, targets: np.ndarray) -> float:
    """Returns the probability that shuffled cells would match the targets one to one.

    One to one means that each cell value goes with a single target value, and the reverse. If the
    cells as they are don't match so, it returns 1, which is never significant.
    """
    pair_counts = Counter(zip(cells.tolist(), targets.tolist(), strict=True))
    if not len(pair_counts) == len(set(cells)) == len(set(targets)):
        return 1.0
    # The shuffles that keep the match: any order of the rows that share a value, and any exchange
    # of values that have equally many rows. lgamma(n + 1) is the log of n factorial.
    swappable = [*pair_counts.values(), *Counter(pair_counts.values()).values()]
    log_matching_orders = sum(math.lgamma(count + 1) for count in swappable)
    log_all_orders = math.lgamma(len(cells) + 1)
    return math.exp(log_matching_orders - log_all_orders)


def _is_a_copy_with_slips(column: Column, sample: _Sample) -> bool:
    """Whether the column is a copy of the target once a few likely mistakes are left out.

    Those "slips" are the rows whose cell and target are not the commonest pair in their group.
    """
    if not sample.has_groups:
        return False
    groups = sample.groups.tolist()
    pairs = list(zip(sample.cells(column), sample.targets.tolist(), strict=True))
    usual_pairs: dict[int, tuple] = {}
    for (group, pair), _ in Counter(zip(groups, pairs, strict=True)).most_common():
        usual_pairs.setdefault(group, pair)
    kept = [row for row, group in enumerate(groups) if pairs[row] == usual_pairs[group]]
    slips = len(pairs) - len(kept)
    if not 0 < slips <= _MOST_SLIPS * len(pairs):
        return False
    return _is_a_copy(column, _without_repeats(column, sample.of_rows(kept)))


# Columns that predict the target almost without error, which takes more cases to show.


def _predicts_groups(column: Column, sample: _Sample) -> bool:
    """Whether the column predicts the classes of a few large groups."""
    cells = sample.cells(column)
    if len(sample) < _FEWEST_CASES_TO_JUDGE or _is_prose(column, cells, sample.targets):
        return False
    return predicts_classes_of_groups(
        _sortable(column, cells), sample.labels, sample.groups, _MAX_ERROR_IN_GROUPS, _SIGNIFICANCE
    )


def _predicts_the_target(column: Column, sample: _Sample) -> bool:
    """Whether the column gives the target away almost without error, in any of four ways.

    Its text names the class; or one of its values goes with just one class; or cases with like
    cells have like targets; or the target predicts the cell, as a cost does its price band.
    """
    if len(sample) < _FEWEST_CASES_TO_JUDGE:
        return False
    cells = sample.cells(column)
    has_class = sample.has_class
    if column.kind in ("text", "category") and _reveal_a_class(_class_name_clues(cells, has_class)):
        return True
    is_ordered = column.kind in ("number", "date")
    is_prose = _is_prose(column, cells, sample.targets)
    values = _sortable(column, cells)
    for rows in _all_rows_and_filled_rows(cells):
        cell_ranks = _ranks(values[rows])
        target_ranks = _ranks(sample.targets[rows])
        groups = sample.groups[rows]
        # One class is enough, as with a cost that is zero just for the undamaged.
        distinct = _distinct_rows(groups, cell_ranks, target_ranks)
        class_masks = (mask[rows][distinct] for mask in has_class.values())
        if _reveal_a_class(_commonest_cell_clues(cell_ranks[distinct], class_masks)):
            return True
        if not is_prose and _neighbours_agree(
            cell_ranks, target_ranks, groups, by_nearest=is_ordered, by_distance=sample.is_amount
        ):
            return True
        is_binned = len(set(cell_ranks)) <= _MOST_BINS
        if is_binned and _neighbours_agree(
            target_ranks, cell_ranks, groups, by_nearest=sample.is_amount, by_distance=False
        ):
            return True
    return False


def _neighbours_agree(
    keys: np.ndarray, outcomes: np.ndarray, groups: np.ndarray, by_nearest: bool, by_distance: bool
) -> bool:
    """Whether cases of different groups that are neighbours by `keys` agree in their `outcomes`.

    Args:
        keys: [cases] ranks to sort by.
        outcomes: [cases] ranks to compare.
        groups: [cases] group numbers.
        by_nearest: Whether the next key makes a neighbour too, and not only an equal one.
        by_distance: Whether outcomes agree by being close, and not only by being equal.
    """
    order = np.argsort(keys, kind="stable")
    are_neighbours = groups[order[:-1]] != groups[order[1:]]
    if not by_nearest:
        are_neighbours &= keys[order[:-1]] == keys[order[1:]]
    first = order[:-1][are_neighbours]
    second = order[1:][are_neighbours]
    # There must be enough pairs of neighbours, and at least one for every two cases.
    if len(first) < max(_FEWEST_CASES_TO_JUDGE - 1, len(keys) / 2):
        return False
    paired = outcomes[np.union1d(first, second)]
    _, counts = np.unique(paired, return_counts=True)
    chance_disagreement = 1 - np.sum((counts / len(paired)) ** 2)
    if (
        chance_disagreement * len(first) < _FEWEST_CASES_TO_JUDGE / 2
    ):  # Too few cases differ at all.
        return False
    if by_distance:
        # Between two cases taken at random, the mean squared difference is twice the variance.
        mean_square = np.mean((outcomes[first] - outcomes[second]) ** 2)
        return bool(mean_square < _MAX_RANK_ERROR * 2 * paired.var())
    disagreement = np.mean(outcomes[first] != outcomes[second])
    return bool(disagreement < _MAX_CLASS_ERROR * chance_disagreement)


def _reveal_a_class(clues: Iterable[_Clue]) -> bool:
    """Whether some clue is nearly perfect: the cases with its sign are those with its class.

    Its errors are measured against the smaller side: the cases with the class, or those without.
    """
    errors = []
    minority_sizes = []
    for has_class, shows_sign in clues:
        errors.append(np.sum(has_class != shows_sign))
        minority_sizes.append(min(has_class.sum(), (~has_class).sum()))
    # Classes that are each too small to judge by are also judged together. The sums are halved,
    # since with two classes each case and each error is counted for both.
    errors.append(sum(errors) / 2)
    minority_sizes.append(sum(minority_sizes) / 2)
    return any(
        size >= _FEWEST_CASES_TO_JUDGE / 4 and wrong <= _MAX_CLASS_ERROR * size
        for wrong, size in zip(errors, minority_sizes, strict=True)
    )


def _commonest_cell_clues(
    cell_ranks: np.ndarray, class_masks: Iterable[np.ndarray]
) -> Iterator[_Clue]:
    """Yields a clue for each class of two cases or more. Its sign is the class's commonest cell."""
    for has_class in class_masks:
        if has_class.sum() > 1:
            commonest = np.bincount(cell_ranks[has_class]).argmax()
            yield _Clue(has_class, cell_ranks == commonest)


def _class_name_clues(texts: np.ndarray, class_masks: Mapping[str, np.ndarray]) -> Iterator[_Clue]:
    """Yields a clue for each class, over the filled cells. Its sign is that the text names it."""
    words = {name: _plain_words(name) for name in class_masks}
    # The longest first, so that "not damaged" is not "damaged". Only an ASCII letter or a digit
    # beside a name spoils it, since some scripts have no spaces between words.
    any_name = "|".join(map(re.escape, sorted(words.values(), key=len, reverse=True)))
    pattern = re.compile(rf"(?<![a-z\d])(?:{any_name})(?![a-z\d])")
    is_filled = texts != ""
    mentioned = [pattern.findall(text.replace("_", " ")) for text in texts[is_filled]]
    for name, has_class in class_masks.items():
        mentions_it = np.array([words[name] in names for names in mentioned], bool)
        yield _Clue(has_class[is_filled], mentions_it)
