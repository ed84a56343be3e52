"""One file that holds all of a trial's state, replaced whole."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import numpy as np

from nested_mil_tf.storage.weights import Weights
from nested_mil_tf.tasks.base import Figures
from tf_records import storage


class Stateful(Protocol):
    """A part of a trial that a checkpoint can hold, as arrays by name."""

    def state(self) -> dict[str, np.ndarray]: ...

    def restore(self, state: Mapping[str, np.ndarray]) -> None: ...


@dataclass
class Progress:
    """How far a phase has come."""

    step: int = 0
    """The steps done in the epoch under way."""
    sums: Figures = field(default_factory=dict)
    """Their losses, bags, instances and seconds, added up."""
    epochs: list[Figures] = field(default_factory=list)
    """The figures of each finished epoch."""
    kept: Figures = field(default_factory=dict)
    """The validation figures of the weights that the phase would end with."""
    finished: bool = False

    def add(self, sums: Figures) -> None:
        """Adds to the sums of the epoch under way."""
        for name, value in sums.items():
            self.sums[name] = self.sums.get(name, 0) + value


class Checkpoint:
    """Each phase's progress, and the state of named parts such as "network" and "optimiser".

    In the file, a part's array is named PART/NAME, and the array "phases" holds JSON as bytes.
    """

    def __init__(self, path: str, start_path: str | None = None) -> None:
        """Goes on from `path` if it is there, and otherwise from another trial's `start_path`."""
        self.path = path
        self.phases: dict[str, Progress] = {}
        self._tracked: dict[str, Stateful] = {}
        self._not_yet_restored: dict[str, dict[str, np.ndarray]] = {}
        self._last_save_time = -math.inf
        if storage.exists(path):
            self._read(path)
        elif start_path:
            self._read(start_path)

    def _read(self, path: str) -> None:
        """Takes the phases' progress from a file, and holds its arrays until they are tracked."""
        arrays = storage.read_arrays(path)
        phases = json.loads(arrays.pop("phases").tobytes())
        self.phases = {name: Progress(**progress) for name, progress in phases.items()}
        for key, array in arrays.items():
            part, name = key.split("/", 1)
            self._not_yet_restored.setdefault(part, {})[name] = array

    def track(self, name: str, part: Stateful) -> None:
        """Restores `part` if the file has it, and saves it from now on."""
        self._tracked[name] = part
        if name in self._not_yet_restored:
            part.restore(self._not_yet_restored.pop(name))

    def untrack(self, name: str) -> None:
        """Leaves a part out of later saves."""
        del self._tracked[name]

    def names_of(self, variables: Sequence[Any]) -> list[str]:
        """Returns PART:NAME for each of these Keras variables, which tracked parts must hold."""
        names = {}
        for part_name, part in self._tracked.items():
            if isinstance(part, Weights):
                for name, variable in part.variables.items():
                    names[id(variable)] = f"{part_name}:{name}"
        return [names[id(variable)] for variable in variables]

    def stored(self, name: str) -> dict[str, np.ndarray]:
        """Returns the file's arrays of a part that is not tracked."""
        return self._not_yet_restored[name]

    def seconds_since_saved(self) -> float:
        """Returns the time since the last `save`, or infinity if this object has not saved yet."""
        return time.monotonic() - self._last_save_time

    def save(self) -> None:
        """Writes the phases' progress and every tracked part, whole or not at all."""
        phases = json.dumps({name: asdict(progress) for name, progress in self.phases.items()})
        arrays = {"phases": np.frombuffer(phases.encode(), np.uint8)}
        for part_name, part in self._tracked.items():
            for name, array in part.state().items():
                arrays[f"{part_name}/{name}"] = array
        storage.write_arrays(self.path, arrays)
        self._last_save_time = time.monotonic()
