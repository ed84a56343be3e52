"""What `records` and `inspect` print."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tf_records import storage
from tf_records.bag import NO_LABELS, SPLITS
from tf_records.layouts import default_slots
from tf_records.left_out import LEFT_OUT_FILE, account, read_left_out
from tf_records.records import Records, configuration_name

_MOST_ROWS = 100


def headline(records: Records) -> str:
    description = records.description
    splits = [entry.split for entry in records.entries]
    by_split = ", ".join(f"{splits.count(split):,} {split}" for split in SPLITS)
    kind = "photos" if records.holds_photos else f"vectors of width {description.feature_width}"
    labels = description.task.replace("_", " ")
    line = (
        f"{len(splits):,} bags ({by_split}); {records.row_count:,} {kind}; "
        f"{len(description.classes)} classes, {labels} a bag; "
        f"sub-bags: {', '.join(description.sub_bags)}"
    )
    for name in ("boxes", "proposals", "captions"):
        if count := sum(getattr(entry, f"has_{name}") for entry in records.entries):
            line += f"; {count:,} bags with {name}"
    return line


def source_account(records: Records) -> str:
    """What the source of newly written records had, against what they hold."""
    path = storage.join(records.folder, LEFT_OUT_FILE)
    instance = "photo" if records.holds_photos else "vector"
    stored = {"case": len(records.entries), instance: records.row_count}
    return account(stored, "stored", read_left_out(path), path)


def summary(records: Records) -> str:
    names = records.description.sub_bags
    by_class = [
        (label, entry.split)
        for entry in records.entries
        for label in (["(unknown)"] if entry.labels is None else entry.labels or [NO_LABELS])
    ]
    by_configuration = [
        (configuration_name(names, counts > 0), entry.split)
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
        "Bags by class": _by_split(by_class),
        "Bags by configuration": _by_split(by_configuration),
        f"{'Photos' if records.holds_photos else 'Vectors'} per sub-bag": sizes,
    }
    tables = [f"{title}\n{t.to_string(max_rows=_MOST_ROWS)}" for title, t in sections.items()]
    return "\n\n".join([headline(records), *tables])


def _by_split(pairs: Sequence[tuple[str, str]]) -> pd.DataFrame:
    counts = pd.DataFrame(pairs).value_counts().unstack(fill_value=0)
    counts = counts.reindex(columns=list(SPLITS), fill_value=0).rename_axis(None, axis=0)
    return counts.rename_axis(None, axis=1).sort_values("train", ascending=False, kind="stable")
