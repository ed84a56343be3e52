"""The columns that a case brings from the review page, which the records keep as metadata."""

import hashlib
from collections.abc import Container, Mapping
from decimal import Decimal
from typing import Literal, NamedTuple

from tf_records.bag import Split
from tf_records.tables.truth_values import parse_tick

SPOT_CHECK = "spot_check"
"""Whether the case was drawn at random, and not picked for being hard."""
FLAGGED = "review"
"""Whether the model flagged the case for review."""
PREDICTED_ON = "predicted_on"
"""The day on which the model answered."""
MODEL_ID = "answered_by"
PHOTO_CHECKSUMS = "photo_checksums"
"""Tells the photos that the reviewer saw from others that were put in their place."""
EXACT_ID = "exact_id"
"""The case's id after `EXACT_ID_START`, since a spreadsheet saves a bare 007 again as 7."""
EXACT_ID_START = "id "
INPUT_PREFIX = "input."
"""Goes before the name of an input column, if the page has a column of that name itself."""

VERDICT = "review_verdict"
"""What the reviewer made of the whole case: a `Verdict`."""
NOTE = "review_note"
DECIDED_BY = "decided_by"
DECIDED_AT = "decided_at"
DECISION_ID = "decision_id"
"""Names a decision of the queue, by which an append knows whether the records have it."""
DECISION_COLUMNS = (DECIDED_BY, DECIDED_AT, DECISION_ID)
"""They say where a case's targets came from."""

Verdict = Literal["answered", "cant_judge", "suspected_fraud", "withdrawn"]
"""Only a case that is "answered" has targets to learn from."""

# The columns of one target. Among several targets, its name is a prefix: "cost.model_answer".
ANSWER = "model_answer"
"""The model's answer as text. For an amount that is its interval."""
PROMISED = "promised"
"""The share of unflagged answers that the model promised would be right."""
IN_DOUBT = "in_doubt"
"""Whether the model flagged this target for review."""
MODEL_VALUE = "model_value"
"""The model's amount."""
TAKEN_BACK = "taken_back"
"""An earlier decision's answer, which the records have and the reviewer no longer gives."""

MODEL_DIGITS = 7
"""The significant digits of a model's amount. One in ten ends in a zero, and so shows fewer."""

# The SPOT_CHECK cell of a case that had a target before it was drawn.
_ALREADY_LABELLED = "already labelled"
_REVIEW_COLUMNS = (
    SPOT_CHECK,
    FLAGGED,
    PREDICTED_ON,
    MODEL_ID,
    ANSWER,
    PROMISED,
    IN_DOUBT,
    MODEL_VALUE,
)


class Review(NamedTuple):
    """Why a case was shown to a reviewer."""

    is_spot_check: bool
    """If not, the case was picked for being hard, and is no fair sample."""

    @property
    def split(self) -> Split:
        """Returns the split that such a case belongs in."""
        return "test" if self.is_spot_check else "train"


class StatedAmount(NamedTuple):
    """The amount that a table gives for one target of a case, and the case's other cells."""

    case_id: str
    amount: float
    metadata: Mapping[str, str]


def review_in(metadata: Mapping[str, str]) -> Review | None:
    """Returns the review that brought a case into the records, or None if none did."""
    if SPOT_CHECK not in metadata:
        return None
    was_drawn = parse_tick(metadata[SPOT_CHECK])
    return None if was_drawn is None else Review(was_drawn)


def is_from_review_page(column_names: Container[str]) -> bool:
    """Whether a table's header, or a case's metadata, is one that the review page saved."""
    return SPOT_CHECK in column_names and PREDICTED_ON in column_names


def was_in_doubt(metadata: Mapping[str, str], prefix: str) -> bool:
    """Whether the model flagged for review the target whose columns start with `prefix`.

    If the table has no such column for the target, the whole case's review flag is used.
    """
    cell = metadata.get(prefix + IN_DOUBT, metadata.get(FLAGGED, ""))
    return bool(parse_tick(cell))


def is_spot_check(metadata: Mapping[str, str]) -> bool:
    """Whether the case was drawn at random for review, even if it had a target before."""
    if review := review_in(metadata):
        return review.is_spot_check
    return metadata.get(SPOT_CHECK) == _ALREADY_LABELLED


def metadata_for_labelled_case(
    given: Mapping[str, str], stored: Mapping[str, str]
) -> dict[str, str]:
    """Returns what to keep of a source's metadata for a stored case that has a target already.

    The review columns decide a case's split, and this case's split must not change. So they are
    dropped, except for the case's first spot check, which the alarm needs. That is kept with
    `_ALREADY_LABELLED` as its SPOT_CHECK cell, which `review_in` does not take for a review.
    """
    review = review_in(given)
    if not review:
        return dict(given)
    if review.is_spot_check and SPOT_CHECK not in stored:
        return {**given, SPOT_CHECK: _ALREADY_LABELLED}
    return {name: cell for name, cell in given.items() if not _is_review_column(name)}


def _is_review_column(name: str) -> bool:
    without_prefix = name.rpartition(".")[2]
    return without_prefix in _REVIEW_COLUMNS


def significant_digits(amount: float) -> int:
    """Counts the digits of an amount, without zeros at either end."""
    return len(Decimal(repr(amount)).normalize().as_tuple().digits)


def photo_checksum(path: str) -> str | None:
    """Returns a short digest of the file's bytes, or None if it can't be read."""
    try:
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except OSError:
        return None
    # With a letter first, no spreadsheet takes it for a number.
    return f"h{digest.hexdigest()[:12]}"
