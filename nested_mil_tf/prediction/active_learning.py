"""Which cases to label next: unsure and typical ones, unlike each other, and some at random."""

import math

import numpy as np

from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.outputs import OK, estimates_in
from nested_mil_tf.prediction.rows import Prediction, lot

_CANDIDATES_A_PICK = 5
_TYPICAL_SHARE, _MOST_FOR_TYPICAL = 0.4, 1000
_ALIKE = 0.98
# Cases with a lower lot are left for the random draws, which would otherwise hold no hard case.
_KEPT_FOR_DRAWS = 0.25


class ActiveLearner:
    def __init__(self, card: ModelCard, count: int, spot_share: float) -> None:
        self._card, self._count, self._spot_share = card, count, spot_share
        self._ids: list[str] = []
        self._groups: list[str] = []
        self._lots: list[float] = []
        self._doubts: list[float] = []
        self._looks: list[np.ndarray] = []

    def add(self, prediction: Prediction) -> None:
        answer, photos = prediction.answer, len(prediction.bag.photos)
        if prediction.row["status"] != OK or prediction.reuses:
            return
        if self._card.gives_fingerprints:
            look = answer["photo_prints"][:photos].sum(axis=0)
        else:
            look = np.hstack([estimates_in(answer, own) for own in self._card.targets])
        self._ids.append(prediction.bag.id)
        self._groups.append(prediction.as_given.group or prediction.bag.id)
        self._lots.append(lot(prediction.bag))
        self._doubts.append(prediction.priority)
        self._looks.append(look.astype(np.float32))

    def chosen(self) -> dict[str, bool]:
        """By id, whether the case was drawn at random."""
        if not self._ids:
            return {}
        figures = (
            np.array(self._lots),
            np.array(self._doubts),
            np.stack(self._looks),
            np.array(self._groups),
        )
        drawn, picked = choose(*figures, self._count, self._spot_share)
        return {self._ids[at]: at in drawn for at in (*drawn, *picked)}


def choose(
    lots: np.ndarray,
    doubts: np.ndarray,
    looks: np.ndarray,
    groups: np.ndarray,
    count: int,
    spot_share: float,
) -> tuple[list[int], list[int]]:
    """The positions of those drawn at random, and of those picked."""
    by_lot = np.argsort(lots, kind="stable")
    drawn = by_lot[: math.ceil(count * spot_share)].tolist()
    wanted, rest = count - len(drawn), by_lot[len(drawn) :]
    free = rest[lots[rest] >= _KEPT_FOR_DRAWS]
    rest = free if len(free) >= 2 * wanted else rest
    rest = rest[np.argsort(-doubts[rest], kind="stable")]
    centred = looks - looks.mean(axis=0)
    units = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
    unsure = rest[: _CANDIDATES_A_PICK * wanted]
    # Unsure cases can't show that a model is sure and wrong, as class names often are.
    some = rest[np.argsort(lots[rest], kind="stable")][:_MOST_FOR_TYPICAL]
    typical = some[_representatives(units[some], round(_TYPICAL_SHARE * wanted))]
    picked: list[int] = []
    for at in dict.fromkeys([*typical, *unsure[_representatives(units[unsure], wanted)], *rest]):
        if len(picked) == wanted:
            break
        taken = [*drawn, *picked]
        if groups[at] not in groups[taken] and not (units[taken] @ units[at] > _ALIKE).any():
            picked.append(int(at))
    return drawn, picked


def _representatives(units: np.ndarray, count: int) -> list[int]:
    """Each in turn is the one that brings all the others nearest to a chosen one."""
    likeness, nearest, chosen = units @ units.T, np.full(len(units), -1.0), []
    for _ in range(min(count, len(units))):
        chosen.append(int(np.maximum(likeness, nearest).sum(axis=1).argmax()))
        nearest = np.maximum(nearest, likeness[chosen[-1]])
    return chosen
