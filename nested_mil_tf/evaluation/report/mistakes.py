"""A wrong answer, with its photos and its evidence."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nested_mil_tf.serving.evidence import Evidence, drawn_regions
from nested_mil_tf.serving.model import Model
from nested_mil_tf.tasks.base import Results
from tf_records.bag import Bag

_MOST_PHOTOS = 6
_MOST_SUB_BAGS = 6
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
class MistakeCard:
    bag: Bag
    flagged: bool
    added: dict[str, float]
    """The labels given wrongly and their probabilities, surest error first; so too `missed`."""
    missed: dict[str, float]
    found: list[str]
    explained: str | None
    """The label that the effects of photos and sub-bags are on."""
    pictures: list[Picture]
    sub_bags: list[Evidence]
    vectors: list[Evidence]


def mistake_card(mistake: Mistake, model: Model, results: Results) -> MistakeCard:
    row = mistake.row
    given, true, known = results.given[row], results.targets[row] > 0, results.known[row] > 0
    probabilities = results.estimates[row]

    def labels(chosen: np.ndarray) -> dict[str, float]:
        columns = np.flatnonzero(chosen).tolist()
        columns.sort(key=lambda at: -abs(probabilities[at] - true[at]))
        return {model.data.classes[at]: float(probabilities[at]) for at in columns}

    added, missed = labels(given & ~true & known), labels(~given & true & known)
    # Evidence for the labels that were right says nothing about the mistake.
    with_evidence = {piece.label for piece in mistake.evidence}
    wrong = [name for name in (*added, *missed) if name in with_evidence][:_MOST_EXPLAINED_LABELS]
    pieces = [piece for piece in mistake.evidence if piece.label in wrong]
    effects = sorted(
        (piece for piece in pieces if piece.effect is not None and piece.label == wrong[0]),
        key=lambda piece: -abs(piece.effect or 0),
    )
    return MistakeCard(
        bag=mistake.bag,
        flagged=bool(results.review[row]),
        added=added,
        missed=missed,
        found=list(labels(given & true)),
        explained=wrong[0] if wrong else None,
        pictures=_pictures(
            mistake.bag,
            [piece for piece in pieces if piece.kind == "region"],
            [piece for piece in effects if piece.kind == "photo"],
        ),
        sub_bags=[piece for piece in effects if piece.kind == "sub_bag"][:_MOST_SUB_BAGS],
        vectors=[piece for piece in pieces if piece.kind == "vector"],
    )


def _pictures(bag: Bag, regions: list[Evidence], effects: list[Evidence]) -> list[Picture]:
    """The photos that hold a winning region or moved the answer most, in the bag's order."""
    telling = [piece.instance for piece in (*regions, *effects) if piece.instance is not None]
    positions = list(dict.fromkeys([*telling, *range(len(bag.photos))]))[:_MOST_PHOTOS]
    # A lone photo is all the evidence, whatever its effect.
    effect_of = {piece.instance: piece.effect for piece in effects if len(bag.photos) > 1}
    side = _SIDE_WITH_REGIONS if regions or len(bag.photos) == 1 else _SIDE
    pictures = []
    for position in sorted(positions):
        photo, encoded = bag.photos[position], io.BytesIO()
        drawn_regions(bag, regions, position, side).save(encoded, "JPEG", quality=80)
        pictures.append(
            Picture(
                base64.b64encode(encoded.getvalue()).decode(),
                photo.name,
                photo.sub_bag,
                effect_of.get(position),
                [piece.label for piece in regions if piece.instance == position],
            )
        )
    return pictures
