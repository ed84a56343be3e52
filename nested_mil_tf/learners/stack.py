"""The stack: the members' scores and the columns' models, weighted to suit what a case has.

An expert is any one of those models. They are always in this order: the members, the linear model
of the columns, the trees, and any joint model of columns and instances.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.learners.feature_pooling import FeaturePooling
from nested_mil_tf.learners.kernel import KernelModel
from nested_mil_tf.learners.linear import Linear
from nested_mil_tf.learners.trees import Trees
from nested_mil_tf.tabular.encoder import ColumnEncoder
from nested_mil_tf.tabular.reader import ReadCells

# What a case has, of photos and columns. These number the rows of a `Mix`'s arrays.
BOTH, PHOTOS_ALONE, COLUMNS_ALONE = range(3)
MOST_STACKED_BAGS = 20_000
"""The trees, the joint model and the weights learn from a sample of this size."""


class ColumnScores(NamedTuple):
    """What the models of the columns make of some bags' cells."""

    features: Array
    """[bags, width]."""
    scores: Sequence[Array]
    """The linear model's and the trees', each [bags, outputs]."""
    blank: Array
    """[bags, columns]: which cells are blank."""


@dataclass(frozen=True)
class Mix:
    """The experts' weights. Each array has a row for BOTH, PHOTOS_ALONE and COLUMNS_ALONE."""

    weights: np.ndarray
    """[3, experts]."""
    prior: np.ndarray
    """[outputs]: the best constant scores. Each expert's scores include them, so they are
    subtracted before the weighting, and added back once."""
    losses: np.ndarray
    """[3]: the out-of-fold loss."""
    blank_losses: np.ndarray
    """[3, columns]: how much higher that loss is with each column blank."""
    offsets: np.ndarray
    """[3, outputs]."""

    def __call__(
        self, expert_scores: Sequence[Array], has_instances: Array, blank: Array
    ) -> tuple[Array, Array]:
        """Returns the weighted scores [bags, outputs], and each bag's error factor [bags].

        That is its expected error over that of a case with photos and no blank cell.
        `expert_scores` has each expert's [bags, outputs]. `has_instances` [bags] and `blank` [bags,
        columns] choose the row of weights.
        """
        xp = namespace_of(has_instances, blank, *expert_scores)
        kind_with_photos = xp.where(xp.all(blank, axis=1), PHOTOS_ALONE, BOTH)
        kind = xp.where(has_instances, kind_with_photos, COLUMNS_ALONE)
        beyond_prior = xp.stack(list(expert_scores), axis=1) - self.prior
        weights = xp.take(self.weights, kind, axis=0)
        weighted = xp.sum(weights[..., None] * beyond_prior, axis=1)
        scores = weighted + xp.take(self.prior + self.offsets, kind, axis=0)

        blank_losses = xp.take(self.blank_losses, kind, axis=0) * xp.astype(blank, np.float32)
        expected_loss = xp.take(self.losses, kind, axis=0) + xp.sum(blank_losses, axis=1)
        return scores, xp.sqrt(expected_loss / self.losses[BOTH])


@dataclass(frozen=True)
class Experts:
    """The models that see a case's columns."""

    encoder: ColumnEncoder
    linear: Linear
    trees: Trees
    joint_member: int | None = None
    """The member whose encoder's features the joint model sees beside the columns."""
    summary: FeaturePooling | None = None
    """Pools those features."""
    joint: KernelModel | None = None

    @property
    def count(self) -> int:
        """Returns how many experts these are."""
        return 3 if self.joint else 2

    def score_columns(self, cells: ReadCells) -> ColumnScores:
        """Returns the cells' features, and the scores of the models that see nothing else."""
        features = self.encoder.features(cells)
        scores = [self.linear(features), self.trees(self.encoder.tree_features(cells))]
        return ColumnScores(features, scores, cells.blank)

    def scores(self, columns: ColumnScores, summary: Array | None) -> list[Array]:
        """Returns each one's scores [bags, outputs]. A joint model needs the pooled `summary`."""
        if not self.joint:
            return list(columns.scores)
        xp = namespace_of(columns.features, summary)
        return [*columns.scores, self.joint(xp.concat([columns.features, summary], axis=1))]

    def summarise(self, encoded: Sequence[Array], slots: Array) -> Array | None:
        """Returns the joint model's pooled features, from each member's [instances, width].

        Without a joint model it returns None.
        """
        if self.summary is None or self.joint_member is None:
            return None
        return self.summary.of_bags(encoded[self.joint_member], slots)


@dataclass(frozen=True)
class Stack:
    """All that a model with columns has beside its members."""

    experts: Experts
    mix: Mix

    def __call__(
        self,
        member_scores: Sequence[Array],
        summary: Array | None,
        has_instances: Array,
        columns: ColumnScores,
    ) -> tuple[Array, Array]:
        """Returns the scores [bags, outputs] and error factors [bags] of all the experts together.

        `summary` has the bags' pooled features, which only a joint model needs.
        """
        expert_scores = [*member_scores, *self.experts.scores(columns, summary)]
        return self.mix(expert_scores, has_instances, columns.blank)
