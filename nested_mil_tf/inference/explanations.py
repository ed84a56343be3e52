"""The part of the scoring graph that says why: each part's effect, and the deciding instances.

A part is a view, an instance or a column. A winner is the instance, or the region of it, that
decides an output. A place is an instance's index within its case: a case's third photo is in place
2.
"""

from collections.abc import Callable

import numpy as np

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.inference.case_tensors import CaseTensors, Hidden
from nested_mil_tf.inference.hirescam import hirescam_regions
from nested_mil_tf.layers.arrays import Array, namespace_of


def explain(
    cases: CaseTensors, estimates: Array, hides_instances: bool, pixels: Array | None
) -> dict[str, Array]:
    """Returns the outputs that explain the `estimates` [cases, estimates].

    An effect is how much lower each estimate is without one part of the case. Each output of
    effects is [cases, parts, estimates].

    Args:
        hides_instances: whether each instance gets an effect. Vectors are too many for that.
        pixels: the photos as the first member's backbone takes them, for HiResCAM to find regions
            in if no member has winners of its own. None if that is not wanted.
    """
    outputs = {"sub_bag_effects": _view_effects(cases, estimates)}
    if hides_instances:
        outputs["photo_effects"] = _instance_effects(cases, estimates)
    if cases.cells:
        outputs |= _column_effects(cases, estimates)
    winners = _members_winners(cases)
    if not winners and pixels is not None:
        winners = hirescam_regions(cases, pixels, estimates, outputs["photo_effects"])
    if "instance" in winners:
        outputs["winning_instance"] = _places_of(winners["instance"], cases.layout.rows)
    if "region" in winners:
        outputs["winning_region"] = winners["region"]
    return outputs


def _view_effects(cases: CaseTensors, estimates: Array) -> Array:
    """Returns [cases, views, estimates]: how much lower each estimate is without each view."""
    view_count = len(cases.model.schema.sub_bags)
    return _effects(estimates, lambda view: cases.estimates(Hidden(view=view)), view_count)


def _instance_effects(cases: CaseTensors, estimates: Array) -> Array:
    """Returns [cases, places, estimates]: how much lower each estimate is without each instance."""
    rows = cases.layout.rows
    place_count = namespace_of(rows).shape(rows)[1]
    return _effects(estimates, lambda place: cases.estimates(Hidden(place=place)), place_count)


def _column_effects(cases: CaseTensors, estimates: Array) -> dict[str, Array]:
    """Returns the effects of the columns, by the outputs' names.

    `column_effects` has one for each column. `input_effects` has two: that of all the photos
    together, and that of all the columns together.
    """
    assert cases.cells
    column_count = len(cases.cells.numbers)

    def without_column(column: Array) -> Array:
        # The index `column_count`, one past the last column, stands for all columns at once.
        is_hidden = (column == np.arange(column_count, dtype=np.int32)) | (column == column_count)
        return cases.estimates(Hidden(columns=is_hidden))

    effects = _effects(estimates, without_column, column_count + 1)
    of_all_photos = estimates - cases.estimates(Hidden(all_instances=True))
    of_all_columns = effects[:, column_count]
    return {
        "column_effects": effects[:, :column_count],
        "input_effects": namespace_of(estimates).stack([of_all_photos, of_all_columns], axis=1),
    }


def _effects(
    estimates: Array,
    estimates_without: Callable[[Array], Array],
    part_count: Array | int,
) -> Array:
    """Returns [cases, parts, estimates]: the estimates, less those without each part in turn."""
    xp = namespace_of(estimates)
    by_part = xp.stack_each(lambda part: estimates - estimates_without(part), part_count, estimates)
    return xp.transpose(by_part, [1, 0, 2])


def _members_winners(cases: CaseTensors) -> Tensors:
    """Returns `Network.winners` of the first member that has any, or {} if none has.

    Only a network in which one instance decides each output has winners.
    """
    for member, embeddings in zip(cases.members, cases.embeddings, strict=True):
        if winners := member.network.winners(embeddings, cases.slots, cases.layout.extras):
            return winners
    return {}


def _places_of(wanted_rows: Array, rows: Array) -> Array:
    """Turns rows of the batch [cases, outputs] into places within each case.

    `rows` [cases, places] is the layout's. For a case without instances the result means nothing.
    """
    xp = namespace_of(rows)
    # One more place, since a batch may have none, and argmax needs one.
    padded_rows = xp.pad(rows, [[0, 0], [0, 1]])
    is_there = padded_rows[:, None] == wanted_rows[..., None]
    return xp.argmax(xp.astype(is_there, np.int32), axis=-1)
