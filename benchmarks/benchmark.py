"""What a benchmark's `run` is given, and the rows of the table that it returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from nested_mil_tf.config import Precision

Size = TypeVar("Size")

HEADER = (
    "| Work | Ours | Against | Ratio | Goal | Result | Sizes |\n"
    "| --- | --- | --- | --- | --- | --- | --- |"
)


@dataclass(frozen=True)
class Conditions:
    """The data, the folder and the precision that a benchmark runs with."""

    shapes: Path
    """A manifest of photos, with splits."""
    listings: Path
    """A manifest of photos, with the table cases.csv beside it."""
    elephant: Path
    """The Elephant feature bags."""
    earlier: Path
    """A checkout of the previous release."""
    scratch: Path
    """A folder that is empty at first, as is the feature cache inside it."""
    precision: Precision
    smoke: bool
    """Whether to use tiny sizes, only to check that the benchmark runs."""

    def size(self, full: Size, smoke: Size) -> Size:
        return smoke if self.smoke else full

    @property
    def repeats(self) -> int:
        return self.size(3, smoke=1)


class Accuracies(NamedTuple):
    """Each side's share of right answers."""

    ours: float
    peer: float


@dataclass(frozen=True, kw_only=True)
class Row:
    """Our figure beside a peer's, and the goal for their ratio."""

    work: str
    against: str
    """What the peer is."""
    ours: float
    peer: float
    unit: str
    sizes: str
    at_least: float | None = None
    at_most: float | None = None
    lower_wins: bool = False
    """Whether the ratio is the peer's figure over ours, so that a lead is still above 1."""
    accuracies: Accuracies | None = None
    """If they are given, ours must be as high as the peer's to meet a goal of `at_least`."""
    must_be_more_accurate: bool = False

    @property
    def ratio(self) -> float:
        return self.peer / self.ours if self.lower_wins else self.ours / self.peer

    @property
    def met(self) -> bool | None:
        """Whether the goal is met, or None if there is no goal."""
        if self.at_most:
            return self.ratio <= self.at_most
        if self.at_least:
            return self.ratio >= self.at_least and self._is_accurate_enough()
        return None

    def markdown(self) -> str:
        """Returns the row's line of the table under `HEADER`."""
        ours = f"{self.ours:,.1f} {self.unit}"
        peer = f"{self.against}: {self.peer:,.1f} {self.unit}"
        if self.accuracies:
            ours += f", accuracy {self.accuracies.ours:.3f}"
            peer += f", accuracy {self.accuracies.peer:.3f}"
        result = {True: "met", False: "missed", None: ""}[self.met]
        cells = [self.work, ours, peer, f"{self.ratio:.2f}", self._goal(), result, self.sizes]
        return f"| {' | '.join(cells)} |"

    def _is_accurate_enough(self) -> bool:
        """Whether our accuracy is what the goal asks, apart from errors of rounding."""
        if not self.accuracies:
            return True
        ours, peer = (round(accuracy, 6) for accuracy in self.accuracies)
        return ours > peer if self.must_be_more_accurate else ours >= peer

    def _goal(self) -> str:
        """Returns the goal in words."""
        if self.at_most:
            return f"at most {self.at_most:g}"
        if not self.at_least:
            return "none"
        goal = f"at least {self.at_least:g}"
        if self.accuracies:
            goal += ", more accurate" if self.must_be_more_accurate else ", as accurate"
        return goal
