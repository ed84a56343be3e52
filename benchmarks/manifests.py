"""Photo manifests to measure on: part of a real one, or made-up photos."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
from PIL import Image

_VIEWS = ("front", "back")
_LABELS = ("even", "odd")


def read_manifest(path: Path) -> pd.DataFrame:
    """Returns the manifest's rows with absolute paths, so that they can be written anywhere."""
    photos = pd.read_csv(path, dtype=str)
    return photos.assign(path=[str(path.absolute().parent / name) for name in photos["path"]])


def read_cases(manifest: Path) -> pd.DataFrame:
    """Returns the table with a row a case that lies beside the manifest."""
    return pd.read_csv(manifest.with_name("cases.csv"), dtype=str)


def write_manifest(photos: pd.DataFrame, path: Path) -> Path:
    photos.to_csv(path, index=False)
    return path


def some_bags(photos: pd.DataFrame, count: int | None) -> pd.DataFrame:
    """Returns the rows of so many random bags, the same on every run, or of all for None."""
    shuffled_ids = photos["bag_id"].drop_duplicates().sample(frac=1, random_state=0)
    return photos[photos["bag_id"].isin(shuffled_ids.iloc[:count])]


def made_up_manifest(pictures: Iterable[Image.Image], folder: Path) -> Path:
    """Saves the pictures as bags of a front and a back photo, and returns their manifest's path."""
    folder.mkdir()
    rows = []
    for number, picture in enumerate(pictures):
        name = f"{number}.jpg"
        picture.save(folder / name, quality=90)
        bag, view = divmod(number, len(_VIEWS))
        label = _LABELS[bag % len(_LABELS)]
        rows.append({"bag_id": bag, "sub_bag": _VIEWS[view], "path": name, "label": label})
    return write_manifest(pd.DataFrame(rows), folder / "manifest.csv")
