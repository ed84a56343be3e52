"""The share of new cases that `--review_share` flags, on simulated photos.

python -m benchmarks.review_shares
"""

import logging
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import nested_mil_tf as mil

_TRAINING_CASES = 400
_NEW_CASES = 500
_ASKED_SHARES = (0.2, 0.5)
_CLASSES = ("dent", "rust", "hole")
# How far a class's colour lies from grey.
_CONTRASTS = {"Easy": 80, "Hard": 8}
_OPTIONS = mil.TrainOptions(
    recipe="quick", backbone="small_cnn", image_size=16, fine_tune=False, precision="float32"
)


def main() -> None:
    """Prints a table, each cell of which has the flagged share for each of the asked shares."""
    logging.disable(logging.WARNING)
    print("| Classes | One target | With dates | Two targets | With dates |")
    print("| --- | --- | --- | --- | --- |")
    for name, contrast in _CONTRASTS.items():
        cells = []
        for has_amount, has_dates in product((False, True), repeat=2):
            shares = flagged_shares(contrast, has_dates=has_dates, has_amount=has_amount)
            cells.append("; ".join(f"{share:.0%}" for share in shares))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def flagged_shares(contrast: float, *, has_dates: bool, has_amount: bool) -> list[float]:
    """Trains once, and returns the share of new cases that is flagged at each asked share."""
    reading = mil.SourceOptions(
        label_column="kind",
        value_column="cost" if has_amount else None,
        date_column="day" if has_dates else None,
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        training_cases = _simulate_cases(folder, _TRAINING_CASES, contrast, seed=0)
        mil.records(training_cases, folder / "records", reading)
        mil.train(folder / "records", folder / "run", _OPTIONS)
        new_cases = _simulate_cases(folder, _NEW_CASES, contrast, seed=1)[["bag_id", "path"]]
        flagged = []
        for share in _ASKED_SHARES:
            answers = mil.load(folder / "run", review_share=share).predict(new_cases)
            flagged.append(float(answers["review"].mean()))
        return flagged


def _simulate_cases(folder: Path, count: int, contrast: float, seed: int) -> pd.DataFrame:
    """Returns cases with a class, a cost and a date, and writes a photo of each into the folder.

    A photo is noise, in which its class's channel of red, green or blue is brighter by `contrast`.
    """
    random = np.random.default_rng(seed)
    classes = random.integers(len(_CLASSES), size=count)
    paths = [folder / f"{seed}-{number}.png" for number in range(count)]
    for channel, path in zip(classes, paths, strict=True):
        colour = 100 + contrast * np.eye(3)[channel]
        pixels = random.normal(colour, 45, (8, 8, 3)).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).resize((64, 64)).save(path)
    days = pd.to_timedelta(random.integers(300, size=count), "D")
    return pd.DataFrame(
        {
            "bag_id": [path.stem for path in paths],
            "path": list(map(str, paths)),
            "kind": np.array(_CLASSES)[classes],
            "cost": 100 * 3.0**classes * random.normal(1, 0.05, count),
            "day": pd.Timestamp("2024-01-01") + days,
        }
    )


if __name__ == "__main__":
    main()
