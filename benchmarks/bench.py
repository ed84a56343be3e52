"""What every benchmark is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from nested_mil_tf.config import Precision

Size = TypeVar("Size")


@dataclass(frozen=True)
class Bench:
    shapes: Path
    elephant: Path
    scratch: Path
    """Empty at first, as is the feature cache inside it."""
    precision: Precision
    smoke: bool

    def size(self, full: Size, smoke: Size) -> Size:
        return smoke if self.smoke else full

    @property
    def repeats(self) -> int:
        return self.size(3, smoke=1)
