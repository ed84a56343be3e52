"""Draws pictures that stand in for photos when a backbone is quantised.

A user's photos won't do: all data shares the backbone's file, and an export must give no case away.
Shapes that get smaller and hide one another have much the same edges and flat parts as photos.
"""

import numpy as np
from PIL import Image, ImageDraw

_MOST_SHAPES = 1024
_MOST_COLOURFULNESS = 80
_MOST_GRAIN = 6


def made_up_photos(count: int, side: int) -> np.ndarray:
    """Returns float32 [count, side, side, 3] from 0 to 255, which are the same at every call."""
    random = np.random.default_rng(0)
    shape_counts = np.geomspace(4, _MOST_SHAPES, count).astype(int)
    return np.array([_draw(shapes, side, random) for shapes in shape_counts], np.float32)


def _draw(shape_count: int, side: int, random: np.random.Generator) -> np.ndarray:
    """Returns one picture. It is drawn at twice the size, so that its edges are smooth."""
    large_side = 2 * side
    colourfulness = random.uniform(0, _MOST_COLOURFULNESS)

    def any_colour() -> tuple[int, ...]:
        colour = random.uniform(0, 255) + random.normal(0, colourfulness, 3)
        return tuple(colour.clip(0, 255).astype(int).tolist())

    image = Image.new("RGB", (large_side, large_side), any_colour())
    pen = ImageDraw.Draw(image)
    for number in range(1, shape_count + 1):
        centre = random.uniform(0, large_side, 2)
        reach = large_side * random.uniform(0.2, 1, 2) / np.sqrt(number)
        if number % 2:
            corners = centre + reach * random.uniform(-1.5, 1.5, (4, 2))
            pen.polygon(corners.ravel().tolist(), any_colour())
        else:
            pen.ellipse([*(centre - reach), *(centre + reach)], any_colour())
    pixels = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))
    grain = random.normal(0, random.uniform(0, _MOST_GRAIN), (side, side, 1))
    return (pixels + grain).clip(0, 255)
