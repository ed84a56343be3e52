"""Chooses the cases to label next, for `predict --label_next`.

Some are drawn at random, as spot checks, and only those can measure the model. The rest are picked
to teach it: typical cases, and cases that it is unsure of, all unlike each other.
"""

import math
from typing import NamedTuple

import numpy as np

from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.outputs import OK, estimates_in
from nested_mil_tf.prediction.rows import Prediction, lot

# The share of the picks that are typical cases, and the size of the sample that they come from.
_TYPICAL_SHARE = 0.4
_TYPICAL_SAMPLE_SIZE = 1000
# The unsure cases are chosen among this many times as many of the most uncertain.
_UNSURE_CANDIDATES_PER_PICK = 5
# Two cases with a higher cosine similarity would teach the same thing.
_NEAR_DUPLICATE_SIMILARITY = 0.98
# Cases whose `lot` is below this are not picked for teaching. Later calls draw their random sample
# from the lowest lots, and it would be too easy if the hard cases there had been labelled already.
_RESERVED_LOTS = 0.25
_LEAST_NORM = 1e-9


class _Candidate(NamedTuple):
    """What is kept of a case that may be chosen. `choose_cases` says what each field means."""

    id: str
    lot: float
    uncertainty: float
    embedding: np.ndarray
    group: str


class Choice(NamedTuple):
    """The positions of the cases to label."""

    drawn: list[int]
    """The cases that were drawn at random."""
    picked: list[int]
    """The cases that were picked to teach the model, with the typical ones first."""


class ActiveLearner:
    """Is shown every prediction of a source, and then chooses `count` of the cases to label."""

    def __init__(self, card: ModelCard, count: int, spot_share: float) -> None:
        self._card = card
        self._count = count
        self._spot_share = spot_share
        self._candidates: list[_Candidate] = []

    def add(self, prediction: Prediction) -> None:
        """Makes the case a candidate, unless its status is not ok, or it reuses a photo."""
        if prediction.row["status"] != OK or prediction.reuses:
            return
        candidate = _Candidate(
            id=prediction.bag.id,
            lot=lot(prediction.bag),
            uncertainty=prediction.priority,
            embedding=self._embedding_of(prediction).astype(np.float32),
            group=prediction.as_given.group or prediction.bag.id,
        )
        self._candidates.append(candidate)

    def chosen_cases(self) -> dict[str, bool]:
        """Returns, by the id of each case to label, whether it was drawn at random."""
        candidates = self._candidates
        if not candidates:
            return {}
        drawn, picked = choose_cases(
            lots=np.array([case.lot for case in candidates]),
            uncertainties=np.array([case.uncertainty for case in candidates]),
            embeddings=np.stack([case.embedding for case in candidates]),
            groups=np.array([case.group for case in candidates]),
            count=self._count,
            spot_share=self._spot_share,
        )
        return {candidates[position].id: position in drawn for position in (*drawn, *picked)}

    def _embedding_of(self, prediction: Prediction) -> np.ndarray:
        """Returns a vector that is near those of similar cases, by which picks are kept diverse.

        It is the sum of the photos' fingerprints or, if the model gives none, the case's estimates.
        """
        answer = prediction.answer
        if self._card.gives_fingerprints:
            # The output may be padded to the size of a larger case.
            return answer["photo_prints"][: len(prediction.bag.photos)].sum(axis=0)
        return np.hstack([estimates_in(answer, target) for target in self._card.targets])


def choose_cases(
    lots: np.ndarray,
    uncertainties: np.ndarray,
    embeddings: np.ndarray,
    groups: np.ndarray,
    count: int,
    spot_share: float,
) -> Choice:
    """Returns at most `count` cases. No pick has the group of another, or nearly its embedding.

    Args:
        lots: [cases], each case's fixed random number from 0 to 1. The lowest are drawn.
        uncertainties: [cases], higher where the model is less sure.
        embeddings: [cases, width], which are near each other for cases that are alike.
        groups: [cases], equal for cases that belong together, such as those of one car.
        spot_share: the share of `count` to draw at random, which is rounded up.
    """
    by_lot = np.argsort(lots, kind="stable")
    drawn = by_lot[: math.ceil(count * spot_share)].tolist()
    pick_count = count - len(drawn)

    pool = by_lot[len(drawn) :]
    unreserved = pool[lots[pool] >= _RESERVED_LOTS]
    # The reserve is given up when it would leave too few to choose among.
    if len(unreserved) >= 2 * pick_count:
        pool = unreserved
    by_uncertainty = pool[np.argsort(-uncertainties[pool], kind="stable")]

    directions = _centred_unit_vectors(embeddings)
    # Typical cases are picked too, from a random sample. Unsure cases alone would never show where
    # the model is confident and wrong, as a model made only from the classes' names often is.
    sample = by_uncertainty[np.argsort(lots[by_uncertainty], kind="stable")][:_TYPICAL_SAMPLE_SIZE]
    typical = _representatives(sample, directions, round(_TYPICAL_SHARE * pick_count))
    most_uncertain = by_uncertainty[: _UNSURE_CANDIDATES_PER_PICK * pick_count]
    unsure = _representatives(most_uncertain, directions, pick_count)

    # The two lists may overlap. The rest of the pool follows, in case some are skipped below.
    by_preference = dict.fromkeys([*typical, *unsure, *by_uncertainty.tolist()])
    picked: list[int] = []
    for case in by_preference:
        if len(picked) == pick_count:
            break
        taken = [*drawn, *picked]
        if groups[case] in groups[taken]:
            continue
        similarities = directions[taken] @ directions[case]
        if not (similarities > _NEAR_DUPLICATE_SIMILARITY).any():
            picked.append(case)
    return Choice(drawn, picked)


def _centred_unit_vectors(embeddings: np.ndarray) -> np.ndarray:
    """Returns each row's direction from the mean, so that dot products are cosine similarities."""
    centred = embeddings - embeddings.mean(axis=0)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), _LEAST_NORM)


def _representatives(cases: np.ndarray, directions: np.ndarray, count: int) -> list[int]:
    """Returns up to `count` of `cases` that stand for them all, by greedy facility location.

    Each in turn is the one that most raises the sum of every case's similarity to its nearest
    chosen one. `cases` are positions in `directions`, which has unit vectors [all cases, width].
    """
    vectors = directions[cases]
    similarities = vectors @ vectors.T
    to_nearest_chosen = np.full(len(cases), -1.0)
    chosen = []
    for _ in range(min(count, len(cases))):
        best = np.maximum(similarities, to_nearest_chosen).sum(axis=1).argmax()
        to_nearest_chosen = np.maximum(to_nearest_chosen, similarities[best])
        chosen.append(int(cases[best]))
    return chosen
