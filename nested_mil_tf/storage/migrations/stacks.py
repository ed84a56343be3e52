"""The arrays of a stack of version 2, whose kernel model and mix had fewer terms."""

from collections.abc import Mapping

import numpy as np


def current_stack_arrays(stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns a stack's arrays, by PART/FIELD, with zeros for the terms that it lacks."""
    arrays = dict(stored)
    outputs = len(arrays["mix/prior"])
    arrays.setdefault("mix/offsets", np.zeros((len(arrays["mix/weights"]), outputs), np.float32))
    if "joint/landmarks" in arrays:
        width = arrays["joint/landmarks"].shape[1]
        arrays.setdefault("joint/slopes", np.zeros((width, outputs), np.float32))
    return arrays
