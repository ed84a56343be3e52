"""Wrong labels planted in every split, and where `audit` ranks them."""

from pathlib import Path

import numpy as np
import pandas as pd

import nested_mil_tf
from benchmarks.faults.figures import Figures, share

_PLANTED_SHARE, _LOOKED_AT = 0.05, 1.25


def run(scratch: Path, manifest: Path, plan: str | None) -> Figures:
    rows, random = pd.read_csv(manifest, dtype=str), np.random.default_rng(0)
    rows["path"] = [str(manifest.resolve().parent / path) for path in rows["path"]]
    labels = rows.groupby("bag_id")["label"].first()
    planted = random.choice(labels.index, round(_PLANTED_SHARE * len(labels)), replace=False)
    for case in planted:
        others = sorted(set(labels) - {labels[case]})
        rows.loc[rows["bag_id"] == case, "label"] = random.choice(others)
    rows.to_csv(scratch / "manifest.csv", index=False)
    nested_mil_tf.records(scratch / "manifest.csv", scratch / "records")
    nested_mil_tf.train(scratch / "records", scratch / "run", nested_mil_tf.TrainOptions(plan=plan))
    nested_mil_tf.audit(scratch / "run")
    found = pd.read_csv(scratch / "run" / "audit.csv", dtype=str)
    suspects = found.loc[found["kind"] == "suspect_label", "bag_id"].tolist()
    first = suspects[: round(_LOOKED_AT * len(planted))]
    yield "Suspects", str(len(suspects))
    yield f"Planted labels among the first {len(first)}", share([case in first for case in planted])
