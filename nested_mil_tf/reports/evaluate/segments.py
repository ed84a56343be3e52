"""`evaluate --segments`: a target's figures for each value of a column, such as each region."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from nested_mil_tf.calibration.fixed_amounts import class_name
from nested_mil_tf.calibration.statistics import TWO_SIDED_RISK, wilson_interval
from nested_mil_tf.layers.text import folded_text
from nested_mil_tf.reports.evaluate.evaluation import Evaluation
from nested_mil_tf.reports.metrics import periods_of
from nested_mil_tf.reports.promises import check_share
from nested_mil_tf.reports.results import measured_bags
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tasks.base import Metrics, Task
from tf_records.errors import InputError, listing
from tf_records.records import Entry, Records
from tf_records.schema import Column, ColumnKind, Schema
from tf_records.tables.column_kinds import infer_kind
from tf_records.tables.infer_schema import infer_convention
from tf_records.tables.parse_values import canonical_number, parse_cell, spelling_of
from tf_records.tables.table import column_key

_BLANK = "(blank)"
_UNREADABLE = "(unreadable)"
# Numbers or dates with more values than this are put into ranges.
_MOST_PLAIN_VALUES = 12
_MOST_SEGMENTS = 200

Segments = Mapping[str, np.ndarray]
"""By a column's name, the name of the segment of each case in the records."""


def find_segments(records: Records, columns: Sequence[str]) -> Segments:
    """Returns every case's segment in each column. Refuses one that is unknown or too varied."""
    if not columns:
        return {}
    names_by_key: dict[str, str] = {}
    cells_by_key: dict[str, list[str]] = {column_key(name): [] for name in columns}
    for entry in records.entries:
        cells = dict.fromkeys(cells_by_key, "")
        for name, cell in _named_cells(entry, records.schema).items():
            names_by_key.setdefault(column_key(name), name)
            cells[column_key(name)] = cell
        for key, of_column in cells_by_key.items():
            of_column.append(cells[key])
    if unknown := [name for name in columns if column_key(name) not in names_by_key]:
        raise InputError(
            f"--segments names {listing(unknown)}, and the cases in {records.folder} have these "
            f"columns: {listing(list(names_by_key.values()), 30) or 'none'}. Correct the name."
        )
    kinds = {column_key(column.name): column.kind for column in records.schema.columns}
    return {
        names_by_key[key]: _segment_names(names_by_key[key], cells, kinds.get(key))
        for key, cells in cells_by_key.items()
    }


def _named_cells(entry: Entry, schema: Schema) -> dict[str, str]:
    """Returns all that a case can be segmented by: its cells, group, date and classes."""
    cells = {**entry.metadata, **entry.columns}
    if entry.group:
        cells.setdefault(schema.group_column or "group", entry.group)
    if schema.dates and entry.date:
        cells[schema.dates.name] = entry.date
    for target, value in zip(schema.targets, entry.targets, strict=True):
        if name := class_name(value):
            cells[target.name or "label"] = name
    return cells


def _segment_names(column: str, cells: Sequence[str], kind: ColumnKind | None) -> np.ndarray:
    """Returns each cell's segment: its commonest spelling, or a range of numbers or dates."""
    spellings: dict[str, str] = {}
    for cell, _ in Counter(cells).most_common():
        spellings.setdefault(folded_text(cell), cell.strip())
    segment_of = {cell: spellings[folded_text(cell)] or _BLANK for cell in set(cells)}
    if len(spellings) > _MOST_PLAIN_VALUES:
        kind = kind or infer_kind(column, cells)
        if kind in ("number", "date"):
            segment_of = _ranges(cells, kind)
    count = len(set(segment_of.values()))
    if count > _MOST_SEGMENTS:
        raise InputError(
            f"--segments names {column!r}, which has {count:,} values. Name a column with at most "
            f"{_MOST_SEGMENTS}."
        )
    return np.array([segment_of[cell] for cell in cells], object)


