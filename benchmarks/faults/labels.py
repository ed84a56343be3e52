"""Wrong labels planted in every split, and where `audit` ranks them."""

from pathlib import Path

import numpy as np
import pandas as pd

import nested_mil_tf as mil
from benchmarks.faults import Figures, describe_share
from benchmarks.manifests import read_manifest, write_manifest

_PLANTED_SHARE = 0.05
# A reviewer looks at this many suspects for each planted label.
_SUSPECTS_A_PLANTED_LABEL = 1.25


def run(scratch: Path, manifest: Path, plan: str | None) -> Figures:
    """Gives some cases another label, trains, and counts them among the audit's first suspects."""
    random = np.random.default_rng(0)
    rows = read_manifest(manifest)
    labels = rows.groupby("bag_id")["label"].first()
    planted = random.choice(labels.index, round(_PLANTED_SHARE * len(labels)), replace=False)
    for case in planted:
        wrong_labels = sorted(set(labels) - {labels[case]})
        rows.loc[rows["bag_id"] == case, "label"] = random.choice(wrong_labels)

    mil.records(write_manifest(rows, scratch / "manifest.csv"), scratch / "records")
    mil.train(scratch / "records", scratch / "run", mil.TrainOptions(plan=plan))
    mil.audit(scratch / "run")
    findings = pd.read_csv(scratch / "run" / "audit.csv", dtype=str)
    suspects = findings.loc[findings["kind"] == "suspect_label", "bag_id"].tolist()
    reviewed = suspects[: round(_SUSPECTS_A_PLANTED_LABEL * len(planted))]
    is_found = [case in reviewed for case in planted]
    yield "Suspects", str(len(suspects))
    yield f"Planted labels among the first {len(reviewed)}", describe_share(is_found)
