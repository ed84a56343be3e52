"""An opened model that can be pickled, copied and inherited by a forked process."""

import copy
import os
from typing import Any, Self

from nested_mil_tf.inference.interface import Served
from nested_mil_tf.prediction.model_choice import ModelChoice
from tf_records.errors import InputError

# By process id: the last model that was opened again, with the fingerprint and choice behind it.
# A pool unpickles its function anew for each task, and must not load the model each time.
_last_reopened: dict[int, tuple[str, ModelChoice, Served]] = {}


class PortableModel:
    """What travels is the model's place on disk. Each process opens it there when it first asks.

    It does not open while it is unpickled, since an error there would leave a pool waiting.
    """

    def __init__(self, choice: ModelChoice) -> None:
        self.choice = choice.pinned()
        with self.choice.settings():
            served = self.choice.opened()
        self.interface = served.interface
        self._fingerprint = self.choice.fingerprint()
        # A parent's model is never used or freed in a fork, which lacks that model's threads.
        self._by_process = {os.getpid(): served}

    def __getstate__(self) -> dict[str, Any]:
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
            self._by_process[process] = self._reopened()
        return self._by_process[process]

    def _reopened(self) -> Served:
        last = _last_reopened.get(os.getpid())
        if last and last[:2] == (self._fingerprint, self.choice):
            return last[2]
        try:
            is_unchanged = self.choice.fingerprint() == self._fingerprint
        except InputError:
            is_unchanged = False
        if not is_unchanged:
            raise InputError(
                f"This model was loaded from {self.choice.run or self.choice.saved_model}, and its "
                "files are gone or have changed. Put them back, or call `load` again."
            )
        served = self.choice.opened()
        _last_reopened[os.getpid()] = self._fingerprint, self.choice, served
        return served
