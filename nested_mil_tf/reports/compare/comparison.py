"""What `compare` finds out: about each target, and about each case whose answer changed."""

from collections.abc import Sequence
from typing import NamedTuple

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.compare.paired import BETTER, WORSE
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.tasks.base import Metrics


class TargetPair(NamedTuple):
    """Holds the old and the new run's model of the same target."""

    old: TargetModel
    new: TargetModel

    @property
    def name(self) -> str:
        """Returns the target's name, which is empty if both runs have only this target."""
        return self.new.spec.name or self.old.spec.name


class ShownAnswer(NamedTuple):
    """Holds one run's answer to a case, as predictions.csv would give it."""

    cell: str | float
    """The labels or the value. It is "" if the run gave no answer."""
    is_flagged: bool


class Change(NamedTuple):
    """A case whose answer or flag differs between the runs."""

    bag: int
    """The case's position in the records."""
    gain: float
    """How much better the new answer is, in the task's measure."""
    recorded: str | float | None
    old: ShownAnswer
    new: ShownAnswer

    @property
    def kind(self) -> str:
        """Returns the word for it in the column "change" of comparison.csv."""
        if self.gain > 0:
            return BETTER
        if self.gain < 0:
            return WORSE
        return "neither"


class TargetComparison(NamedTuple):
    """Holds how the two runs did on one target."""

    models: TargetPair
    summary: Metrics
    changes: Sequence[Change]
    """The largest first."""

    @property
    def name(self) -> str:
        return self.models.name


class Comparison(NamedTuple):
    """Holds all findings. The page and the terminal take their figures from it."""

    old_run: RunFolder
    new_run: RunFolder
    summary: Metrics
    """The content of comparison.json."""
    targets: Sequence[TargetComparison]
    """The targets that both runs have, and that some test case has the truth of."""
    pair_count: int
    """How many targets both runs have, tested or not."""
