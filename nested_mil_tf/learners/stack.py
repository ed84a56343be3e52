"""The members' scores and the columns' experts, added with weights that suit what a case has."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from nested_mil_tf.learners.kernel import KernelModel
from nested_mil_tf.learners.linear import Linear
from nested_mil_tf.learners.summary import Summary
from nested_mil_tf.learners.trees import Trees
from nested_mil_tf.tabular.encoder import ColumnEncoder, ReadCells

BOTH, PHOTOS_ALONE, COLUMNS_ALONE = range(3)


class SeenColumns(NamedTuple):
    features: tf.Tensor
    scores: Sequence[tf.Tensor]
    """Of the linear model, and of the trees."""
    blank: tf.Tensor
    """[bags, columns]."""


@dataclass(frozen=True)
class Mix:
    """Each row is for one of BOTH, PHOTOS_ALONE and COLUMNS_ALONE."""

    weights: np.ndarray
    """[3, experts]: of the members, the linear model, the trees, and any joint model."""
    prior: np.ndarray
    """[outputs]. Each expert's scores hold it, and the sum must hold it only once."""
    losses: np.ndarray
    """[3]: on held-out cases."""
    blank_losses: np.ndarray
    """[3, columns]: how much higher that is with each column blank."""
    offsets: np.ndarray = field(default_factory=lambda: np.zeros((3, 1), np.float32))
    """[3, outputs]."""

    def __call__(
        self, experts: Sequence[tf.Tensor], has_instances: tf.Tensor, blank: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The scores, and each bag's expected error over that of a whole case."""
        has_instances = tf.convert_to_tensor(has_instances)
        with_photos = tf.where(tf.reduce_all(blank, axis=1), PHOTOS_ALONE, BOTH)
        kind = tf.where(has_instances, with_photos, COLUMNS_ALONE)
        evidence = tf.stack(list(experts), axis=1) - self.prior
        scores = tf.reduce_sum(tf.gather(self.weights, kind)[..., None] * evidence, axis=1)
        of_blanks = tf.gather(self.blank_losses, kind) * tf.cast(blank, tf.float32)
        loss = tf.gather(self.losses, kind) + tf.reduce_sum(of_blanks, axis=1)
        return scores + tf.gather(self.prior + self.offsets, kind), tf.sqrt(
            loss / self.losses[BOTH]
        )


@dataclass(frozen=True)
class Experts:
    """The models that see a case's columns."""

    encoder: ColumnEncoder
    linear: Linear
    trees: Trees
    joint_member: int | None = None
    """The member whose encoder's features the joint model sees beside the columns."""
    summary: Summary | None = None
    joint: KernelModel | None = None

    @property
    def count(self) -> int:
        return 3 if self.joint else 2

    def see(self, cells: ReadCells) -> SeenColumns:
        features = self.encoder.features(cells)
        scores = [self.linear(features), self.trees(self.encoder.for_trees(cells))]
        return SeenColumns(features, scores, cells.blank)

    def summarise(self, encoded: Sequence[tf.Tensor], slots: tf.Tensor) -> tf.Tensor | None:
        """For the joint model, from each member's features."""
        if self.summary is None or self.joint_member is None:
            return None
        return self.summary.of_bags(encoded[self.joint_member], slots)


@dataclass(frozen=True)
class Stack:
    experts: Experts
    mix: Mix

    def __call__(
        self,
        members: Sequence[tf.Tensor],
        summary: tf.Tensor | None,
        has_instances: tf.Tensor,
        seen: SeenColumns,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """As `Mix`, from the members' scores."""
        scores = [*members, *seen.scores]
        if self.experts.joint:
            scores.append(self.experts.joint(tf.concat([seen.features, summary], axis=1)))
        return self.mix(scores, has_instances, seen.blank)
