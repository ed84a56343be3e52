"""A batch of cases inside the scoring graph, which can be scored with any of its parts hidden.

An instance is a photo or a vector, and three kinds of index refer to one:

- Its row is its index among all the batch's instances, as in the features [instances, ...].
- Its place is its index within its case: a case's third photo is in place 2. Requests and outputs
  are [cases, places], padded to the largest case.
- Its slot is its index within its view of its case. Networks take [cases, views, slots].

`CaseLayout.rows` (by place) and `slots` (by slot) both hold rows, with -1 for no instance.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.learners.combining import MemberScores, combine_scores
from nested_mil_tf.learners.stack import ColumnScores
from nested_mil_tf.methods.member import Member
from nested_mil_tf.tabular.reader import ReadCells


class CaseLayout(NamedTuple):
    """Which instances each case has, and in which views."""

    views: tf.Tensor
    """[cases, places]: the position of each instance's view among the model's, or TO_TAG."""
    rows: tf.Tensor
    """[cases, places]: each instance's row among the features, or -1 if it has none."""
    extras: Tensors
    """What the networks take beside the features, by name: any region proposals."""
    rejected_count: tf.Tensor
    """[cases]: how many instances could not be read."""
    has_unknown_view: tf.Tensor
    """[cases]: whether an instance named a view that the model lacks."""

    @property
    def is_used(self) -> tf.Tensor:
        """Marks the places [cases, places] that hold a usable instance."""
        return self.rows >= 0

    def by_place(self, values: tf.Tensor) -> tf.Tensor:
        """Spreads [instances, ...] to [cases, places, ...], with zeros in the unused places."""
        zero_row_first = [[1, 0]] + [[0, 0]] * (values.shape.rank - 1)
        return tf.gather(tf.pad(values, zero_row_first), self.rows + 1)

    def slots(self, view_count: int) -> tf.Tensor:
        """Returns [cases, views, slots]: the rows of each view's instances, padded with -1.

        An instance whose view is still TO_TAG would be left out, so the tagger must have run.
        """
        is_in_view = self.views[:, None] == tf.range(view_count)[:, None]
        rows_by_view = tf.where(is_in_view, self.rows[:, None], -1)
        fullest = tf.reduce_max(tf.reduce_sum(tf.cast(rows_by_view >= 0, tf.int32), axis=-1))
        # Sorting brings the instances to the front. A batch without any still gets one slot.
        padded = tf.pad(rows_by_view, [[0, 0], [0, 0], [0, 1]], constant_values=-1)
        slots = tf.math.top_k(padded, tf.maximum(fullest, 1)).values
        return tf.ensure_shape(slots, [None, view_count, None])


class CaseTensors:
    """The cases as one target's members and models of columns see them.

    The costly part of each network, which embeds the instances, runs once, when this is made.
    `score_members` and `score_columns_without` can then cheaply score the same cases with a photo,
    a view or a column hidden, which is how an explanation measures that part's effect.

    Attributes:
        embeddings: for each member, its network's embeddings of all the instances.
        instances: the members' scores with nothing hidden.
        columns: the scores from the columns with nothing hidden, or None if the model has none.
    """

    def __init__(
        self,
        model: TargetModel,
        members: Sequence[Member],
        layout: CaseLayout,
        features: Tensors,
        cells: ReadCells | None,
        was_untagged: tf.Tensor,
    ) -> None:
        """Takes `features` by encoder key, and a `layout` in which every instance has its view.

        `was_untagged` marks the cases in which the tagger chose some of those views.
        """
        self.model = model
        self.members = members
        self.layout = layout
        self.cells = cells
        self._was_untagged = was_untagged
        self._features = [features[member.encoder.key] for member in members]
        self.slots = layout.slots(len(model.schema.sub_bags))
        self.embeddings = [
            member.network.embed(member_features, self.slots, layout.extras)
            for member, member_features in zip(members, self._features, strict=True)
        ]
        self.instances = self.score_members(self.slots)
        self.columns = model.stack.experts.score_columns(cells) if model.stack and cells else None

    def score_members(self, slots: tf.Tensor) -> MemberScores:
        """Scores the cases by each member, from only those instances that `slots` names.

        `slots` [cases, views, slots] is `self.slots`, or a copy with -1 for the instances to hide.
        The result is what `combine_scores` takes: each member's scores times its weight in the
        ensemble, the pooled features for the stack's joint model of instances and columns (or
        None), and the number of instances in each view.
        """
        weighted_scores = []
        # A stored member has the weight, and the built one has the network.
        for stored, member, embeddings in zip(
            self.model.members, self.members, self.embeddings, strict=True
        ):
            member_scores = member.network.scores(embeddings, slots, self.layout.extras)
            weighted_scores.append(stored.weight * member_scores)
        pooled_features = None
        if self.model.stack:
            pooled_features = self.model.stack.experts.summarise(self._features, slots)
        counts_by_view = tf.reduce_sum(tf.cast(slots >= 0, tf.int32), axis=2)
        return MemberScores(weighted_scores, pooled_features, counts_by_view)

    def score_columns_without(self, is_hidden: tf.Tensor) -> ColumnScores:
        """Scores the cases by their columns, with those that `is_hidden` [columns] marks blank."""
        assert self.model.stack and self.cells
        experts = self.model.stack.experts
        return experts.score_columns(experts.encoder.blanked(self.cells, is_hidden))

    def estimates(self, instances: MemberScores, columns: ColumnScores | None) -> tf.Tensor:
        """Combines the members' and the columns' scores, and calibrates them: [cases, estimates].

        A case with no instance and no filled cell gets the calibration's prior.
        """
        scores, error_cues = combine_scores(self.model.stack, instances, columns)
        estimates = self.calibrated(lambda calibration: calibration.estimates(scores, error_cues))
        is_answerable = has_any_input(instances, columns)
        return tf.where(is_answerable[:, None], estimates, self.model.calibration.prior)

    def calibrated(self, compute: Callable[[Any], Any]) -> Any:
        """Returns `compute(calibration)`, with each case's rows from the calibration that suits it.

        The tagger makes mistakes, so a model may have a second calibration for untagged cases.
        `compute` may return any nest of tensors [cases, ...].
        """
        usual = compute(self.model.calibration)
        if not self.model.untagged_calibration:
            return usual
        for_untagged = compute(self.model.untagged_calibration)
        return tf.nest.map_structure(partial(where_case, self._was_untagged), for_untagged, usual)


def has_any_input(instances: MemberScores, columns: ColumnScores | None) -> tf.Tensor:
    """Marks the cases that have an instance or a filled cell to answer from."""
    has_instances = tf.reduce_any(instances.counts > 0, axis=1)
    if columns is None:
        return has_instances
    return has_instances | ~tf.reduce_all(columns.blank, axis=1)


def where_case(marks: tf.Tensor, if_marked: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
    """Chooses between two tensors [cases, ...] of any rank, by `marks` [cases]."""
    shape = [-1] + [1] * (if_marked.shape.rank - 1)
    return tf.where(tf.reshape(marks, shape), if_marked, otherwise)
