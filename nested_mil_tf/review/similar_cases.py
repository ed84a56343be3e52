"""The labelled cases whose photos are most like a new case's, from a run's index of photos.

A case is the mean of its photos' fingerprints, with their whitening undone. That whitening serves
to find copies, and weakens just the axes along which kinds of case differ.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.fixed_amounts import class_name
from nested_mil_tf.layers.arrays import namespace_of
from nested_mil_tf.review.reuse.photo_index import PhotoIndex
from tf_records import storage
from tf_records.records import Records
from tf_records.tables.parse_values import canonical_number

_LABELS_FILE = "labels.json"
_CASES_SHOWN = 3
_CASES_A_BLOCK = 4096


class SimilarCase(NamedTuple):
    """A labelled case that looks like the one in question."""

    case: str
    answers: str
    """What is recorded of it, such as "damage: dent; cost: 1200"."""
    similarity: float
    """A cosine, which is 1 for the same photos."""
    picture: bytes
    """The thumbnail of its most alike photo."""


@dataclass(frozen=True)
class _Labels:
    """The content of labels.json."""

    axis_weights: list[float]
    """Multiplying a fingerprint by these undoes its whitening."""
    answers: Mapping[str, str]
    """By case id."""


def save_labels(folder: str, records: Records, axis_weights: np.ndarray) -> None:
    """Writes what is recorded of the training cases, beside the index of photos in `folder`."""
    answers = {}
    for bag in records.labelled("train", "validation").tolist():
        entry = records.entries[bag]
        phrases = []
        for name, value in zip(records.schema.target_names, entry.targets, strict=True):
            if value is not None:
                text = class_name(value) if isinstance(value, tuple) else canonical_number(value)
                phrases.append(f"{name}: {text}" if name else str(text))
        answers[entry.id] = "; ".join(phrases)
    _write(folder, _Labels(axis_weights.tolist(), answers))


def erase_labels(folder: str, ids: Collection[str]) -> None:
    """Removes these cases from what `save_labels` wrote, if it did."""
    if labels := _read(folder):
        kept = {case: answers for case, answers in labels.answers.items() if case not in ids}
        _write(folder, replace(labels, answers=kept))


def _write(folder: str, labels: _Labels) -> None:
    storage.write_json(storage.join(folder, _LABELS_FILE), storage.to_json(labels))


def _read(folder: str) -> _Labels | None:
    path = storage.join(folder, _LABELS_FILE)
    if not storage.exists(path):
        return None
    return storage.from_json(storage.read_json(path), _Labels, path)


class SimilarCases:
    """Searches the cases of an index that have labels. Nothing is read until the first search."""

    def __init__(self, index: PhotoIndex, folder: str | None) -> None:
        """Takes the index, and the folder that it was read from, which an export lacks."""
        self._index = index
        self._folder = folder

    def of(
        self, cases: Sequence[str], fingerprints: Sequence[np.ndarray]
    ) -> list[list[SimilarCase]]:
        """Returns the few other cases that are most like each one's photos [photos, width].

        The cases are searched for together, since reading all the vectors is most of the work.
        """
        if not (cases and self._labels and self._ids):
            return [[] for _ in cases]
        sums = [self._unwhitened(of_case).sum(axis=0) for of_case in fingerprints]
        wanted = _of_length_one(np.stack(sums))
        return [
            self._nearest(case, vector, similarities) if vector.any() else []
            for case, vector, similarities in zip(
                cases, wanted, wanted @ self._vectors.T, strict=True
            )
        ]

    def _nearest(
        self, case: str, wanted: np.ndarray, similarities: np.ndarray
    ) -> list[SimilarCase]:
        """Returns the cases with the highest `similarities`, which it writes over."""
        assert self._labels
        similar = []
        # One more than is shown, since one may be the case itself.
        for _ in range(min(_CASES_SHOWN + 1, len(similarities))):
            position = int(similarities.argmax())
            other = self._ids[position]
            keys = self._index.stored_keys(other)
            photo_similarities = self._unwhitened(self._index.fingerprints(keys)) @ wanted
            key = keys[int(photo_similarities.argmax())]
            if other != case and not self._index.is_forgotten(key):
                answers = self._labels.answers[other]
                picture = self._index.picture(key)
                similar.append(SimilarCase(other, answers, float(similarities[position]), picture))
            similarities[position] = -np.inf
        return similar[:_CASES_SHOWN]

    @cached_property
    def _labels(self) -> _Labels | None:
        return _read(self._folder) if self._folder else None

    @cached_property
    def _ids(self) -> list[str]:
        assert self._labels
        return [case for case in self._labels.answers if self._index.stored_keys(case)]

    @cached_property
    def _vectors(self) -> np.ndarray:
        """Returns [cases, width], each of length 1, in the order of `_ids`."""
        starts = range(0, len(self._ids), _CASES_A_BLOCK)
        blocks = [self._ids[start : start + _CASES_A_BLOCK] for start in starts]
        return np.vstack([self._vectors_of(block) for block in blocks])

    def _vectors_of(self, cases: Sequence[str]) -> np.ndarray:
        keys = [self._index.stored_keys(case) for case in cases]
        starts = np.cumsum([0, *map(len, keys[:-1])])
        by_photo = self._unwhitened(self._index.fingerprints(np.concatenate(keys)))
        return _of_length_one(np.add.reduceat(by_photo, starts))

    def _unwhitened(self, fingerprints: np.ndarray) -> np.ndarray:
        assert self._labels
        return _of_length_one(fingerprints * np.array(self._labels.axis_weights, np.float32))


def _of_length_one(vectors: np.ndarray) -> np.ndarray:
    return namespace_of(vectors).l2_normalize(vectors)
