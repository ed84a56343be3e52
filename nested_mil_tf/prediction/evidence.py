"""The evidence behind an answer, as rows and as pictures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from PIL import Image

from nested_mil_tf.inference.answer_kinds import Answer
from nested_mil_tf.inference.interface import Interface, Target
from nested_mil_tf.prediction.answers import is_answered
from nested_mil_tf.review.photo_index import Reuse
from tf_records.bag import Bag, Box, Corners
from tf_records.inspection.contact_sheet import thumbnail


@dataclass(frozen=True)
class Evidence:
    label: str
    kind: str
    """sub_bag, photo, region, vector or column; or one of `oddities`."""
    sub_bag: str
    """Or the column's name."""
    instance: int | None = None
    """The position of the photo or vector in the bag."""
    effect: float | None = None
    """How much lower the label's estimate is without this sub-bag or photo."""
    corners: Corners | None = None
    target: str = ""
    """Its name, where a model has several."""


def served_sub_bags(bag: Bag, answer: Answer, interface: Interface) -> list[str]:
    """Of each instance, with the views that the model gave to untagged photos."""
    names = bag.instance_sub_bags
    if not interface.tags_photos:
        return names
    return [
        served.decode() or name
        for name, served in zip(names, answer["photo_sub_bags"], strict=False)
    ]


def evidence(bag: Bag, answer: Answer, interface: Interface) -> Iterator[Evidence]:
    if not is_answered(answer):
        return
    for target in interface.targets:
        found = _of_target(bag, target.own(answer), target, interface)
        yield from (replace(own, target=target.name) for own in found)


def _of_target(
    bag: Bag, answer: Answer, target: Target, interface: Interface
) -> Iterator[Evidence]:
    owners = served_sub_bags(bag, answer, interface)
    for label, column in target.kind.explained(answer).items():
        for name, effects in zip(interface.sub_bags, answer["sub_bag_effects"], strict=True):
            if interface.reads_sub_bags and name in owners:
                yield Evidence(label, "sub_bag", name, effect=float(effects[column]))
        noun = interface.instances.noun
        for position, effects in enumerate(answer.get("photo_effects", ())[: len(owners)]):
            yield Evidence(label, noun, owners[position], position, float(effects[column]))
        for own, effects in zip(interface.columns, answer.get("column_effects", ()), strict=False):
            if own.name in bag.columns:
                yield Evidence(label, "column", own.name, effect=float(effects[column]))
        if "winning_instance" in answer and owners:
            winner = int(answer["winning_instance"][column])
            found = Evidence(label, noun, owners[winner], winner)
            if "winning_region" in answer:
                corners = tuple(answer["winning_region"][column].tolist())
                found = replace(found, kind="region", corners=corners)
            if found.corners is None or any(found.corners):
                yield found


def oddities(
    bag: Bag, answer: Answer, interface: Interface, reuses: Sequence[Reuse]
) -> Iterator[Evidence]:
    """What is unfamiliar or reused. A reused photo's label is the id of the earlier case."""
    owners = served_sub_bags(bag, answer, interface)
    for position, is_odd in enumerate(answer.get("odd_instances", ())):
        if is_odd:
            yield Evidence("", f"odd_{interface.instances.noun}", owners[position], position)
    for column, is_odd in zip(interface.columns, answer.get("odd_columns", ()), strict=False):
        if is_odd:
            yield Evidence("", "odd_column", column.name)
    for reuse in reuses:
        yield Evidence(reuse.case, "reused_photo", owners[reuse.position], reuse.position)


def drawn_regions(bag: Bag, found: Sequence[Evidence], position: int, side: int) -> Image.Image:
    """One of the bag's photos, with the regions in it that won a label."""
    boxes = [Box(e.label, e.corners) for e in found if e.corners and e.instance == position]
    return thumbnail(bag.photos[position], side, boxes)
