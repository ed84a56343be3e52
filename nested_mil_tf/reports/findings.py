"""What `audit` finds."""

from dataclasses import dataclass

REUSED_PHOTO, SUSPECT_LABEL, ODD_PHOTO = "reused_photo", "suspect_label", "odd_photo"
CONFLICTING_COPIES = "conflicting_copies"
KINDS = (REUSED_PHOTO, CONFLICTING_COPIES, SUSPECT_LABEL, ODD_PHOTO)


@dataclass(frozen=True)
class Finding:
    kind: str
    bag: int
    """A position in the records."""
    score: float
    """Higher is worse, within its kind."""
    photo: str = ""
    other_case: str = ""
    """The id of another case that has the reused photo, or of the copy with another answer."""
    other_photo: str = ""
    crosses_splits: bool = False
    row: int | None = None
    """Of a suspect label, in the results."""
    target: str = ""
    """Its name, where a model has several."""
