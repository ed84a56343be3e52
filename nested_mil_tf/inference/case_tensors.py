"""A batch of cases inside the scoring graph, which can be scored with any of its parts hidden.

All of it takes NumPy arrays or tensors.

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

import numpy as np

from nested_mil_tf.calibration.base import Decision
from nested_mil_tf.calibration.calibration_set import ClassAnswers
from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.scorers import NO_VIEW
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.learners.combining import MemberScores, combine_scores
from nested_mil_tf.learners.stack import ColumnScores
from nested_mil_tf.methods.member import Member
from nested_mil_tf.tabular.reader import ReadCells


class CaseLayout(NamedTuple):
    """Which instances each case has, and in which views."""

    views: Array
    """[cases, places]: the position of each instance's view among the model's, or TO_TAG."""
    rows: Array
    """[cases, places]: each instance's row among the features, or -1 if it has none."""
    extras: Tensors
    """What the networks take beside the features, by name: any region proposals."""
    rejected_count: Array
    """[cases]: how many instances could not be read."""
    has_unknown_view: Array
    """[cases]: whether an instance named a view that the model lacks."""

    @property
    def is_used(self) -> Array:
        """Marks the places [cases, places] that hold a usable instance."""
        return self.rows >= 0

    @property
    def used_views(self) -> Array:
        """Returns `views`, with NO_VIEW in the places that hold no usable instance."""
        return namespace_of(self.rows).where(self.is_used, self.views, NO_VIEW)

    def by_place(self, values: Array) -> Array:
        """Spreads [instances, ...] to [cases, places, ...], with zeros in the unused places."""
        xp = namespace_of(values)
        zero_row_first = [[1, 0]] + [[0, 0]] * (len(values.shape) - 1)
        return xp.take(xp.pad(values, zero_row_first), self.rows + 1, axis=0)

    def slots(self, view_count: int) -> Array:
        """Returns [cases, views, slots]: the rows of each view's instances, padded with -1.

        An instance whose view is still TO_TAG would be left out, so the tagger must have run.
        """
        xp = namespace_of(self.rows)
        is_in_view = self.views[:, None] == np.arange(view_count, dtype=np.int32)[:, None]
        rows_by_view = xp.where(is_in_view, self.rows[:, None], -1)
        fullest = xp.max(xp.sum(xp.astype(rows_by_view >= 0, np.int32), axis=-1))
        # Sorting brings the instances to the front. A batch without any still gets one slot.
        padded = xp.pad(rows_by_view, [[0, 0], [0, 0], [0, 1]], constant_values=-1)
        slots = xp.largest(padded, xp.maximum(fullest, 1))
        return xp.with_shape(slots, [None, view_count, None])


class Hidden(NamedTuple):
    """Says which one part to leave out of every case."""

    view: Array | None = None
    """A view's position."""
    place: Array | None = None
    columns: Array | None = None
    """[columns]: marks those to make blank."""
    all_instances: bool = False


_NOTHING = Hidden()


