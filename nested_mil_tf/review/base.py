"""What every reason for review is. Imports no TensorFlow."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple


class Signs(NamedTuple):
    """What is known of some cases, as tensors [bags, ...] or, of one case, as plain numbers."""

    answered: Any = True
    unsure: Any = False
    """By the model's rule for deciding."""
    present: Any = None
    """[bags, sub_bags]."""
    odd_instances: Any = False
    odd_columns: Any = False
    """Whether it has any."""
    used: Any = 0
    rejected: Any = 0
    reused: Any = 0
    """Counts of its photos."""


class Facts(NamedTuple):
    """Of one case, in the words that a reviewer is shown."""

    doubt: str = ""
    """What the model hesitates between."""
    missing_views: Sequence[str] = ()
    odd_photos: Sequence[str] = ()
    odd_columns: Sequence[str] = ()
    reused_from: Sequence[str] = ()
    rejected: int = 0


class Check(ABC):
    """One that has something to learn also has a class method `fitted`."""

    reason: ClassVar[str]
    """As `review_reason` gives it."""

    @abstractmethod
    def flags(self, signs: Signs) -> Any:
        """A mark for each case."""

    @staticmethod
    @abstractmethod
    def explain(facts: Facts) -> str:
        """One sentence: why the case needs a person, and what to look at."""
