"""A phase: all that `fit` needs to know to train something."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.train_loop.feeds import Batch, Feed
from nested_mil_tf.train_loop.optimiser import VariableGroup
from tf_records.pipeline.batch_plans import BatchPlan

MASKING_GRAPH = None
"""The key of the graph that all configurations too rare for a graph of their own share. It holds
every tower, and masks the absent ones."""

Loss = Callable[[Batch, Hashable], Mapping[str, tf.Tensor]]
"""Takes a batch and its graph's key to named values [bags]: "loss" is minimised, all are logged."""

_FINAL_RATE_FACTOR = 0.05
_WARM_UP_SHARE = 0.05
_FIRST_RATE_FACTOR = 0.05


def exponential_decay(share_done: float) -> float:
    """Returns a factor on the learning rate that falls from 1 to a twentieth over a phase.

    The nested paper decays its learning rate in every phase.
    """
    return _FINAL_RATE_FACTOR**share_done


def warm_cosine(share_done: float) -> float:
    """Returns a factor on the learning rate: a short linear warm-up, then a cosine down to 0."""
    warm_up = min(1.0, share_done / _WARM_UP_SHARE + _FIRST_RATE_FACTOR)
    return warm_up * 0.5 * (1 + math.cos(math.pi * share_done))


def no_validation() -> Mapping[str, float]:
    """Stands for `Phase.validate` where validation would say nothing of what learns."""
    return {}


def no_preparation() -> None:
    """Stands for `Phase.prepare` where there is nothing to do."""


@dataclass(frozen=True)
class Phase:
    """Some epochs with one set of unlocked variables, one loss and one new optimiser."""

    name: str
    """Checkpoints store it, and the phase's random choices follow from it."""
    groups: Sequence[VariableGroup]
    """What learns; everything else is locked."""
    plan_epoch: Callable[[np.random.Generator], Sequence[BatchPlan]]
    feed: Feed
    loss: Loss
    epochs: int
    batch_size: int
    schedule: Callable[[float], float]
    """Gives the factor on the learning rates, from the share of this phase that is done."""
    validate: Callable[[], Mapping[str, float]]
    """Gives named figures, of which a higher "score" is better; none without validation bags."""
    keep: Literal["last", "best", "best_or_start"]
    """The weights to end with: the last epoch's, the best epoch's, or the best counting those
    that the phase began with."""
    graph_of: Callable[[BatchPlan], Hashable] = field(default=lambda plan: "only")
    """Gives the key of the graph that a batch needs. The step is traced once for each key.
    By default all batches have the same key, whose value means nothing."""
    prepare: Callable[[], None] = field(default=no_preparation)
    """Runs before the first step, and not again on resuming."""

    @property
    def variables(self) -> list[keras.Variable]:
        """Returns the variables of all groups, in order."""
        return [variable for group in self.groups for variable in group.variables]
