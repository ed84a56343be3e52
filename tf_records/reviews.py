"""What a case brings from the review page, in columns that the records keep as metadata."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from tf_records.bag import Split
from tf_records.sources.manifests.label_cells import ticked

SPOT_CHECK, FLAGGED, PREDICTED_ON, MODEL_ID = "spot_check", "review", "predicted_on", "answered_by"
PHOTO_CHECKSUMS = "photo_checksums"
"""Tells the photos that the reviewer saw from others that were put in their place."""
EXACT_ID, EXACT_ID_START = "exact_id", "id "
"""The case's id after a word, since a spreadsheet saves 007 again as 7."""
INPUT_PREFIX = "input."
"""Before the name of an input column, if the page has a column of that name itself."""

# Each target has these, after its prefix.
ANSWER, PROMISED, IN_DOUBT, MODEL_VALUE = "model_answer", "promised", "in_doubt", "model_value"

_ALREADY_LABELLED = "already labelled"
_COLUMNS = (SPOT_CHECK, FLAGGED, PREDICTED_ON, MODEL_ID, ANSWER, PROMISED, IN_DOUBT, MODEL_VALUE)


class Review(NamedTuple):
    is_spot_check: bool
    """Otherwise the case was picked for being hard, and is no fair sample."""

    @property
    def split(self) -> Split:
        return "test" if self.is_spot_check else "train"


def review_in(metadata: Mapping[str, str]) -> Review | None:
    was_drawn = ticked(metadata[SPOT_CHECK]) if SPOT_CHECK in metadata else None
    return None if was_drawn is None else Review(was_drawn)


def is_from_the_page(metadata: Mapping[str, str]) -> bool:
    return SPOT_CHECK in metadata and PREDICTED_ON in metadata


def was_in_doubt(metadata: Mapping[str, str], prefix: str) -> bool:
    """Whether the model flagged this target. Earlier pages say only that it flagged the case."""
    return bool(ticked(metadata.get(prefix + IN_DOUBT, metadata.get(FLAGGED, ""))))


def is_spot_check(metadata: Mapping[str, str]) -> bool:
    review = review_in(metadata)
    return review.is_spot_check if review else metadata.get(SPOT_CHECK) == _ALREADY_LABELLED


def for_a_labelled_case(metadata: Mapping[str, str], stored: Mapping[str, str]) -> dict[str, str]:
    """Returns what to keep of a source's metadata for a case that had a target already.

    It was not brought in for being hard or for the test, so its review must not place it. Its
    first spot check still counts for the alarm.
    """
    review = review_in(metadata)
    if not review:
        return dict(metadata)
    if review.is_spot_check and SPOT_CHECK not in stored:
        return {**metadata, SPOT_CHECK: _ALREADY_LABELLED}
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
