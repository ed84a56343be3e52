"""A phase: all that `fit` needs to know to train something."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import tensorflow as tf

from nested_mil_tf.train_loop.feeds import Batch, Feed
from nested_mil_tf.train_loop.optimiser import VariableGroup
from tf_records.pipeline.batch_plans import BatchPlan

MASKING_GRAPH = None
"""The graph of configurations too rare to have their own."""

Loss = Callable[[Batch, Hashable], Mapping[str, tf.Tensor]]
"""Takes a batch and its graph to named values [bags]: "loss" is minimised, and all are logged."""


def exponential_decay(progress: float) -> float:
    """From 1 down to a twentieth."""
    return 0.05**progress


def warm_cosine(progress: float) -> float:
    return min(1.0, progress / 0.05 + 0.05) * 0.5 * (1 + math.cos(math.pi * progress))


@dataclass(frozen=True)
class Phase:
    name: str
    groups: Sequence[VariableGroup]
    """What learns; everything else is locked."""
    layouts: Callable[[np.random.Generator], Sequence[BatchPlan]]
    """Plans one epoch."""
    feed: Feed
    loss: Loss
    epochs: int
    batch_size: int
    schedule: Callable[[float], float]
    """The factor on the learning rates, from the share of this phase that is done."""
    validate: Callable[[], Mapping[str, float]]
    """Named figures, of which a higher "score" is better; none without validation bags."""
    keep: Literal["last", "best", "best_or_start"]
    graph_of: Callable[[BatchPlan], Hashable] = field(default=lambda layout: "only")
    prepare: Callable[[], None] = field(default=lambda: None)
    """Runs before the first step, and not again on resuming."""
