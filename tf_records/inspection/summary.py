"""The tables that `inspect` prints about a records folder."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tf_records.bag import NO_LABELS, labels_in
from tf_records.inspection.headline import headline, splits_shown
from tf_records.pipeline.batch_plans import default_slots
from tf_records.records import Records, configuration_name
from tf_records.tables.amounts import format_amount

_MOST_ROWS = 100
_LONGEST_CELL = 30
_PERCENTILES = {"least": 0, "5%": 5, "25%": 25, "median": 50, "75%": 75, "95%": 95, "most": 100}


def summary(records: Records) -> str:
    """Returns the headline, and tables of the targets, configurations, views and columns."""
    tables = {}
    for target_records in records.by_target:
        target = target_records.schema.target
        if target.amount:
            tables[f"Amounts of {target.amount_name!r}"] = _amount_table(target_records)
        else:
            title = f"Cases by class of {target.name!r}" if target.name else "Cases by class"
            tables[title] = _class_table(target_records)
    tables["Cases by the views that they have"] = _configuration_table(records)
    instances = "Photos" if records.holds_photos else "Vectors"
    tables[f"{instances} per view"] = _view_table(records)
    if records.schema.columns:
        tables["Input columns"] = _column_table(records)
    texts = [f"{title}\n{table.to_string(max_rows=_MOST_ROWS)}" for title, table in tables.items()]
    return "\n\n".join([headline(records), *texts])


def _class_table(records: Records) -> pd.DataFrame:
    """Counts the cases of each class in each split, for records of one target."""
    labels_and_splits = []
    for entry in records.entries:
        without_labels = NO_LABELS if entry.has_target else "(unknown)"
        labels = labels_in(entry.target) or (without_labels,)
        labels_and_splits += [(label, entry.split) for label in labels]
    table = _count_by_split(labels_and_splits)
    target = records.schema.target
    if target.task == "ordered":
        order = dict.fromkeys([*target.classes, *table.index])
        table = table.reindex(list(order), fill_value=0)
    return table


def _amount_table(records: Records) -> pd.DataFrame:
    """Gives the percentiles of the amounts in each split, for records of one target."""
    split_sizes = Counter(entry.split for entry in records.entries)
    table = {}
    for split in splits_shown(split_sizes):
        amounts = records.amounts(records.labelled(split))
        cells = [f"{len(amounts):,}", f"{split_sizes[split] - len(amounts):,}"]
        for percent in _PERCENTILES.values():
            cells.append(format_amount(np.percentile(amounts, percent)) if len(amounts) else "")
        table[split] = cells
    return pd.DataFrame(table, index=["known", "unknown", *_PERCENTILES])


def _configuration_table(records: Records) -> pd.DataFrame:
    """Counts the cases that have each set of views, in each split."""
    configurations, numbers = np.unique(records.counts > 0, axis=0, return_inverse=True)
    views = records.schema.sub_bags
    names = [configuration_name(views, present) or "(columns alone)" for present in configurations]
    names_and_splits = [
        (names[number], entry.split) for number, entry in zip(numbers, records.entries, strict=True)
    ]
    return _count_by_split(names_and_splits)


def _view_table(records: Records) -> pd.DataFrame:
    """Gives, for each view, how many cases have it, and how many instances those cases have in it.

    "slots" is how many of them training takes at a time by default.
    """
    present = np.ma.masked_equal(records.counts, 0)
    columns = {
        "cases": present.count(axis=0),
        "least": present.min(axis=0).data,
        "median": np.ma.median(present, axis=0).data,
        "most": present.max(axis=0).data,
        "slots": default_slots(records.by_target[0]),
    }
    return pd.DataFrame(columns, index=list(records.schema.sub_bags))


def _column_table(records: Records) -> pd.DataFrame:
    """Gives each input column's kind, its blanks, its distinct values and the commonest."""
    rows = {}
    for column in records.schema.columns:
        name = column.name
        cells = [entry.columns[name] for entry in records.entries if name in entry.columns]
        counts = Counter(" ".join(cell.casefold().split()) for cell in cells)
        commonest = max(counts, key=counts.__getitem__, default="")
        blanks = len(records.entries) - len(cells)
        rows[name] = [column.kind, blanks, len(counts), commonest[:_LONGEST_CELL]]
    return pd.DataFrame.from_dict(rows, "index", columns=["kind", "blank", "values", "commonest"])


def _count_by_split(names_and_splits: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """Counts (name, split) pairs in a table with a row for each name and a column for each split.

    The names with the most training cases come first.
    """
    counts = pd.DataFrame(names_and_splits).value_counts().unstack(fill_value=0)
    counts = counts.reindex(columns=splits_shown(counts.columns), fill_value=0)
    counts = counts.rename_axis(index=None, columns=None)
    return counts.sort_values("train", ascending=False, kind="stable")
