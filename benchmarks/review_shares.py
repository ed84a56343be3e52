"""The share of new cases that `--review_share` flags, on simulated photos.

python -m benchmarks.review_shares
"""

import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import nested_mil_tf as mil

_TRAINING_CASES, _NEW_CASES = 400, 500
_SHARES = (0.2, 0.5)
# How far a class's colour lies from grey.
_CONTRASTS = {"Easy": 80, "Hard": 8}
_OPTIONS = mil.TrainOptions(
    recipe="quick", backbone="small_cnn", image_size=16, fine_tune=False, precision="float32"
)


def simulated(folder: Path, count: int, contrast: float, seed: int) -> pd.DataFrame:
    """Returns cases of three classes, each with a photo, an amount and a date."""
    random = np.random.default_rng(seed)
    kinds, paths = (
        random.integers(3, size=count),
        [folder / f"{seed}-{n}.png" for n in range(count)],
    )
    for kind, path in zip(kinds, paths, strict=True):
        pixels = random.normal(100 + contrast * np.eye(3)[kind], 45, (8, 8, 3)).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).resize((64, 64)).save(path)
    days = pd.to_timedelta(random.integers(300, size=count), "D")
    return pd.DataFrame(
        {
            "bag_id": [path.stem for path in paths],
            "path": list(map(str, paths)),
            "kind": np.array(["dent", "rust", "hole"])[kinds],
            "cost": 100 * 3.0**kinds * random.normal(1, 0.05, count),
            "day": pd.Timestamp("2024-01-01") + days,
        }
    )


def flagged_shares(contrast: float, has_dates: bool, has_amount: bool) -> list[float]:
    reading = mil.SourceOptions(
        label_column="kind",
        value_column="cost" if has_amount else None,
        date_column="day" if has_dates else None,
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mil.records(simulated(folder, _TRAINING_CASES, contrast, 0), folder / "records", reading)
        mil.train(folder / "records", folder / "run", _OPTIONS)
        new = simulated(folder, _NEW_CASES, contrast, 1)[["bag_id", "path"]]
        return [flagged_share(folder / "run", new, share) for share in _SHARES]


def flagged_share(run: Path, new: pd.DataFrame, share: float) -> float:
    return float(mil.load(run, review_share=share).predict(new)["review"].mean())


def main() -> None:
    logging.disable(logging.WARNING)
    print("| Classes | One target | With dates | Two targets | With dates |\n" + "| --- " * 5 + "|")
    for name, contrast in _CONTRASTS.items():
        cells = [
            "; ".join(f"{share:.0%}" for share in flagged_shares(contrast, has_dates, has_amount))
            for has_amount in (False, True)
            for has_dates in (False, True)
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
