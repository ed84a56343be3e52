"""Keras variables by name, and their stored values checked on the way back in."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nested_mil_tf.storage.migrations import version_1
from tf_records.errors import InputError

Arrays = Mapping[str, np.ndarray]


def variables_by_name(parts: Mapping[str, Iterable[Any]]) -> dict[str, Any]:
    """Returns the Keras variables of a network's `parts` by the names that they are stored under.

    A name is PART/LAYER/VARIABLE, or PART/VARIABLE where the layer is called as its part. A name
    that repeats gets #2, #3 and so on.
    """
    named = {}
    uses: Counter[str] = Counter()
    for part, variables in parts.items():
        for variable in variables:
            *_, numbered_layer, variable_name = variable.path.split("/")
            # Keras numbers a layer by how many the process has made before it.
            layer = re.sub(r"_\d+$", "", numbered_layer)
            prefix = part if layer == part else f"{part}/{layer}"
            name = f"{prefix}/{variable_name}"
            uses[name] += 1
            if uses[name] > 1:
                name = f"{name}#{uses[name]}"
            named[name] = variable
    return named


class Weights:
    """Named Keras variables, whose values can be taken out and put back."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.variables = variables

    def state(self) -> dict[str, np.ndarray]:
        """Returns a copy of each variable's value, by name."""
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def restore(self, state: Arrays) -> None:
        """Assigns the arrays to their variables, and refuses any other names or shapes."""
        shapes = {name: tuple(variable.shape) for name, variable in self.variables.items()}
        for name, array in checked_weights(state, shapes).items():
            self.variables[name].assign(array)


def checked_weights(stored: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
    """Returns stored weights by their names, and refuses any that do not have these `shapes`."""
    weights = version_1.with_names(stored, list(shapes))
    found = {name: tuple(array.shape) for name, array in weights.items()}
    for name in [*shapes, *found]:
        if found.get(name) != shapes.get(name):
            raise InputError(
                f"The stored weights do not fit their network: {name!r} is "
                f"{found.get(name, 'absent')} in the file and {shapes.get(name, 'absent')} in "
                "the network. Restore the run folder from a copy, or train again."
            )
    return weights
