"""One request's cases inside the graph: encoded once, and then answered with any part hidden."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from nested_mil_tf.learners.stack import SeenColumns
from nested_mil_tf.methods.member import Member
from nested_mil_tf.model.error_cues import error_cues_from
from nested_mil_tf.model.model import Model
from nested_mil_tf.model.requests import Request, slots_of


class SeenInstances(NamedTuple):
    scores: Sequence[tf.Tensor]
    """Each member's, times its weight."""
    summary: tf.Tensor | None
    counts: tf.Tensor
    """[bags, sub_bags]."""

    def none(self) -> "SeenInstances":
        return self._replace(counts=tf.zeros_like(self.counts))


class Cases:
    def __init__(
        self,
        model: Model,
        members: Sequence[Member],
        request: Request,
        encoded: Mapping[str, tf.Tensor],
    ) -> None:
        """`encoded` has the instances' features by encoder's key."""
        self._model, self._members, self.request = model, members, request
        self.slots = slots_of(request, len(model.data.sub_bags))
        self.cells = request.cells
        self._encoded = [encoded[member.encoder.key] for member in members]
        self.embedded = [
            member.network.embed(own, self.slots, request.extras)
            for member, own in zip(members, self._encoded, strict=True)
        ]
        self.instances, self.columns = self.see_instances(self.slots), self.see_columns(self.cells)

    def overviews(self) -> tf.Tensor:
        return self._members[0].network.overviews(self.embedded[0], self.request.extras)

    def see_instances(self, slots: tf.Tensor) -> SeenInstances:
        model, extras = self._model, self.request.extras
        scores = [
            stored.weight * member.network.scores(own, slots, extras)
            for stored, member, own in zip(model.members, self._members, self.embedded, strict=True)
        ]
        summary = model.stack.experts.summarise(self._encoded, slots) if model.stack else None
        return SeenInstances(scores, summary, tf.reduce_sum(tf.cast(slots >= 0, tf.int32), axis=2))

    def see_columns(self, cells: tf.Tensor) -> SeenColumns | None:
        return self._model.stack.experts.see(cells) if self._model.stack else None

    def has_any(self, instances: SeenInstances, columns: SeenColumns | None) -> tf.Tensor:
        """[bags]: whether there is anything to answer from."""
        has_instances = tf.reduce_any(instances.counts > 0, axis=1)
        return has_instances | ~tf.reduce_all(columns.blank, axis=1) if columns else has_instances

    def estimates(self, instances: SeenInstances, columns: SeenColumns | None) -> tf.Tensor:
        stack, calibration = self._model.stack, self._model.calibration
        if stack and columns:
            has_instances = tf.reduce_any(instances.counts > 0, axis=1)
            scores, factor = stack(instances.scores, instances.summary, has_instances, columns)
        else:
            scores, factor = tf.add_n(list(instances.scores)), None
        estimates = calibration.estimates(scores, error_cues_from(instances.counts, factor))
        return tf.where(self.has_any(instances, columns)[:, None], estimates, calibration.prior)
