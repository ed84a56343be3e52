"""What `audit` finds: four kinds of likely mistakes in the data."""

from dataclasses import dataclass
from typing import NamedTuple

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.tasks.base import Results
from tf_records.records import Records

REUSED_PHOTO = "reused_photo"
"""A photo that is also in another case, perhaps edited."""
CONFLICTING_COPIES = "conflicting_copies"
"""A case that is a copy of another, and yet has a different recorded answer."""
SUSPECT_LABEL = "suspect_label"
"""A recorded answer with which the model strongly disagrees."""
ODD_PHOTO = "odd_photo"
"""A photo that is out of distribution: unlike those of training."""
KINDS = (REUSED_PHOTO, CONFLICTING_COPIES, SUSPECT_LABEL, ODD_PHOTO)
"""The kinds in the order in which audit.csv lists them."""


@dataclass(frozen=True)
class Finding:
    """One likely mistake. Each kind fills the fields that it needs."""

    kind: str
    bag: int
    """The case's position in the records."""
    score: float
    """Higher is worse, within its kind."""
    photo: str = ""
    """The name of the reused or odd photo."""
    other_case: str = ""
    """The id of another case that has the reused photo, or of the copy with another answer."""
    other_photo: str = ""
    """The reused photo's name in that case."""
    crosses_splits: bool = False
    """Whether the two cases of a reused photo are in different splits."""
    row: int | None = None
    """A suspect label's row in its target's results."""
    target: str = ""
    """The name of the target whose answer is doubted, where a model has several."""


class AuditedTarget(NamedTuple):
    """Holds one target's answers on the labelled cases of every split."""

    model: TargetModel
    records: Records
    """The records with this target alone."""
    results: Results
