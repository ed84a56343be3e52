"""Where a case's photos may have been seen: in the records, in this call, and in `--memory`."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from nested_mil_tf.inference.answer_kinds import Answer
from nested_mil_tf.prediction.answers import described_in
from nested_mil_tf.review.memory import Memory
from nested_mil_tf.review.other_cases import other_cases_folder
from nested_mil_tf.review.palette import described_by_colours
from nested_mil_tf.review.photo_index import PhotoIndex, Reuse, one_for_each_photo
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.bag import Bag
from tf_records.errors import InputError

_log = logging.getLogger(__name__)


class EarlierPhotos:
    def __init__(
        self, run: RunFolder | None = None, bar: float | None = None, memory: str | None = None
    ) -> None:
        """Without the model's `bar` for a copy, it looks for none."""
        self._bar, folder = bar, None
        if memory is not None and not self._bar:
            raise InputError(
                "--memory is for finding reused photos, and this model looks for none."
            )
        if run and self._bar:
            folder = run.photo_index if PhotoIndex.exists(run.photo_index) else None
            if not folder:
                _log.warning(
                    "%s is missing, so reuse of a training photo is not found.", run.photo_index
                )
        # For each copy in this call: its case, its name, and the case that it was copied from.
        self._copies: set[tuple[str, str, str]] = set()
        with ExitStack() as opened:
            self.index = opened.enter_context(PhotoIndex(folder))
            self._other_cases = None
            if folder and PhotoIndex.exists(other_cases_folder(folder)):
                self._other_cases = opened.enter_context(PhotoIndex(other_cases_folder(folder)))
            self.memory = None if memory is None else opened.enter_context(Memory(memory))
            self._closing = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.close()

    def reuses(self, bag: Bag, answer: Answer) -> list[Reuse]:
        """Finds each copied photo's original, the surest first. The memory keeps the case."""
        if not self._bar:
            return []
        matches = list(self.index.matches(bag, described_in(answer), self._bar))
        if self._other_cases:
            matches += self._other_cases.matches(bag, described_by_colours(bag), self._bar)
        # The records' photos are older than this call's.
        matches.sort(key=lambda match: not match.in_records)
        if self.memory:
            return self.memory.check_and_add(bag, self._bar, matches)
        return one_for_each_photo(
            match
            for match in matches
            if match.in_records or (match.case, match.photo, bag.id) not in self._copies
        )

    def add(self, bag: Bag, answer: Answer, reuses: Sequence[Reuse]) -> None:
        """Keeps the case for the rest of this call. Its copies will not accuse their originals."""
        if not self._bar:
            return
        self.index.add(bag, described_in(answer))
        for reuse in reuses:
            self._copies.add((bag.id, bag.photos[reuse.position].name, reuse.case))
