"""Converts a stored backbone."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Json = dict[str, Any]


def upgrade_backbone(
    stored: Json, arrays: Mapping[str, np.ndarray], weight_names: Callable[[Json], list[str]]
) -> tuple[Json, dict[str, np.ndarray]]:
    """Returns a backbone's JSON and arrays in today's form. A later version's are not changed.

    Version 1 had no dense layers. It numbered a block's weights, and its JSON gave their count.
    `weight_names` takes a block's Keras configuration to the names of its weights, in that order.
    """
    arrays = dict(arrays)
    names_by_block = []
    for block, listed in enumerate(stored["block_weights"]):
        if isinstance(listed, list):
            names_by_block.append(listed)
            continue
        names = weight_names(stored["block_configs"][block])
        for position, name in enumerate(names):
            arrays[f"{block}/{name}"] = arrays.pop(f"{block}/{position}")
        names_by_block.append(names)
    return {"dense_weights": [], **stored, "block_weights": names_by_block}, arrays
