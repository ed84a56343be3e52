"""The cards of mistakes.html, which each show a wrong answer with its photos and its evidence.

The effect of a photo, view or column is how much lower an estimate is without it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from nested_mil_tf.prediction.evidence import Evidence, drawn_regions
from nested_mil_tf.reports.evaluate.evaluation import Mistake
from nested_mil_tf.reports.pages.templates import jpeg_base64
from tf_records.bag import Bag

_MOST_PHOTOS = 6
_MOST_VIEWS = 6
_MOST_COLUMNS = 12
_MOST_EXPLAINED_LABELS = 4
_SMALL_SIDE = 224
_LARGE_SIDE = 320


@dataclass(frozen=True)
class Picture:
    """A photo on a card, with any regions drawn on it."""

    jpeg_base64: str
    name: str
    view: str
    effect: float | None
    region_labels: list[str]
    """The labels whose deciding regions are drawn on it."""


@dataclass(frozen=True)
class Cell:
    """One of the case's filled columns."""

    column: str
    text: str
    effect: float | None


@dataclass(frozen=True)
class MistakeCard:
    """Holds what the page shows of one mistake, besides the answer and the truth."""

    bag: Bag
    explained: str | None
    """The label, or "value", that all the effects are on. None if there is no evidence."""
    pictures: list[Picture]
    view_effects: list[Evidence]
    deciding_vectors: list[Evidence]
    cells: list[Cell]


def mistake_card(mistake: Mistake, wrong_labels: Sequence[str]) -> MistakeCard:
    """Returns a card with the evidence for the `wrong_labels`, which come the worst first.

    Regions are shown for the first few that have evidence, and effects for the first alone.
    """
    has_evidence = {piece.label for piece in mistake.evidence}
    labels = [label for label in wrong_labels if label in has_evidence][:_MOST_EXPLAINED_LABELS]
    explained = labels[0] if labels else None
    evidence = [piece for piece in mistake.evidence if piece.label in labels]
    effects = [piece for piece in evidence if piece.effect is not None and piece.label == explained]
    effects.sort(key=lambda piece: -abs(piece.effect or 0))
    return MistakeCard(
        bag=mistake.bag,
        explained=explained,
        pictures=_pictures(mistake.bag, _of_kind("region", evidence), _of_kind("photo", effects)),
        view_effects=_of_kind("sub_bag", effects)[:_MOST_VIEWS],
        deciding_vectors=_of_kind("vector", evidence),
        cells=_cells(mistake.bag, _of_kind("column", effects)),
    )


def _of_kind(kind: str, evidence: Sequence[Evidence]) -> list[Evidence]:
    return [piece for piece in evidence if piece.kind == kind]


def _cells(bag: Bag, effects: list[Evidence]) -> list[Cell]:
    """Returns the case's filled columns, with those that moved the answer most first."""
    # The evidence of a column has the column's name in `sub_bag`.
    effect_of = {piece.sub_bag: piece.effect for piece in effects}
    names = sorted(bag.columns, key=lambda name: -abs(effect_of.get(name) or 0))
    return [Cell(name, bag.columns[name], effect_of.get(name)) for name in names[:_MOST_COLUMNS]]


def _pictures(bag: Bag, regions: list[Evidence], effects: list[Evidence]) -> list[Picture]:
    """Returns the photos that hold a deciding region or moved the answer most, in the case's order.

    `effects` come the largest first. Other photos fill any room that is left.
    """
    evidence = [*regions, *effects]
    with_evidence = [piece.instance for piece in evidence if piece.instance is not None]
    by_importance = list(dict.fromkeys([*with_evidence, *range(len(bag.photos))]))
    # An only photo is all that the answer rests on, so its effect is not worth showing.
    is_lone = len(bag.photos) == 1
    effect_of = {} if is_lone else {piece.instance: piece.effect for piece in effects}
    # The model may have tagged a photo that came without a view.
    view_of = {piece.instance: piece.sub_bag for piece in evidence}
    side = _LARGE_SIDE if regions or is_lone else _SMALL_SIDE
    pictures = []
    for position in sorted(by_importance[:_MOST_PHOTOS]):
        photo = bag.photos[position]
        pictures.append(
            Picture(
                jpeg_base64=jpeg_base64(drawn_regions(bag, regions, position, side)),
                name=photo.name,
                view=view_of.get(position, photo.sub_bag),
                effect=effect_of.get(position),
                region_labels=[piece.label for piece in regions if piece.instance == position],
            )
        )
    return pictures
