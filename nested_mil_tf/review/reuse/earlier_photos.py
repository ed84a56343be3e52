"""Where a case's photos may have been seen: in the records, in this call, and in `--memory`."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self, TypeVar

from nested_mil_tf.review.reuse.memory import Memory
from nested_mil_tf.review.reuse.photo_index import PhotoIndex, other_cases_folder
from nested_mil_tf.review.reuse.photo_search import Candidates, Reuse, matches, surest_first
from nested_mil_tf.review.reuse.remembering import has_photos_of
from nested_mil_tf.review.reuse.sought import BatchSize, PhotoDescriptors, SoughtCase, SoughtPhoto
from nested_mil_tf.review.similar_cases import SimilarCase, SimilarCases
from tf_records.bag import Bag

_log = logging.getLogger(__name__)

_Answer = TypeVar("_Answer", bound=Mapping[str, Any])


class _Copy(NamedTuple):
    """A photo of this call that was found to be a copy."""

    case: str
    photo: str
    copied_from_case: str


class EarlierPhotos:
    """All the indices that one call of `predict`, or one server, looks for reuse in."""

    def __init__(
        self,
        index_folder: str | None = None,
        threshold: float | None = None,
        memory: str | None = None,
    ) -> None:
        """Opens a run's photo index and a memory folder, either of which may be None.

        `threshold` is the model's similarity from which a photo is a copy. Without one, the model
        looks for no reuse, and `reuses` finds none.
        """
        self._threshold = threshold
        if not threshold:
            index_folder = memory = None
        if index_folder and not PhotoIndex.exists(index_folder):
            _log.warning("%s is missing, so reuse of a training photo is not found.", index_folder)
            index_folder = None

        self._copies: set[_Copy] = set()
        with ExitStack() as opened:
            self.index = opened.enter_context(PhotoIndex(index_folder))
            self._similar = SimilarCases(self.index, index_folder)
            self._other_cases = None
            if index_folder and PhotoIndex.exists(other_cases_folder(index_folder)):
                other_cases = PhotoIndex(other_cases_folder(index_folder), by_colours=True)
                self._other_cases = opened.enter_context(other_cases)
            self.memory = None if memory is None else opened.enter_context(Memory(memory))
            if self.memory is not None:
                self.memory.catch_up()
            self._open_indices = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._open_indices.close()

    def __len__(self) -> int:
        """Returns how many photos there are to search."""
        searches = (self.index, self._other_cases, self.memory)
        return sum(len(search) for search in searches if search is not None)

    def say_if_training_photos_are_lacking(self, records_fingerprint: str) -> None:
        """Logs that copies of the records' photos will be missed, if neither index has those."""
        if not self._threshold or len(self.index):
            return
        if self.memory is None:
            _log.info("An export holds no training photo, so only a --memory can find their reuse.")
        elif not has_photos_of(self.memory.database, records_fingerprint):
            _log.warning(
                "The memory lacks the photos that this model was trained on, so their reuse is not "
                "found. Add them: nested-mil records --source=MEMORY --out=RECORDS --append"
            )

    def sought_case(self, bag: Bag, answer: Mapping[str, Any]) -> SoughtCase:
        """Returns a prepared case with all that the model's `answer` and the run know of it."""
        if not self._threshold:
            return SoughtCase(bag.id, [])
        case = SoughtCase.of(bag, descriptors_in(answer))
        self.index.recall(case)
        if self._other_cases is not None:
            self._other_cases.recall(case)
        return case

    def similar_cases(
        self, answered: Sequence[tuple[Bag, Mapping[str, Any]]]
    ) -> list[list[SimilarCase]]:
        """Returns the run's labelled cases that look most like each case. An export has none."""
        if not self._threshold:
            return [[] for _ in answered]
        # The output may be padded to the size of a larger case.
        fingerprints = [answer["photo_prints"][: len(bag.photos)] for bag, answer in answered]
        return self._similar.of([bag.id for bag, _ in answered], fingerprints)

    def with_reuses(
        self, answered: Iterable[tuple[Bag, _Answer]]
    ) -> Iterator[tuple[_Answer, list[Reuse]]]:
        """Yields the model's answer for each case of a call, with the case's reused photos.

        It reads a batch of cases ahead. Each case's photos are found by the later cases too.
        """
        batch_size = BatchSize(self)
        answers = []
        cases = []
        for bag, answer in answered:
            answers.append(answer)
            cases.append(self.sought_case(bag, answer))
            if batch_size.is_reached_by(cases[-1]):
                yield from zip(answers, self.reuses(cases, joins_the_call=True), strict=True)
                answers, cases = [], []
        yield from zip(answers, self.reuses(cases, joins_the_call=True), strict=True)

    def reuses(self, cases: Sequence[SoughtCase], *, joins_the_call: bool) -> list[list[Reuse]]:
        """Returns, for each case, the original of each photo that is a copy, the surest first.

        With `joins_the_call`, later cases of this batch and of the next find a case's photos. A
        memory folder stores them either way.
        """
        if not (self._threshold and cases):
            return [[] for _ in cases]
        search = self.index.search_and_add if joins_the_call else self.index.candidates
        found = [search(cases)]
        if self._other_cases is not None:
            found.append(self._other_cases.candidates(cases))
        if self.memory is not None:
            return self.memory.check_and_add(cases, self._threshold, found)

        by_case = []
        for case in cases:
            reuses = surest_first(self._original(case.id, photo, found) for photo in case.photos)
            if joins_the_call:
                for reuse in reuses:
                    self._copies.add(_Copy(case.id, case.photos[reuse.position].name, reuse.case))
            by_case.append(reuses)
        return by_case

    def _original(self, case: str, photo: SoughtPhoto, found: Sequence[Candidates]) -> Reuse | None:
        """Returns the photo's first match, unless this call showed that to be a copy of the case's.

        So a case that comes after one that copied from it is not accused of reusing its own photos.
        """
        assert self._threshold
        for match in matches(photo, found, self._threshold):
            if match.in_records or _Copy(match.case, match.photo, case) not in self._copies:
                return match
        return None


def descriptors_in(answer: Mapping[str, Any]) -> PhotoDescriptors:
    """Returns the fingerprints and scores of a case's photos, from the model's outputs for it."""
    return PhotoDescriptors(answer["photo_prints"], answer["photo_oddness"])
