"""A wrong answer, with its photos and its evidence."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from nested_mil_tf.prediction.evidence import Evidence, drawn_regions
from tf_records.bag import Bag

_MOST_PHOTOS = 6
_MOST_SUB_BAGS = 6
_MOST_COLUMNS = 12
_MOST_EXPLAINED_LABELS = 4
_SIDE, _SIDE_WITH_REGIONS = 224, 320


@dataclass(frozen=True)
class Mistake:
    row: int
    """In the results."""
    bag: Bag
    evidence: Sequence[Evidence]


@dataclass(frozen=True)
class Picture:
    jpeg_base64: str
    name: str
    sub_bag: str
    effect: float | None
    regions: list[str]
    """The labels whose winning regions are drawn on it."""


@dataclass(frozen=True)
class Cell:
    column: str
    text: str
    effect: float | None


@dataclass(frozen=True)
class MistakeCard:
    bag: Bag
    explained: str | None
    """The answer that the effects of photos, sub-bags and columns are on."""
    pictures: list[Picture]
    sub_bags: list[Evidence]
    vectors: list[Evidence]
    cells: list[Cell]


def mistake_card(mistake: Mistake, names: Sequence[str]) -> MistakeCard:
    """With the evidence for the answers that have these `names`, the worst first."""
    with_evidence = {piece.label for piece in mistake.evidence}
    wrong = [name for name in names if name in with_evidence][:_MOST_EXPLAINED_LABELS]
    pieces = [piece for piece in mistake.evidence if piece.label in wrong]
    effects = sorted(
        (piece for piece in pieces if piece.effect is not None and piece.label == wrong[0]),
        key=lambda piece: -abs(piece.effect or 0),
    )
    return MistakeCard(
        bag=mistake.bag,
        explained=wrong[0] if wrong else None,
        pictures=_pictures(
            mistake.bag,
            [piece for piece in pieces if piece.kind == "region"],
            [piece for piece in effects if piece.kind == "photo"],
        ),
        sub_bags=[piece for piece in effects if piece.kind == "sub_bag"][:_MOST_SUB_BAGS],
        vectors=[piece for piece in pieces if piece.kind == "vector"],
        cells=_cells(mistake.bag, [piece for piece in effects if piece.kind == "column"]),
    )


def _cells(bag: Bag, effects: list[Evidence]) -> list[Cell]:
    """The bag's columns that are not blank, those that moved the answer most first."""
    effect_of = {piece.sub_bag: piece.effect for piece in effects}
    names = sorted(bag.columns, key=lambda name: -abs(effect_of.get(name) or 0))[:_MOST_COLUMNS]
    return [Cell(name, bag.columns[name], effect_of.get(name)) for name in names]


def _pictures(bag: Bag, regions: list[Evidence], effects: list[Evidence]) -> list[Picture]:
    """The photos that hold a winning region or moved the answer most, in the bag's order."""
    telling = [piece.instance for piece in (*regions, *effects) if piece.instance is not None]
    positions = list(dict.fromkeys([*telling, *range(len(bag.photos))]))[:_MOST_PHOTOS]
    # A lone photo is all the evidence, whatever its effect.
    effect_of = {piece.instance: piece.effect for piece in effects if len(bag.photos) > 1}
    # The model may have tagged a photo that came without a view.
    view_of = {piece.instance: piece.sub_bag for piece in (*regions, *effects)}
    side = _SIDE_WITH_REGIONS if regions or len(bag.photos) == 1 else _SIDE
    pictures = []
    for position in sorted(positions):
        photo = bag.photos[position]
        pictures.append(
            Picture(
                jpeg_base64(drawn_regions(bag, regions, position, side)),
                photo.name,
                view_of.get(position, photo.sub_bag),
                effect_of.get(position),
                [piece.label for piece in regions if piece.instance == position],
            )
        )
    return pictures


def jpeg_base64(image: Image.Image) -> str:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=80)
    return base64.b64encode(encoded.getvalue()).decode()
