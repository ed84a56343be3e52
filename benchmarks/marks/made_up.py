"""Cases of three 12-megapixel photos, half of which have one scratch of 20 px among specks."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

VIEWS = ("front", "side", "back")
_WIDTH, _HEIGHT, _MARK = 4000, 3000, 20
_SPECKS = 40


def write_cases(folder: Path, count: int) -> None:
    """manifest.csv, cases.csv and boxes.csv. A third of the cases are for test."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    grain = random.integers(12, size=(_HEIGHT, _WIDTH, 1), dtype=np.uint8)
    photos, cases, boxes = [], [], []
    for case in range(count):
        marked = random.choice(VIEWS) if case % 2 else None
        cases.append((case, "scratched" if marked else "whole", ("test", "train")[case % 3 > 0]))
        for view in VIEWS:
            name, picture = f"{case}_{view}.jpg", _surface(grain, random)
            if view == marked:
                boxes.append((name, *_scratch(picture, random), _WIDTH, _HEIGHT, "scratched"))
            picture.save(folder / name, quality=90)
            photos.append((case, view, name))
    tables = {
        "manifest": (photos, "bag_id sub_bag path"),
        "cases": (cases, "bag_id state split"),
        "boxes": (boxes, "path xmin ymin xmax ymax photo_width photo_height label"),
    }
    for table, (rows, header) in tables.items():
        pd.DataFrame(rows, columns=header.split()).to_csv(folder / f"{table}.csv", index=False)


def _surface(grain: np.ndarray, random: np.random.Generator) -> Image.Image:
    patches = Image.fromarray(random.integers(90, 230, size=(9, 12, 3), dtype=np.uint8))
    smooth = np.asarray(patches.resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR))
    picture = Image.fromarray(smooth + np.roll(grain, random.integers(_HEIGHT), axis=0))
    draw = ImageDraw.Draw(picture)
    for x, y in random.integers([_WIDTH, _HEIGHT], size=(_SPECKS, 2)).tolist():
        draw.circle((x, y), int(random.integers(2, 9)), tuple(random.integers(120, 256, 3)))
    return picture


def _scratch(picture: Image.Image, random: np.random.Generator) -> list[int]:
    """Returns its box."""
    x, y = random.integers([_WIDTH - _MARK, _HEIGHT - _MARK]).tolist()
    top, bottom = random.permutation([x, x + _MARK]).tolist()
    ImageDraw.Draw(picture).line((top, y, bottom, y + _MARK), (40, 40, 40), 4)
    return [x, y, x + _MARK, y + _MARK]
