"""The commands of a weekly round on Listings, with columns and two targets, as whole processes.

Each release has its own records, runs and cache, and a command is timed once its features are
cached. The model is `quick`'s, on ResNet-18.
"""

import os
from pathlib import Path

from benchmarks.benchmark import Conditions, Row
from benchmarks.manifests import read_cases, read_manifest, write_manifest
from benchmarks.measuring import THIS_CHECKOUT, command_cost, median_seconds, python_cost

_SOURCE_FLAGS = (
    "--label_column=category",
    "--value_column=price",
    "--input_columns=title,location,guests,beds,bedrooms,bathrooms,amenities,cleanliness",
)
_NEW_CASES = 20
# How many times as fast as in the previous release each command should be.
_GOALS = {"train": 4, "evaluate": 5, "audit": 5, "compare": 5}


def run(conditions: Conditions) -> list[Row]:
    """Times the round in both releases, and `predict` beside the import of TensorFlow."""
    scratch = conditions.scratch
    photos = read_manifest(conditions.listings)
    cases = read_cases(conditions.listings).sample(frac=1, random_state=0)
    new_cases = cases[:_NEW_CASES].drop(columns=["category", "price", "split"])
    known_cases = cases[_NEW_CASES:][: conditions.size(600, smoke=60)]
    sources = {}
    for name, table in {"known": known_cases, "new": new_cases}.items():
        their_photos = photos[photos["bag_id"].isin(table["bag_id"])]
        manifest = write_manifest(their_photos, scratch / f"{name}.csv")
        table_file = write_manifest(table, scratch / f"{name}_cases.csv")
        sources[name] = [f"--source={manifest}", f"--cases={table_file}"]

    earlier = _round_seconds(conditions.earlier, sources["known"], scratch / "earlier")
    ours = _round_seconds(THIS_CHECKOUT, sources["known"], scratch / "ours")
    rows = [
        Row(
            work=f"`{command}` again, features cached",
            against="the previous release",
            ours=ours[command],
            peer=earlier[command],
            unit="s",
            lower_wins=True,
            at_least=goal,
            sizes=f"{len(known_cases)} cases, two targets",
        )
        for command, goal in _GOALS.items()
    ]

    def predict() -> None:
        out = scratch / "answers.csv"
        command_cost("predict", f"--run={scratch}/ours/new", *sources["new"], f"--out={out}")
        out.unlink()

    predicting, importing = median_seconds(
        predict, lambda: python_cost("-c", "import tensorflow"), repeats=conditions.repeats
    )
    predict_row = Row(
        work="`predict --run`, in float32",
        against="importing TensorFlow",
        ours=predicting,
        peer=importing,
        unit="s",
        lower_wins=True,
        at_least=1,
        sizes=f"{_NEW_CASES} cases with columns",
    )
    return [*rows, predict_row]


def _round_seconds(checkout: Path, source: list[str], folder: Path) -> dict[str, float]:
    """Returns the seconds of each of the commands in `_GOALS`, by the release in `checkout`."""
    os.environ["NESTED_MIL_CACHE"] = str(folder / "cache")
    records = f"--records={folder}/records"
    old_run = f"--run={folder}/old"
    new_run = f"--run={folder}/new"

    def seconds(*arguments: str) -> float:
        return command_cost(*arguments, checkout=checkout).seconds

    # Last week's round fills the cache.
    seconds("records", *source, *_SOURCE_FLAGS, f"--out={folder}/records")
    seconds("train", records, old_run, "--recipe=quick")
    seconds("evaluate", old_run)
    seconds("audit", old_run)
    return {
        "train": seconds("train", records, new_run, "--recipe=quick", "--seed=1"),
        "evaluate": seconds("evaluate", new_run),
        "audit": seconds("audit", new_run),
        "compare": seconds("compare", old_run, f"--new_run={folder}/new"),
    }
