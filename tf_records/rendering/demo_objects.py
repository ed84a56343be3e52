"""The demo's data: toy houses seen from three sides, with photos and whole views missing."""

import csv
import itertools
from pathlib import Path

import numpy as np

from tf_records.progress import progress
from tf_records.rendering.toy_houses import ENTRANCES, WINDOWS, toy_house
from tf_records.rendering.views import VIEWS, View, render_views

_SIDE = 64
_LOST_PHOTO_CHANCE = 0.15
# The top says nothing of the class, so it can go often and leave the bag answerable.
_LOST_VIEW_CHANCE = {"top": 0.25, "front": 0.04, "back": 0.04}


def write_demo_manifest(folder: str, bags: int = 360, seed: int = 0) -> str:
    """Writes photos and `manifest.csv` into `folder`, and returns the manifest's path.

    A class is an entrance and a window, such as `garage_porthole`. The front alone or the back
    alone therefore allows 50% accuracy, and the top alone 25%.
    """
    root = Path(folder)
    (root / "photos").mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    kinds = itertools.cycle(itertools.product(ENTRANCES, WINDOWS))
    rows = [("bag_id", "sub_bag", "path", "label")]
    for number in progress(range(bags), "Rendering", bags, "houses"):
        bag_id, (entrance, window) = f"house_{number:04d}", next(kinds)
        views = _surviving_views(random)
        pictures = render_views([toy_house(entrance, window, random)], _SIDE, views)
        for view, picture in zip(views, pictures, strict=True):
            path = f"photos/{bag_id}_{view.sub_bag}_{view.name}.png"
            picture.save(root / path)
            rows.append((bag_id, view.sub_bag, path, f"{entrance}_{window}"))
    manifest = root / "manifest.csv"
    with manifest.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    return str(manifest)


def _surviving_views(random: np.random.Generator) -> list[View]:
    """At least one."""
    lost = {sub_bag for sub_bag, chance in _LOST_VIEW_CHANCE.items() if random.random() < chance}
    views = [
        view for view in VIEWS if view.sub_bag not in lost and random.random() >= _LOST_PHOTO_CHANCE
    ]
    return views or _surviving_views(random)
