"""Finds the photos that are in two cases, and those that are unlike the training photos."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nested_mil_tf.inference.model import Model
from nested_mil_tf.reports.audit.findings import ODD_PHOTO, REUSED_PHOTO, Finding
from nested_mil_tf.review.reuse.photo_index import PhotoIndex
from nested_mil_tf.review.reuse.photo_search import Candidates, matches, surest_first
from nested_mil_tf.review.reuse.sought import BatchSize, SoughtCase
from tf_records.records import Records


class _Waiting(NamedTuple):
    """A case that waits for its batch to fill."""

    position: int
    case: SoughtCase
    is_new: bool


class PhotoChecker:
    """Checks one case's photos after another, against an index of the other cases' photos."""

    def __init__(self, model: Model, records: Records, index: PhotoIndex) -> None:
        # The first target keeps the out-of-distribution model for all.
        self._out_of_distribution = model.targets[0].out_of_distribution
        self._copy_threshold = model.card.copy_threshold
        self._index = index
        self._split_of_case = {entry.id: entry.split for entry in records.entries}
        # Each pair holds two photos, as the case's id and the photo's name.
        self._reported_pairs: set[frozenset[tuple[str, str]]] = set()
        self._findings: list[Finding] = []
        self._waiting: list[_Waiting] = []
        self._batch_size = BatchSize(index)

    def add(self, position: int, case: SoughtCase, is_new: bool) -> None:
        """Takes the case at this position in the records, which is checked once a batch is full.

        If it `is_new` to the index, its photos join that, so that later cases can match them.
        """
        self._waiting.append(_Waiting(position, case, is_new))
        if self._batch_size.is_reached_by(case):
            self._check_waiting()

    def findings(self) -> list[Finding]:
        """Returns the reused and the odd photos of all the cases."""
        self._check_waiting()
        return self._findings

    def _check_waiting(self) -> None:
        batch, self._waiting = self._waiting, []
        found = [
            self._index.candidates([case for _, case, is_new in batch if not is_new]),
            self._index.search_and_add([case for _, case, is_new in batch if is_new]),
        ]
        for position, case, _ in batch:
            self._findings += self._reused_photos(position, case, found)
            self._findings += self._odd_photos(position, case)

    def _reused_photos(
        self, position: int, case: SoughtCase, found: Sequence[Candidates]
    ) -> Iterator[Finding]:
        """Yields each pair of photos once, whichever of the two finds the other."""
        threshold = self._copy_threshold
        assert threshold
        originals = [next(matches(photo, found, threshold), None) for photo in case.photos]
        for reuse in surest_first(originals):
            name = case.photos[reuse.position].name
            pair = frozenset([(case.id, name), (reuse.case, reuse.photo)])
            # If the audited records store photos at another size than the run's did, a photo
            # matches its own entry in the index, as if it were an edited copy.
            is_itself = len(pair) == 1
            if is_itself or pair in self._reported_pairs:
                continue
            self._reported_pairs.add(pair)
            # A case that these records lack was one of the run's training cases.
            other_split = self._split_of_case.get(reuse.case, "train")
            yield Finding(
                REUSED_PHOTO,
                position,
                score=reuse.similarity,
                photo=name,
                other_case=reuse.case,
                other_photo=reuse.photo,
                crosses_splits=self._split_of_case[case.id] != other_split,
            )

    def _odd_photos(self, position: int, case: SoughtCase) -> Iterator[Finding]:
        """Yields the photos whose out-of-distribution score is above the model's threshold."""
        assert self._out_of_distribution
        for photo in case.photos:
            times_threshold = self._out_of_distribution.excess(photo.ood_score)
            if times_threshold > 1:
                yield Finding(ODD_PHOTO, position, score=times_threshold, photo=photo.name)
