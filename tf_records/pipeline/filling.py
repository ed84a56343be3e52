"""The ways to fill a sub-bag, and the numbers that stand for crops and for unfilled slots."""

from typing import Literal, NamedTuple

import numpy as np

Fill = Literal["masked", "reproduction", "random", "optimization"]

# A crop is a point on a square grid of offsets; adding MIRRORED flips it left to right.
CROP_GRID = 9
MIRRORED = CROP_GRID**2
CENTRE = MIRRORED // 2
CORNERS = (0, CROP_GRID - 1, MIRRORED - CROP_GRID, MIRRORED - 1)

EMPTY = -1
"""A slot that counts for nothing."""
OPEN = -2
"""A slot that waits for a neutral instance."""

DRAWS_A_SLOT = 3


class Filling(NamedTuple):
    """What a plan leaves to the pipeline: how to fill the slots of short sub-bags."""

    fill: Fill
    whole_rounds: bool
    """Without them, optimization leaves open even the slots that a round would fill."""
    slots: tuple[int, ...]
    """For each sub-bag."""
    draws: np.ndarray
    """[bags, sub_bags, DRAWS_A_SLOT * slots] float32, uniform: every random choice of the fill."""
