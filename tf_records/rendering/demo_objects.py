"""The demo's data: toy houses seen from three sides, with photos and whole views missing."""

import csv
import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tf_records.progress import progress
from tf_records.rendering.toy_houses import ENTRANCES, WINDOWS, toy_house
from tf_records.rendering.views import VIEWS, View, render_views

_SIDE, _GRAIN = 64, 4
_LOST_PHOTO_CHANCE = 0.15
# The top says nothing of the class, so it can go often and leave the bag answerable.
_LOST_VIEW_CHANCE = {"top": 0.25, "front": 0.04, "back": 0.04}
_HERITAGE_CHANCE = 0.2
_HERITAGE_YEARS, _OTHER_YEARS = (1780, 1880), (1920, 2025)
_TOWNS = ("Ashby", "Birkdale", "Colne")
CASES_FILE = "cases.csv"
INPUT_COLUMNS = ("built", "town")


def write_demo_manifest(folder: str, bags: int = 360, seed: int = 0, stem: str = "house") -> str:
    """Writes photos, `manifest.csv` and `cases.csv` into `folder`, and returns the manifest's path.

    A class is an entrance and a window, such as `garage_porthole`. The front and the back each
    show half of it. An old house is `heritage` whatever it looks like, which only the column
    `built` tells; `town` tells nothing. Photos alone therefore allow 80% accuracy, and columns 40%.
    """
    root = Path(folder)
    (root / "photos").mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    kinds = itertools.cycle(itertools.product(ENTRANCES, WINDOWS))
    rows = [("bag_id", "sub_bag", "path", "label")]
    cases = [("bag_id", *INPUT_COLUMNS)]
    for number in progress(range(bags), "Rendering", bags, "houses"):
        bag_id, (entrance, window) = f"{stem}_{number:04d}", next(kinds)
        is_heritage = random.random() < _HERITAGE_CHANCE
        built = random.integers(*(_HERITAGE_YEARS if is_heritage else _OTHER_YEARS))
        cases.append((bag_id, str(built), random.choice(_TOWNS)))
        label = "heritage" if is_heritage else f"{entrance}_{window}"
        views = _surviving_views(random)
        pictures = render_views([toy_house(entrance, window, random)], _SIDE, views)
        for view, picture in zip(views, pictures, strict=True):
            path = f"photos/{bag_id}_{view.sub_bag}_{view.name}.png"
            _with_grain(picture, random).save(root / path)
            rows.append((bag_id, view.sub_bag, path, label))
    for name, table in (("manifest.csv", rows), (CASES_FILE, cases)):
        with (root / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(table)
    return str(root / "manifest.csv")


def plant_copies(earlier: str, owners: Sequence[str], new: str) -> None:
    """A photo of each of these `earlier` cases replaces one of a `new` case."""
    firsts = []
    for manifest in (earlier, new):
        with open(manifest, encoding="utf-8") as file:
            rows = reversed(list(csv.DictReader(file)))
            firsts.append({row["bag_id"]: Path(manifest).parent / row["path"] for row in rows})
    for thief, owner in zip(sorted(firsts[1]), owners, strict=False):
        shutil.copyfile(firsts[0][owner], firsts[1][thief])


def _with_grain(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """As a camera leaves. Without it, two renders of like houses would be the same picture."""
    pixels = np.asarray(picture) + random.normal(0, _GRAIN, (*picture.size[::-1], 1))
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))


def _surviving_views(random: np.random.Generator) -> list[View]:
    """At least one."""
    lost = {sub_bag for sub_bag, chance in _LOST_VIEW_CHANCE.items() if random.random() < chance}
    views = [
        view for view in VIEWS if view.sub_bag not in lost and random.random() >= _LOST_PHOTO_CHANCE
    ]
    return views or _surviving_views(random)
