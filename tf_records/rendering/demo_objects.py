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

CASES_FILE = "cases.csv"
INPUT_COLUMNS = ("built", "town")

_PHOTO_SIDE = 64
_GRAIN_DEVIATION = 4
_LOST_PHOTO_CHANCE = 0.15
# The top says nothing of the class, so it can go often and leave the bag answerable.
_LOST_VIEW_CHANCE = {"top": 0.25, "front": 0.04, "back": 0.04}
_HERITAGE_CHANCE = 0.2
_HERITAGE_YEARS = (1780, 1880)
_OTHER_YEARS = (1920, 2025)
_TOWNS = ("Ashby", "Birkdale", "Colne")


def write_demo_manifest(folder: str, bags: int = 360, seed: int = 0, stem: str = "house") -> str:
    """Writes photos, `manifest.csv` and `cases.csv` into `folder`, and returns the manifest's path.

    A class is an entrance and a window, such as `garage_porthole`. The front and the back each
    show half of it. An old house is `heritage` whatever it looks like, which only the column
    `built` tells; `town` tells nothing. Photos alone therefore allow 80% accuracy, and columns 40%.
    Each bag's id is `stem` and a number.
    """
    root = Path(folder)
    (root / "photos").mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    kinds = itertools.cycle(itertools.product(ENTRANCES, WINDOWS))
    photo_rows = [("bag_id", "sub_bag", "path", "label")]
    case_rows = [("bag_id", *INPUT_COLUMNS)]
    for number in progress(range(bags), "Rendering", bags, "houses"):
        bag_id = f"{stem}_{number:04d}"
        entrance, window = next(kinds)
        if random.random() < _HERITAGE_CHANCE:
            label = "heritage"
            built = random.integers(*_HERITAGE_YEARS)
        else:
            label = f"{entrance}_{window}"
            built = random.integers(*_OTHER_YEARS)
        case_rows.append((bag_id, str(built), random.choice(_TOWNS)))

        views = _surviving_views(random)
        pictures = render_views([toy_house(entrance, window, random)], _PHOTO_SIDE, views)
        for view, picture in zip(views, pictures, strict=True):
            path = f"photos/{bag_id}_{view.sub_bag}_{view.name}.png"
            _add_grain(picture, random).save(root / path)
            photo_rows.append((bag_id, view.sub_bag, path, label))
    _write_csv(root / "manifest.csv", photo_rows)
    _write_csv(root / CASES_FILE, case_rows)
    return str(root / "manifest.csv")


def plant_copies(earlier_manifest: str, copied_ids: Sequence[str], new_manifest: str) -> None:
    """Makes new cases reuse photos, for the demo to find.

    The first photo of each earlier case in `copied_ids` overwrites the first photo of a new case.
    The new cases are taken in order of id.
    """
    earlier_photos = _first_photos(earlier_manifest)
    new_photos = _first_photos(new_manifest)
    for new_id, copied_id in zip(sorted(new_photos), copied_ids, strict=False):
        shutil.copyfile(earlier_photos[copied_id], new_photos[new_id])


def _first_photos(manifest: str) -> dict[str, Path]:
    """Returns the path of each case's first photo, by the case's id."""
    paths: dict[str, Path] = {}
    with open(manifest, encoding="utf-8") as file:
        for row in csv.DictReader(file):
            paths.setdefault(row["bag_id"], Path(manifest).parent / row["path"])
    return paths


def _write_csv(path: Path, rows: Sequence[Sequence[str]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _add_grain(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """Adds a camera's noise. Without it, two renders of like houses would be the same picture."""
    grain = random.normal(0, _GRAIN_DEVIATION, (picture.height, picture.width, 1))
    pixels = np.asarray(picture) + grain
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))


def _surviving_views(random: np.random.Generator) -> list[View]:
    """Returns the cameras whose photos a house keeps, of which there is at least one.

    Whole sub-bags and single photos are dropped at random, as they go missing from real cases.
    """
    while True:
        lost = {name for name, chance in _LOST_VIEW_CHANCE.items() if random.random() < chance}
        of_kept_sub_bags = [view for view in VIEWS if view.sub_bag not in lost]
        views = [view for view in of_kept_sub_bags if random.random() >= _LOST_PHOTO_CHANCE]
        if views:
            return views
