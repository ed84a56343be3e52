"""Any number of made-up claims: three views, four columns, and a class that both hint at."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

SIDE = 32
VIEWS = ("front", "side", "back")
SOURCE_FLAGS = ("--label_column=damage", "--input_columns=age,region,filed,note")
TRAIN_FLAGS = ("--recipe=quick", "--backbone=small_cnn", "--nofine_tune", f"--image_size={SIDE}")

_CLASSES = np.array(["dent", "scratch", "crack", "none"])
_WORDS = np.array([f"{start}{end}" for start in "bdfglmprst" for end in ("ent", "oor", "ack")])
_MISSING_PHOTO_SHARE = 0.1
_CASES_A_FOLDER = 1000
# A photo is a grid of so many colours a side, blurred. So no two are alike, and none is mere noise.
_GRID_SIDE = 6


def write_claims(count: int, folder: Path, first_id: int = 0) -> list[str]:
    """Writes the photos and the two tables into a new folder, and returns the flags that name them.

    The same arguments give the same claims.
    """
    random = np.random.default_rng([count, first_id])
    ids = np.arange(first_id, first_id + count)
    classes = random.integers(len(_CLASSES), size=count)
    folder.mkdir(parents=True)
    _photo_table(ids, classes, folder, random).to_csv(folder / "manifest.csv", index=False)
    _case_table(ids, classes, random).to_csv(folder / "cases.csv", index=False)
    return [f"--source={folder}/manifest.csv", f"--cases={folder}/cases.csv"]


def _photo_table(
    ids: np.ndarray, classes: np.ndarray, folder: Path, random: np.random.Generator
) -> pd.DataFrame:
    """Saves each case's photos, tinted by its class, and returns their manifest."""
    tints = 14 * np.eye(len(_CLASSES), 3)
    rows = []
    for case_id, class_position in zip(ids, classes, strict=True):
        subfolder = str(case_id // _CASES_A_FOLDER)
        (folder / subfolder).mkdir(exist_ok=True)
        for view in VIEWS:
            if view != VIEWS[0] and random.random() < _MISSING_PHOTO_SHARE:
                continue
            colours = random.uniform(0, 240, (_GRID_SIDE, _GRID_SIDE, 3)) + tints[class_position]
            grid = Image.fromarray(colours.astype(np.uint8))
            path = f"{subfolder}/{case_id}_{view}.jpg"
            grid.resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(folder / path, quality=90)
            rows.append((f"c{case_id}", view, path))
    return pd.DataFrame(rows, columns=["bag_id", "sub_bag", "path"])


def _case_table(ids: np.ndarray, classes: np.ndarray, random: np.random.Generator) -> pd.DataFrame:
    """Returns a row a case, with its class, a number, a category, a date and a text."""
    count = len(ids)
    words = random.integers(len(_WORDS) - len(_CLASSES), size=(count, 6)) + classes[:, None]
    return pd.DataFrame(
        {
            "bag_id": [f"c{case_id}" for case_id in ids],
            "damage": _CLASSES[classes],
            "age": (random.gamma(2, 3, count) + classes).round(1),
            "region": [f"region {number}" for number in random.integers(40, size=count)],
            "filed": np.datetime64("2025-01-01") + random.integers(365, size=count),
            "note": [" ".join(note) for note in _WORDS[words]],
        }
    )
