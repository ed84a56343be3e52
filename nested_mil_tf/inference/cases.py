"""One request's cases inside the graph: encoded once, and then answered with any part hidden."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.requests import Request, slots_of
from nested_mil_tf.learners.combining import SeenInstances, combined
from nested_mil_tf.learners.stack import SeenColumns
from nested_mil_tf.methods.member import Member
from nested_mil_tf.tabular.encoder import ReadCells


class Cases:
    def __init__(
        self,
        model: TargetModel,
        members: Sequence[Member],
        request: Request,
        encoded: Tensors,
        cells: ReadCells | None,
        untagged: tf.Tensor,
    ) -> None:
        """`encoded` has the features by encoder's key. `untagged` marks the bags that were."""
        self._untagged = untagged
        self.model, self._members, self.request, self.cells = model, members, request, cells
        self.slots = slots_of(request, len(model.data.sub_bags))
        self._encoded = [encoded[member.encoder.key] for member in members]
        self.embedded = [
            member.network.embed(own, self.slots, request.extras)
            for member, own in zip(members, self._encoded, strict=True)
        ]
        self.instances = self.see_instances(self.slots)
        self.columns = model.stack.experts.see(cells) if model.stack and cells else None

    def overviews(self) -> tf.Tensor:
        return self._members[0].network.overviews(self.embedded[0], self.request.extras)

    def see_instances(self, slots: tf.Tensor) -> SeenInstances:
        model, extras = self.model, self.request.extras
        scores = [
            stored.weight * member.network.scores(own, slots, extras)
            for stored, member, own in zip(model.members, self._members, self.embedded, strict=True)
        ]
        summary = model.stack.experts.summarise(self._encoded, slots) if model.stack else None
        return SeenInstances(scores, summary, tf.reduce_sum(tf.cast(slots >= 0, tf.int32), axis=2))

    def columns_without(self, blank: tf.Tensor) -> SeenColumns:
        assert self.model.stack and self.cells
        experts = self.model.stack.experts
        return experts.see(experts.encoder.blanked(self.cells, blank))

    def has_any(self, instances: SeenInstances, columns: SeenColumns | None) -> tf.Tensor:
        """[bags]: whether there is anything to answer from."""
        has_instances = tf.reduce_any(instances.counts > 0, axis=1)
        return has_instances | ~tf.reduce_all(columns.blank, axis=1) if columns else has_instances

    def estimates(self, instances: SeenInstances, columns: SeenColumns | None) -> tf.Tensor:
        scores = combined(self.model.stack, instances, columns)
        estimates = self.calibrated(lambda own: own.estimates(*scores))
        has_any = self.has_any(instances, columns)[:, None]
        return tf.where(has_any, estimates, self.model.calibration.prior)

    def calibrated(self, outputs_of: Callable[[Any], Any]) -> Any:
        """For each bag, the tensors that its own calibration gives."""
        usual = outputs_of(self.model.calibration)
        if not self.model.untagged_calibration:
            return usual
        others = outputs_of(self.model.untagged_calibration)
        return tf.nest.map_structure(partial(by_bag, self._untagged), others, usual)


def by_bag(marks: tf.Tensor, marked: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.reshape(marks, [-1] + [1] * (marked.shape.rank - 1)), marked, others)
