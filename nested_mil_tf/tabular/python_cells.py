"""TEMPORARY(embed): until the light export uses `reader.CellReader`."""

from collections.abc import Sequence

import numpy as np

from nested_mil_tf.layers.text import folded_text as folded  # noqa: F401
from nested_mil_tf.tabular import reader


class CellReader(reader.CellReader):
    def __call__(self, cells: Sequence[str]) -> dict[str, np.ndarray]:
        read = self.read(np.array([cells], object))
        arrays = {f"column_{index}": numbers for index, numbers in enumerate(read.numbers)}
        return arrays | {"blank": read.blank, "unreadable": read.unreadable}