class CaseTensors:
    """The cases as one target's members and models of columns see them.

    The costly part of each network, which embeds the instances, runs once, when this is made.
    `estimates` can then cheaply score the same cases with a photo, a view or a column hidden, which
    is how an explanation measures that part's effect.

    Attributes:
        embeddings: for each member, its network's embeddings of all the instances.
        instances: the members' scores with nothing hidden.
        columns: the scores from the columns with nothing hidden, or None if the model has none.
        of_classes: the same cases as the target sees them whose classes settle this one's amount.
    """

    def __init__(
        self,
        model: TargetModel,
        members: Sequence[Member],
        layout: CaseLayout,
        features: Tensors,
        cells: ReadCells | None,
        was_untagged: Array,
        of_classes: "CaseTensors | None",
    ) -> None:
        """Takes `features` by encoder key, and a `layout` in which every instance has its view.

        `was_untagged` marks the cases in which the tagger chose some of those views.
        """
        self.model = model
        self.members = members
        self.layout = layout
        self.cells = cells
        self.of_classes = of_classes
        self._was_untagged = was_untagged
        self._features = [features[member.encoder.key] for member in members]
        self.slots = layout.slots(len(model.schema.sub_bags))
        self.embeddings = [
            member.network.embed(member_features, self.slots, layout.extras)
            for member, member_features in zip(members, self._features, strict=True)
        ]
        self.instances = self._score_members(self.slots)
        self.columns = model.stack.experts.score_columns(cells) if model.stack and cells else None

    def instance_features(self) -> Array:
        """Returns [instances, width]: what each photo or vector looks like to the first member."""
        return self.members[0].network.instance_features(self.embeddings[0], self.layout.extras)

    def _score_members(self, slots: Array) -> MemberScores:
        """Scores the cases by each member, from only those instances that `slots` names.

        `slots` [cases, views, slots] is `self.slots`, or a copy with -1 for the instances to hide.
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
        xp = namespace_of(slots)
        counts_by_view = xp.sum(xp.astype(slots >= 0, np.int32), axis=2)
        return MemberScores(weighted_scores, pooled_features, counts_by_view)

    def estimates(self, hidden: Hidden = _NOTHING) -> Array:
        """Combines the members' and the columns' scores, and calibrates them: [cases, estimates].

        A case with no instance and no filled cell gets the calibration's prior.
        """
        instances = self._instances_without(hidden)
        columns = self._columns_without(hidden)
        scores, error_cues = combine_scores(self.model.stack, instances, columns)
        if (fixed := self.model.task.fixed) and self.of_classes:
            classes = self.of_classes.class_answers(list(fixed.by_class), hidden)
            error_cues = error_cues._replace(classes=classes)
        estimates = self.calibrated(lambda calibration: calibration.estimates(scores, error_cues))
        is_answerable = has_any_input(instances, columns)
        prior = np.array(self.model.calibration.prior, np.float32)
        return namespace_of(estimates).where(is_answerable[:, None], estimates, prior)

    def class_answers(self, names: Sequence[str], hidden: Hidden) -> ClassAnswers:
        """Returns what this target answers about the classes that settle another's amount."""
        estimates = self.estimates(hidden)
        given = self.calibrated(lambda calibration: calibration.decide(estimates).given)
        return self.model.task.class_answers(names, estimates, given)

    def _instances_without(self, hidden: Hidden) -> MemberScores:
        if hidden.all_instances:
            return self.instances.none()
        if hidden.view is not None:
            view_count = len(self.model.schema.sub_bags)
            is_hidden = hidden.view == np.arange(view_count, dtype=np.int32)[:, None]
        elif hidden.place is not None:
            is_hidden = self.slots == self.layout.rows[:, hidden.place, None, None]
        else:
            return self.instances
        return self._score_members(namespace_of(self.slots).where(is_hidden, -1, self.slots))

    def _columns_without(self, hidden: Hidden) -> ColumnScores | None:
        if hidden.columns is None or not (self.model.stack and self.cells):
            return self.columns
        experts = self.model.stack.experts
        return experts.score_columns(experts.encoder.blanked(self.cells, hidden.columns))

    def calibrated(self, compute: Callable[[Any], Any]) -> Any:
        """Returns `compute(calibration)`, with each case's rows from the calibration that suits it.

        The tagger makes mistakes, so a model may have a second calibration for untagged cases.
        `compute` may return whatever `where_case` takes.
        """
        usual = compute(self.model.calibration)
        if not self.model.untagged_calibration:
            return usual
        for_untagged = compute(self.model.untagged_calibration)
        return where_case(self._was_untagged, for_untagged, usual)


def has_any_input(instances: MemberScores, columns: ColumnScores | None) -> Array:
    """Marks the cases that have an instance or a filled cell to answer from."""
    xp = namespace_of(instances.counts)
    has_instances = xp.any(instances.counts > 0, axis=1)
    if columns is None:
        return has_instances
    return has_instances | ~xp.all(columns.blank, axis=1)


def where_case(marks: Array, if_marked: Any, otherwise: Any) -> Any:
    """Chooses by `marks` [cases] between two arrays [cases, ...], or dicts or decisions of them."""
    if isinstance(if_marked, dict):
        return {name: where_case(marks, if_marked[name], otherwise[name]) for name in if_marked}
    if isinstance(if_marked, Decision):
        return Decision(*map(partial(where_case, marks), if_marked, otherwise))
    xp = namespace_of(marks, if_marked)
    shape = [-1] + [1] * (len(if_marked.shape) - 1)
    return xp.where(xp.reshape(marks, shape), if_marked, otherwise)
