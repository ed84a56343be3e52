"""Cases of three 12-megapixel photos, half of which have one scratch of 20 px among specks."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

_VIEWS = ("front", "side", "back")
_WIDTH = 4000
_HEIGHT = 3000
_SCRATCH_SIDE = 20
_SPECKS_A_PHOTO = 40


def write_cases(folder: Path, count: int) -> None:
    """Writes the photos, manifest.csv, cases.csv and boxes.csv. Every third case is for test."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    grain = random.integers(12, size=(_HEIGHT, _WIDTH, 1), dtype=np.uint8)
    photos = []
    cases = []
    boxes = []
    for case in range(count):
        scratched_view = random.choice(_VIEWS) if case % 2 else None
        state = "scratched" if scratched_view else "whole"
        cases.append({"bag_id": case, "state": state, "split": "train" if case % 3 else "test"})
        for view in _VIEWS:
            name = f"{case}_{view}.jpg"
            picture = _draw_surface(grain, random)
            if view == scratched_view:
                box = _draw_scratch(picture, random)
                size = {"photo_width": _WIDTH, "photo_height": _HEIGHT}
                boxes.append({"path": name, **box, **size, "label": state})
            picture.save(folder / name, quality=90)
            photos.append({"bag_id": case, "sub_bag": view, "path": name})
    pd.DataFrame(photos).to_csv(folder / "manifest.csv", index=False)
    pd.DataFrame(cases).to_csv(folder / "cases.csv", index=False)
    pd.DataFrame(boxes).to_csv(folder / "boxes.csv", index=False)


def _draw_surface(grain: np.ndarray, random: np.random.Generator) -> Image.Image:
    """Returns a picture of smooth patches of colour, with the grain and with round specks."""
    patches = Image.fromarray(random.integers(90, 230, size=(9, 12, 3), dtype=np.uint8))
    smooth = np.asarray(patches.resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR))
    picture = Image.fromarray(smooth + np.roll(grain, random.integers(_HEIGHT), axis=0))
    draw = ImageDraw.Draw(picture)
    for x, y in random.integers([_WIDTH, _HEIGHT], size=(_SPECKS_A_PHOTO, 2)).tolist():
        radius = int(random.integers(2, 9))
        draw.circle((x, y), radius, fill=tuple(random.integers(120, 256, 3)))
    return picture


def _draw_scratch(picture: Image.Image, random: np.random.Generator) -> dict[str, int]:
    """Draws a dark diagonal somewhere on the picture, and returns its box as boxes.csv has it."""
    left, top = random.integers([_WIDTH - _SCRATCH_SIDE, _HEIGHT - _SCRATCH_SIDE]).tolist()
    right = left + _SCRATCH_SIDE
    bottom = top + _SCRATCH_SIDE
    x_at_top, x_at_bottom = random.permutation([left, right]).tolist()
    ImageDraw.Draw(picture).line((x_at_top, top, x_at_bottom, bottom), fill=(40, 40, 40), width=4)
    return {"xmin": left, "ymin": top, "xmax": right, "ymax": bottom}
