"""Whether a step still fits the time budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from nested_mil_tf.config import ModelConfig


@dataclass(frozen=True)
class OtherWork:
    """What else the command does within the time budget."""

    began: float
    """By `time.monotonic`."""
    evaluates: bool = False
    repeats: int = 0
    """How often the search's trials will be run again, as for cross-validation."""
    later_targets: int = 0
    served: Sequence[ModelConfig] = ()
    """Of earlier targets' models, whose backbones run anyway."""
