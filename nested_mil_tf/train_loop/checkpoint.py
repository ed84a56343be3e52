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
    def state(self) -> dict[str, np.ndarray]: ...

    def restore(self, state: Mapping[str, np.ndarray]) -> None: ...


@dataclass
class Progress:
    """How far a phase has come."""

    step: int = 0
    """Within the epoch under way."""
    sums: Figures = field(default_factory=dict)
    epochs: list[Figures] = field(default_factory=list)
    kept: Figures = field(default_factory=dict)
    """The validation figures of the weights that the phase would end with."""
    finished: bool = False

    def add(self, sums: Figures) -> None:
        self.sums |= {name: self.sums.get(name, 0) + value for name, value in sums.items()}


class Checkpoint:
    def __init__(self, path: str, start_path: str | None = None) -> None:
        """Goes on from `path` if it is there, and otherwise from another trial's `start_path`."""
        self.path = path
        self.phases: dict[str, Progress] = {}
        self._parts: dict[str, Stateful] = {}
        self._stored: dict[str, dict[str, np.ndarray]] = {}
        self._saved_at = -math.inf
        origin = path if storage.exists(path) else start_path
        if origin:
            arrays = storage.read_arrays(origin)
            phases = json.loads(arrays.pop("phases").tobytes())
            self.phases = {name: Progress(**progress) for name, progress in phases.items()}
            for key, array in arrays.items():
                part, name = key.split("/", 1)
                self._stored.setdefault(part, {})[name] = array

    def track(self, name: str, part: Stateful) -> None:
        """Restores `part` if the file has it, and saves it from now on."""
        self._parts[name] = part
        if name in self._stored:
            part.restore(self._stored.pop(name))

    def names_of(self, variables: Sequence[Any]) -> list[str]:
        """What these Keras variables of the tracked parts are stored as."""
        names = {
            id(variable): f"{part_name}:{name}"
            for part_name, part in self._parts.items()
            if isinstance(part, Weights)
            for name, variable in part.variables.items()
        }
        return [names[id(variable)] for variable in variables]

    def stored(self, name: str) -> dict[str, np.ndarray]:
        """The file's arrays of a part that is not tracked."""
        return self._stored[name]

    def forget(self, name: str) -> None:
        del self._parts[name]

    @property
    def age(self) -> float:
        """Seconds since it was last saved."""
        return time.monotonic() - self._saved_at

    def save(self) -> None:
        phases = json.dumps({name: asdict(progress) for name, progress in self.phases.items()})
        arrays = {"phases": np.frombuffer(phases.encode(), np.uint8)}
        for part_name, part in self._parts.items():
            arrays.update({f"{part_name}/{name}": array for name, array in part.state().items()})
        storage.write_arrays(self.path, arrays)
        self._saved_at = time.monotonic()
