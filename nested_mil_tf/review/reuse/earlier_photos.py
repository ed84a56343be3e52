"""Where a case's photos may have been seen: in the records, in this call, and in `--memory`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

from nested_mil_tf.review.reuse.fingerprints import PhotoDescriptors, describe_by_colours
from nested_mil_tf.review.reuse.memory import Memory
from nested_mil_tf.review.reuse.photo_index import (
    PhotoIndex,
    Reuse,
    one_for_each_photo,
    other_cases_folder,
)
from tf_records.bag import Bag
from tf_records.errors import InputError

_log = logging.getLogger(__name__)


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
        looks for no reuse, and `reuses` and `add` do nothing.
        """
        self._threshold = threshold
        if memory is not None and not threshold:
            raise InputError(
                "--memory is for finding reused photos, and this model looks for none."
            )
        if not threshold:
            index_folder = None
        if index_folder and not PhotoIndex.exists(index_folder):
            _log.warning("%s is missing, so reuse of a training photo is not found.", index_folder)
            index_folder = None

        self._copies: set[_Copy] = set()
        with ExitStack() as opened:
            self.index = opened.enter_context(PhotoIndex(index_folder))
            self._other_cases = None
            if index_folder and PhotoIndex.exists(other_cases_folder(index_folder)):
                other_cases = PhotoIndex(other_cases_folder(index_folder))
                self._other_cases = opened.enter_context(other_cases)
            self.memory = None if memory is None else opened.enter_context(Memory(memory))
            self._open_indices = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._open_indices.close()

    def reuses(self, bag: Bag, answer: Mapping[str, Any]) -> list[Reuse]:
        """Returns the original of each of the case's photos that is a copy, the most similar first.

        `answer` is the model's outputs for the case. With a memory folder, this also stores the
        case's photos there.
        """
        if not self._threshold:
            return []
        matches = list(self.index.matches(bag, descriptors_in(answer), self._threshold))
        if self._other_cases:
            matches += self._other_cases.matches(bag, describe_by_colours(bag), self._threshold)
        # A photo's first match is taken as its original, so the records' photos go first: they are
        # older than this call's.
        matches.sort(key=lambda match: not match.in_records)
        if self.memory:
            return self.memory.check_and_add(bag, self._threshold, matches)
        return one_for_each_photo(
            match
            for match in matches
            if match.in_records or _Copy(match.case, match.photo, bag.id) not in self._copies
        )

    def add(self, bag: Bag, answer: Mapping[str, Any], reuses: Sequence[Reuse]) -> None:
        """Makes the case's photos searchable for the later cases of this call.

        It notes which of them are copies (`reuses`). If the case that they were copied from comes
        later in the call, it is then not reported as reusing its own photos.
        """
        if not self._threshold:
            return
        self.index.add(bag, descriptors_in(answer))
        for reuse in reuses:
            self._copies.add(_Copy(bag.id, bag.photos[reuse.position].name, reuse.case))


def descriptors_in(answer: Mapping[str, Any]) -> PhotoDescriptors:
    """Returns the fingerprints and scores of a case's photos, from the model's outputs for it."""
    return PhotoDescriptors(answer["photo_prints"], answer["photo_oddness"])
