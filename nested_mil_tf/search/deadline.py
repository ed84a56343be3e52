"""The time budget: how much of it is spent, and what else it must pay for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic

from nested_mil_tf.config import ModelConfig

# Estimates are rough, so steps are planned to end a little early.
_USABLE_SHARE = 0.97
# A further backbone seldom wins, so it may run only within this first share of the budget.
_SPARE_SHARE = 0.5


class Stopwatch:
    """Counts the seconds that a command has spent of its budget. All its targets share one."""

    def __init__(self, began: float | None = None) -> None:
        """Starts now, or at the moment `began` of `time.monotonic`."""
        self._began = monotonic() if began is None else began

    @property
    def seconds(self) -> float:
        return monotonic() - self._began

    def add(self, seconds: float) -> None:
        """Counts time that the same command spent before it was stopped."""
        self._began -= seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the time of the work inside uncounted."""
        paused_at = monotonic()
        yield
        self._began += monotonic() - paused_at


@dataclass(frozen=True)
class OtherWork:
    """What the command does within the time budget, beside one target's search."""

    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    evaluates: bool = False
    """Whether the command ends by scoring the test cases."""
    repeats: int = 0
    """How often the search's trials will be run again, for cross-validation."""
    later_targets: int = 0
    """How many targets are trained after this one."""
    served: Sequence[ModelConfig] = ()
    """The configs in earlier targets' models, whose backbones run for every answer anyway."""


@dataclass(frozen=True)
class Deadline:
    """The end of a budget of `minutes`, by the command's stopwatch."""

    minutes: float
    stopwatch: Stopwatch

    @property
    def moment(self) -> float:
        """Returns when the budget ends, by `time.monotonic`."""
        return monotonic() + 60 * self.minutes - self.stopwatch.seconds

    @property
    def seconds_left(self) -> float:
        """Returns the seconds that steps may still take. It is negative once they are late."""
        return _USABLE_SHARE * 60 * self.minutes - self.stopwatch.seconds

    @property
    def seconds_to_spare(self) -> float:
        """Returns the seconds that may still go to backbones beyond the first."""
        return _SPARE_SHARE * 60 * self.minutes - self.stopwatch.seconds
