"""Variables by name, and their values checked on the way back in."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nested_mil_tf.storage import version_1
from tf_records.errors import InputError

Arrays = Mapping[str, np.ndarray]


def by_name(parts: Mapping[str, Iterable[Any]]) -> dict[str, Any]:
    """Keras variables as PART/LAYER/VARIABLE. A name that repeats gets #2, #3 and so on."""
    named, seen = {}, Counter[str]()
    for part, variables in parts.items():
        for variable in variables:
            *_, layer, own = variable.path.split("/")
            name = "/".join([*dict.fromkeys([part, _unnumbered(layer)]), own])
            seen[name] += 1
            named[name if seen[name] == 1 else f"{name}#{seen[name]}"] = variable
    return named


def _unnumbered(name: str) -> str:
    """Keras numbers a layer by how many the process has made before it."""
    return re.sub(r"_\d+$", "", name)


class Weights:
    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.variables = variables

    def state(self) -> dict[str, np.ndarray]:
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def restore(self, state: Arrays) -> None:
        state = version_1.with_names(state, list(self.variables))
        stored = {name: tuple(array.shape) for name, array in state.items()}
        needed = {name: tuple(variable.shape) for name, variable in self.variables.items()}
        for name in [*needed, *stored]:
            if stored.get(name) != needed.get(name):
                raise InputError(
                    f"The stored weights do not fit their network: {name!r} is "
                    f"{stored.get(name, 'absent')} in the file and {needed.get(name, 'absent')} in "
                    "the network. Restore the run folder from a copy, or train again."
                )
        for name, variable in self.variables.items():
            variable.assign(state[name])
