"""An opened model that can be pickled, copied and inherited by a forked process."""

import copy
import os
from typing import Any, NamedTuple, Self

from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.prediction.model_choice import ModelChoice
from tf_records.errors import InputError


class _Reopened(NamedTuple):
    """A model that was opened again, and what identifies it."""

    fingerprint: str
    choice: ModelChoice
    served: Served


# By process id: the last model that was opened again.
# A pool unpickles its function anew for each task, and must not load the model each time.
_last_reopened: dict[int, _Reopened] = {}


class PortableModel:
    """A model that is pickled as its path. Each process opens the files when it first needs them.

    They are not opened during unpickling, since an error at that moment would leave a
    multiprocessing pool waiting for ever.
    """

    def __init__(self, choice: ModelChoice) -> None:
        self.choice = choice.pinned()
        with self.choice.settings():
            served = self.choice.open()
        self.card = served.card
        self._fingerprint = self.choice.fingerprint()
        # The opened model, by process id. A forked child inherits its parent's entry, and must
        # neither use nor free it, since the child lacks that model's threads.
        self._by_process = {os.getpid(): served}

    def __getstate__(self) -> dict[str, Any]:
        """Returns what is pickled: everything but the opened models."""
        return vars(self) | {"_by_process": {}}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Shares the opened model, which nothing changes."""
        clone = copy.copy(self)
        clone._by_process = self._by_process
        return clone

    def served(self) -> Served:
        """Returns this process's model. Call it within the choice's settings."""
        process = os.getpid()
        if process not in self._by_process:
            self._by_process[process] = self._reopen()
        return self._by_process[process]

    def _reopen(self) -> Served:
        """Opens the model in this process. Refuses files that have changed since it was loaded."""
        last = _last_reopened.get(os.getpid())
        if last and last.fingerprint == self._fingerprint and last.choice == self.choice:
            return last.served
        try:
            is_unchanged = self.choice.fingerprint() == self._fingerprint
        except InputError:
            is_unchanged = False
        if not is_unchanged:
            raise InputError(
                f"This model was loaded from {self.choice.run or self.choice.saved_model}, and its "
                "files are gone or have changed. Put them back, or call `load` again."
            )
        served = self.choice.open()
        _last_reopened[os.getpid()] = _Reopened(self._fingerprint, self.choice, served)
        return served
