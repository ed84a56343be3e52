"""Where a case's photos may have been seen: in training, in this call, and in `--memory`."""

import logging
from contextlib import ExitStack
from typing import Self

from nested_mil_tf.checks.memory import Memory
from nested_mil_tf.checks.photo_index import PhotoIndex, Reuse
from nested_mil_tf.kinds.answers import Answer
from nested_mil_tf.prediction.answers import described_in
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
        with ExitStack() as opened:
            self.index = opened.enter_context(PhotoIndex(folder))
            self.memory = None if memory is None else opened.enter_context(Memory(memory))
            self._closing = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.close()

    def reuses(self, bag: Bag, answer: Answer) -> list[Reuse]:
        """The surest first. The memory keeps the case."""
        if not self._bar:
            return []
        remembered = self.memory.check_and_add(bag, self._bar) if self.memory else []
        found = (*remembered, *self.index.reuses(bag, described_in(answer), self._bar))
        return sorted({own.position: own for own in found}.values(), key=lambda own: -own.likeness)

    def add(self, bag: Bag, answer: Answer) -> None:
        """For the rest of this call."""
        if self._bar:
            self.index.add(bag, described_in(answer))
