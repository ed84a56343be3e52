"""What a case brings from the review page, in columns that the records keep as metadata."""

from collections.abc import Mapping
from typing import NamedTuple

from tf_records.bag import Split
from tf_records.sources.tables.label_cells import ticked

SPOT_CHECK, FLAGGED, PREDICTED_ON = "spot_check", "review", "predicted_on"
ANSWER, PROMISED = "model_answer", "promised"
"""These two are a target's own, and have its prefix."""


class Review(NamedTuple):
    is_spot_check: bool
    """Otherwise the case was picked for being hard, and is no fair sample."""
    was_flagged: bool

    @property
    def split(self) -> Split:
        return "test" if self.is_spot_check else "train"


def review_in(metadata: Mapping[str, str]) -> Review | None:
    is_spot_check = ticked(metadata[SPOT_CHECK]) if SPOT_CHECK in metadata else None
    if is_spot_check is None:
        return None
    return Review(is_spot_check, bool(ticked(metadata.get(FLAGGED, ""))))


def without_review(metadata: Mapping[str, str]) -> dict[str, str]:
    names = (SPOT_CHECK, FLAGGED, PREDICTED_ON, ANSWER, PROMISED)
    kept = {name: cell for name, cell in metadata.items() if name.rpartition(".")[2] not in names}
    return kept if review_in(metadata) else dict(metadata)
