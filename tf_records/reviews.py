"""What a case brings from the review page, in columns that the records keep as metadata."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from tf_records.bag import Split
from tf_records.sources.tables.label_cells import ticked

SPOT_CHECK, FLAGGED, PREDICTED_ON, MODEL_ID = "spot_check", "review", "predicted_on", "model_id"
PHOTO_CHECKSUMS = "photo_checksums"
"""Tells the photos that the reviewer saw from others that were put in their place."""

# Each target has these, after its prefix.
ANSWER, PROMISED, IN_DOUBT, MODEL_VALUE = "model_answer", "promised", "in_doubt", "model_value"

_COLUMNS = (SPOT_CHECK, FLAGGED, PREDICTED_ON, MODEL_ID, ANSWER, PROMISED, IN_DOUBT, MODEL_VALUE)


class Review(NamedTuple):
    is_spot_check: bool
    """Otherwise the case was picked for being hard, and is no fair sample."""

    @property
    def split(self) -> Split:
        return "test" if self.is_spot_check else "train"


def review_in(metadata: Mapping[str, str]) -> Review | None:
    is_spot_check = ticked(metadata[SPOT_CHECK]) if SPOT_CHECK in metadata else None
    return None if is_spot_check is None else Review(is_spot_check)


def was_in_doubt(metadata: Mapping[str, str], prefix: str) -> bool:
    """Whether the model flagged this target. Earlier pages say only that it flagged the case."""
    return bool(ticked(metadata.get(prefix + IN_DOUBT, metadata.get(FLAGGED, ""))))


def without_review(metadata: Mapping[str, str]) -> dict[str, str]:
    if not review_in(metadata):
        return dict(metadata)
    return {
        name: cell for name, cell in metadata.items() if name.rpartition(".")[2] not in _COLUMNS
    }


def photo_checksum(path: str) -> str | None:
    """Returns a short digest of the file's bytes, or None if it can't be read."""
    try:
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except OSError:
        return None
    # With a letter first, no spreadsheet takes it for a number.
    return f"h{digest.hexdigest()[:12]}"
