"""One config trained on one fold: its state, and what it shares with the config's other folds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic

import numpy as np

from nested_mil_tf.config import AnyConfig
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.storage.weights import Weights
from nested_mil_tf.train_loop.board import Board
from nested_mil_tf.train_loop.checkpoint import Checkpoint
from nested_mil_tf.train_loop.workspace import Made, Memo, Workspace
from tf_records.records import Records

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class Trial(Generic[AnyConfig]):
    """All that a method and the training loop are given to train one network."""

    config: AnyConfig
    encoder: Encoder
    workspace: Workspace
    train: np.ndarray
    """The bags to learn from."""
    validation: np.ndarray
    """The bags that are held out, of which there may be none."""
    checkpoint: Checkpoint
    board: Board
    across_folds: Memo = field(default_factory=Memo)
    """Keeps what `reused` made for the config's earlier folds."""
    logs_epochs: bool = True
    """Whether every epoch is logged to TensorBoard, and so validated even if nothing else needs
    that. For a config's later folds it would only cost time."""

    @property
    def records(self) -> Records:
        return self.workspace.records

    def reused(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Returns `make()`, which is called once for all of a config's folds if the config allows.

        A config's folds share their layers and graphs, since a head is slower to trace than to
        train. What is made must not depend on the fold, and its variables must be given to
        `track`, which resets them for each fold.
        """
        if self.config.reuses_graphs_across_folds:
            return self.across_folds.get(key, make)
        return make()

    def track(self, name: str, variables: Mapping[str, keras.Variable]) -> None:
        """Gives the variables the checkpoint's values, or else those that they were made with.

        The checkpoint saves them under `name` from then on.
        """
        weights = Weights(variables)
        # Reused variables still hold what the last fold learnt, so they are reset first.
        weights.restore(self.reused(("first values", name), weights.state))
        self.checkpoint.track(name, weights)

    def backbone_rate(self, share: float) -> float:
        """Returns a `share` of the head's learning rate, or all of it for a random backbone."""
        backbone = self.encoder.backbone
        if backbone and backbone.pretrained:
            return share * self.config.learning_rate
        return self.config.learning_rate
