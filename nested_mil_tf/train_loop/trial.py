"""One design trained on one fold: its state, and what it shares with the design's other folds."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Generic

import keras
import numpy as np

from nested_mil_tf.config import AnyConfig
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.storage.weights import Weights
from nested_mil_tf.train_loop.board import Board
from nested_mil_tf.train_loop.checkpoint import Checkpoint
from nested_mil_tf.train_loop.workspace import Made, Memo, Workspace
from tf_records.records import Records


@dataclass(frozen=True)
class Trial(Generic[AnyConfig]):
    config: AnyConfig
    encoder: Encoder
    workspace: Workspace
    train: np.ndarray
    validation: np.ndarray
    checkpoint: Checkpoint
    board: Board
    across_folds: Memo = field(default_factory=Memo)
    is_watched: bool = True
    """Whether its curves are kept. Those of a design's later folds would only cost time."""

    @property
    def records(self) -> Records:
        return self.workspace.records

    def reused(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """A design's folds share their layers and graphs: a head is slower to trace than to train.

        Whatever is made here must not depend on the fold, and its variables must be tracked.
        """
        return self.across_folds.get(key, make) if self.config.shares_graphs else make()

    def track(self, name: str, variables: Mapping[str, keras.Variable]) -> None:
        """Gives the variables the checkpoint's values, or else those that they were made with."""
        weights = Weights(variables)
        weights.restore(self.reused(("first values", name), weights.state))
        self.checkpoint.track(name, weights)

    def backbone_rate(self, share: float) -> float:
        """A `share` of the head's rate for pretrained weights, and all of it for random ones."""
        backbone = self.encoder.backbone
        return self.config.learning_rate * (share if backbone and backbone.pretrained else 1)
