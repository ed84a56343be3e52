"""The evidence behind an answer, as rows and as pictures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from PIL import Image

from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.inference.model_card import ModelCard, without_prefix
from nested_mil_tf.inference.outputs import is_answered, task_of
from nested_mil_tf.review.reuse.photo_search import Reuse
from nested_mil_tf.tasks.base import Answer
from tf_records.bag import Bag, Box, Corners
from tf_records.inspection.contact_sheet import thumbnail


@dataclass(frozen=True)
class Evidence:
    """A part of a case that bears on its answer or its review: a row of the evidence table."""

    label: str
    """The class that it bears on, or "value". For a reused photo or a similar case, that id."""
    kind: str
    """sub_bag, photo, region, vector, column, odd_photo, odd_vector, odd_column, reused_photo or
    similar_case."""
    sub_bag: str
    """The view, the column's name, or what is recorded of a similar case."""
    instance: int | None = None
    """The position of the photo or vector in the case."""
    effect: float | None = None
    """How much lower the label's estimate is without this part, or how alike a case is."""
    corners: Corners | None = None
    """The region in the photo."""
    target: str = ""
    """The target's name, where a model has several."""


def served_sub_bags(bag: Bag, answer: Answer, card: ModelCard) -> list[str]:
    """Returns each instance's view, with those that the model gave to untagged photos."""
    given_views = bag.instance_sub_bags
    if not card.tags_photos:
        return given_views
    # The model's list may be padded, and has an empty name for a photo that it could not use.
    pairs = zip(given_views, answer["photo_sub_bags"], strict=False)
    return [served.decode() or given for given, served in pairs]


def answer_evidence(bag: Bag, answer: Answer, card: ModelCard) -> Iterator[Evidence]:
    """Yields what speaks for and against each label or amount of an explained answer."""
    if not is_answered(answer):
        return
    views = served_sub_bags(bag, answer, card)
    for target in card.targets:
        outputs = without_prefix(answer, target)
        for label, estimate_index in task_of(target).explained(outputs).items():
            found = [
                *_effects(label, estimate_index, outputs, bag, views, card),
                *_deciding_instance(label, estimate_index, outputs, views, card),
            ]
            yield from (replace(evidence, target=target.name) for evidence in found)


def review_evidence(
    bag: Bag, answer: Answer, card: ModelCard, reuses: Sequence[Reuse]
) -> Iterator[Evidence]:
    """Yields the instances and cells that are unfamiliar, and the photos that are reused."""
    views = served_sub_bags(bag, answer, card)
    for position, is_odd in enumerate(answer.get("odd_instances", ())):
        if is_odd:
            yield Evidence("", f"odd_{input_for(card).noun}", views[position], position)
    for column, is_odd in zip(card.columns, answer.get("odd_columns", ()), strict=False):
        if is_odd:
            yield Evidence("", "odd_column", column.name)
    for reuse in reuses:
        yield Evidence(reuse.case, "reused_photo", views[reuse.position], reuse.position)


def drawn_regions(bag: Bag, found: Sequence[Evidence], position: int, side: int) -> Image.Image:
    """Returns the case's photo at `position`, at most `side` pixels wide, with its regions."""
    boxes = [
        Box(evidence.label, evidence.corners)
        for evidence in found
        if evidence.corners and evidence.instance == position
    ]
    return thumbnail(bag.photos[position], side, boxes)


def _effects(
    label: str,
    estimate_index: int,
    outputs: Answer,
    bag: Bag,
    views: Sequence[str],
    card: ModelCard,
) -> Iterator[Evidence]:
    """Yields the effect of each view, photo and filled cell that the case has.

    `estimate_index` is the label's position among the target's estimates, and `views` has each
    instance's view.
    """
    for view, effects in zip(card.sub_bags, outputs["sub_bag_effects"], strict=True):
        if card.reads_sub_bags and view in views:
            yield Evidence(label, "sub_bag", view, effect=float(effects[estimate_index]))
    noun = input_for(card).noun
    # The outputs may be padded to the size of a larger case.
    for position, effects in enumerate(outputs.get("photo_effects", ())[: len(views)]):
        yield Evidence(label, noun, views[position], position, float(effects[estimate_index]))
    for column, effects in zip(card.columns, outputs.get("column_effects", ()), strict=False):
        if column.name in bag.columns:
            yield Evidence(label, "column", column.name, effect=float(effects[estimate_index]))


def _deciding_instance(
    label: str, estimate_index: int, outputs: Answer, views: Sequence[str], card: ModelCard
) -> Iterator[Evidence]:
    """Yields the instance or the region that decided the estimate, if the model names one.

    A network that max-pools over instances does: its outputs "winning_instance" and
    "winning_region" say where each maximum was. The arguments are as for `_effects`.
    """
    if "winning_instance" not in outputs or not views:
        return
    position = int(outputs["winning_instance"][estimate_index])
    if "winning_region" not in outputs:
        yield Evidence(label, input_for(card).noun, views[position], position)
        return
    corners = tuple(outputs["winning_region"][estimate_index].tolist())
    # Zeros say that this estimate has no region.
    if any(corners):
        yield Evidence(label, "region", views[position], position, corners=corners)
