"""What `records` and `inspect` print."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from tf_records import storage
from tf_records.bag import NO_LABELS, SPLITS, Split, TargetSpec
from tf_records.pipeline.batch_plans import default_slots
from tf_records.records import Records, configuration_name
from tf_records.sources.left_out import LEFT_OUT_FILE, account, read_left_out
from tf_records.tables.amounts import amount_text

_MOST_ROWS = 100
_PERCENTILES = {"least": 0, "5%": 5, "25%": 25, "median": 50, "75%": 75, "95%": 95, "most": 100}


def headline(records: Records) -> str:
    description = records.description
    splits = [entry.split for entry in records.entries]
    by_split = ", ".join(f"{splits.count(split):,} {split}" for split in _shown(splits))
    kind = "photos" if records.holds_photos else f"vectors of width {description.feature_width}"
    target = "; ".join(map(_asked, description.questions))
    line = (
        f"{len(splits):,} cases ({by_split}); {records.row_count:,} {kind}; "
        f"{target}; "
        f"views: {', '.join(description.sub_bags)}"
    )
    for name in ("boxes", "proposals", "captions"):
        if count := sum(getattr(entry, f"has_{name}") for entry in records.entries):
            line += f"; {count:,} cases with {name}"
    if description.columns:
        line += f"; input columns: {', '.join(column.name for column in description.columns)}"
    if count := sum(not entry.counts for entry in records.entries):
        line += f"; {count:,} with columns alone"
    if count := sum(
        own.name != (e.group or e.id)
        for own, e in zip(records.groups, records.entries, strict=True)
    ):
        line += f"; {count:,} grouped with a case that they share a photo with"
    return line


def _shown(splits: Collection[str]) -> list[Split]:
    return [*SPLITS, "unused"] if "unused" in splits else list(SPLITS)


def _asked(own: TargetSpec) -> str:
    if own.amount:
        return f"an amount, {own.amount.name!r}"
    name = own.target_name and f"{own.target_name!r}: "
    if own.task == "ordered":
        return f"{name}classes in the order {' < '.join(own.classes)}"
    return f"{name}{len(own.classes)} classes, {own.task.replace('_', ' ')} a case"


def source_account(records: Records) -> str:
    """What the source of newly written records had, against what they hold."""
    path = storage.join(records.folder, LEFT_OUT_FILE)
    instance = "photo" if records.holds_photos else "vector"
    stored = {"case": len(records.entries), instance: records.row_count}
    return account(stored, "stored", read_left_out(path), path)


def summary(records: Records) -> str:
    names = records.description.sub_bags
    by_configuration = [
        (configuration_name(names, counts > 0) or "(columns alone)", entry.split)
        for entry, counts in zip(records.entries, records.counts, strict=True)
    ]
    present = np.ma.masked_equal(records.counts, 0)
    sizes = pd.DataFrame(
        {
            "bags": present.count(axis=0),
            "least": present.min(axis=0).data,
            "median": np.ma.median(present, axis=0).data,
            "most": present.max(axis=0).data,
            "slots": default_slots(records),
        },
        index=list(names),
    )
    sections = {
        **dict(_amounts(o) if o.description.value_name else _classes(o) for o in records.by_target),
        "Cases by configuration": _by_split(by_configuration),
        f"{'Photos' if records.holds_photos else 'Vectors'} per view": sizes,
    }
    if records.description.columns:
        sections["Input columns"] = _columns(records)
    tables = [f"{title}\n{t.to_string(max_rows=_MOST_ROWS)}" for title, t in sections.items()]
    return "\n\n".join([headline(records), *tables])


def _classes(records: Records) -> tuple[str, pd.DataFrame]:
    table = _by_split(
        [
            (label, entry.split)
            for entry in records.entries
            for label in (["(unknown)"] if entry.labels is None else entry.labels or [NO_LABELS])
        ]
    )
    if records.description.task == "ordered":
        order = dict.fromkeys([*records.description.classes, *table.index])
        table = table.reindex(list(order), fill_value=0)
    name = records.description.target_name
    return "Cases by class" + (name and f" of {name!r}"), table


def _amounts(records: Records) -> tuple[str, pd.DataFrame]:
    table = {}
    for split in _shown([entry.split for entry in records.entries]):
        values = records.values(records.labelled(split))
        unknown = sum(entry.split == split for entry in records.entries) - len(values)
        table[split] = [f"{len(values):,}", f"{unknown:,}"] + [
            amount_text(np.percentile(values, at)) if len(values) else ""
            for at in _PERCENTILES.values()
        ]
    rows = ["known", "unknown", *_PERCENTILES]
    return f"Amounts of {records.description.value_name!r}", pd.DataFrame(table, index=rows)


def _columns(records: Records) -> pd.DataFrame:
    rows = {}
    for column in records.description.columns:
        cells = [e.columns[column.name] for e in records.entries if column.name in e.columns]
        counts = Counter(" ".join(cell.casefold().split()) for cell in cells)
        commonest = max(counts, key=counts.__getitem__, default="")[:30]
        rows[column.name] = [column.kind, len(records.entries) - len(cells), len(counts), commonest]
    return pd.DataFrame.from_dict(rows, "index", columns=["kind", "blank", "values", "commonest"])


def _by_split(pairs: Sequence[tuple[str, str]]) -> pd.DataFrame:
    counts = pd.DataFrame(pairs).value_counts().unstack(fill_value=0)
    counts = counts.reindex(columns=_shown(counts.columns), fill_value=0).rename_axis(None, axis=0)
    return counts.rename_axis(None, axis=1).sort_values("train", ascending=False, kind="stable")