def _ranges(cells: Sequence[str], kind: ColumnKind) -> dict[str, str]:
    """Returns, by cell, its period of dates or its quarter of the numbers."""
    spellings = [spelling_of(kind, cell) for cell in set(cells) if cell]
    units = Counter(spelling.unit for spelling in spellings)
    column = Column("", kind, unit=units.most_common(1)[0][0])
    column = column.with_convention(infer_convention(spellings, (), None))
    parsed = {cell: parse_cell(cell, column) for cell in set(cells)}
    range_of = {cell: _UNREADABLE if parsed[cell].is_unreadable else _BLANK for cell in parsed}
    readable = [cell for cell in cells if parsed[cell].text]
    texts = np.array([parsed[cell].text for cell in readable])
    if not readable:
        return range_of
    if kind == "date":
        names = [f"from {period}" for period in periods_of(texts)]
    else:
        numbers = texts.astype(float)
        quarters = np.searchsorted(np.quantile(numbers, [0.25, 0.5, 0.75]), numbers)
        name_of = {}
        for quarter in np.unique(quarters):
            inside = numbers[quarters == quarter]
            ends = dict.fromkeys(canonical_number(end) for end in (inside.min(), inside.max()))
            name_of[quarter] = " to ".join(ends)
        names = [name_of[quarter] for quarter in quarters]
    return range_of | dict(zip(readable, names, strict=True))


def segment_figures(target: Evaluation, segments: Segments, was_seen: bool) -> Metrics:
    """Returns, by column, the figures of each segment that the report has a case of, largest first.

    The more segments there are, the likelier one looks bad by chance. So each must fall further
    behind to be called clearly worse (Bonferroni's correction).
    """
    assert target.results is not None
    outcome = target.outcome
    task = target.model.task
    promised = target.model.calibration.rule.promised
    # A case that the results lack has a class that the model has not learnt, and counts as wrong.
    of_results = measured_bags(target.model, target.results)
    worst = max(of_results.max(), 1.0) if task.lower_is_better else 0.0
    measured = np.full(len(outcome.bags), worst)
    measured[outcome.bags.searchsorted(target.results.bags)] = of_results
    sizes = {column: Counter(names[outcome.bags]) for column, names in segments.items()}
    strict_risk = TWO_SIDED_RISK / sum(map(len, sizes.values()))

    def figures(name: str, is_inside: np.ndarray) -> Metrics:
        groups = outcome.groups[is_inside]
        passed = is_inside & ~outcome.flagged
        promise = check_share(outcome.right[passed], outcome.groups[passed], promised, was_seen)
        misses_promise = False
        if promised and passed.any():
            _, high = wilson_interval(outcome.right[passed], outcome.groups[passed], strict_risk)
            misses_promise = high < promised
        return {
            "segment": name,
            "bags": int(is_inside.sum()),
            task.measure: float(measured[is_inside].mean()),
            "interval": task.measure_interval(measured[is_inside], groups),
            "flagged_share": float(outcome.flagged[is_inside].mean()),
            "flagged_interval": wilson_interval(outcome.flagged[is_inside], groups),
            "promise": promise,
            "clearly_worse": _is_clearly_worse(
                task, measured, outcome.groups, is_inside, strict_risk
            ),
            "clearly_misses_promise": misses_promise,
        }

    return {
        column: [
            figures(name, segments[column][outcome.bags] == name)
            for name, _ in counts.most_common()
        ]
        for column, counts in sizes.items()
    }


def _is_clearly_worse(
    task: Task, measured: np.ndarray, groups: np.ndarray, is_inside: np.ndarray, risk: float
) -> bool:
    """Whether the segment's interval at this `risk` lies wholly behind that of the other cases."""
    if min(is_inside.sum(), (~is_inside).sum()) < FEWEST_CASES:
        return False
    inside = task.measure_interval(measured[is_inside], groups[is_inside], risk)
    outside = task.measure_interval(measured[~is_inside], groups[~is_inside])
    if not (inside and outside):
        return False
    return inside[0] > outside[1] if task.lower_is_better else inside[1] < outside[0]
