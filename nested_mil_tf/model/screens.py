"""Inside the graph: what is unfamiliar about each case, and which view to ask for."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from nested_mil_tf.checks.reasons import UNFAMILIAR_CASE
from nested_mil_tf.model.cases import Cases
from nested_mil_tf.model.model import Model


class Screened(NamedTuple):
    unfamiliar: tf.Tensor
    """[bags]."""
    evidence: dict[str, tf.Tensor]
    photo_prints: dict[str, tf.Tensor]


def screened(model: Model, cases: Cases, describes_photos: bool) -> Screened:
    request, evidence, prints = cases.request, {}, {}
    used = request.numbers >= 0
    unfamiliar = tf.zeros_like(request.status, tf.bool)

    def by_place(values: tf.Tensor) -> tf.Tensor:
        """[bags, photos, ...], with zeros for padding and unusable photos."""
        padding = [[1, 0], *[[0, 0]] * (values.shape.rank - 1)]
        return tf.gather(tf.pad(values, padding), request.numbers + 1)

    if familiarity := model.familiarity:
        features = cases.overviews()
        oddness = by_place(familiarity.oddness(features))
        unfamiliar, evidence["odd_instances"] = familiarity.judge(oddness, used)
        if describes_photos:
            prints["photo_prints"] = by_place(familiarity.prints(features))
            prints["photo_oddness"] = oddness
    if model.stack:
        evidence["odd_columns"] = model.stack.experts.encoder.strange(cases.cells)
        unfamiliar |= tf.reduce_any(evidence["odd_columns"], axis=1)
    return Screened(unfamiliar, evidence, prints)


def view_to_ask_for(
    model: Model, estimates: tf.Tensor, present: tf.Tensor, reasons: Mapping[str, tf.Tensor]
) -> tf.Tensor:
    """Its name, or "". No further photo would make an unfamiliar case familiar."""
    could_settle = tf.reduce_any(list(reasons.values()), axis=0) & ~reasons[UNFAMILIAR_CASE]
    if not model.view_worth:
        return tf.fill(tf.shape(could_settle), "")
    task = model.task
    classes = estimates if task.marks_classes else tf.zeros_like(estimates[:, : task.outputs])
    best = tf.where(could_settle, model.view_worth.best_missing(classes, present), -1)
    return tf.gather(["", *model.data.sub_bags], best + 1)
