"""How long a memory of many photos keeps `predict` and `serve` from their first answer.

The memory's photos are made up, so that it takes seconds to fill. Each has fingerprints of its own,
and a thumbnail of the usual size.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks import made_up_claims
from benchmarks.benchmark import Conditions, Row
from benchmarks.measuring import command_cost, timed
from benchmarks.server import serving
from nested_mil_tf.review.reuse.fingerprints import FINGERPRINT_WIDTH
from nested_mil_tf.review.reuse.memory import Memory
from nested_mil_tf.review.reuse.thumbnail import Thumbnail

_GOAL_SECONDS = 2
_TRAINING_CASES = 60
_PHOTOS_A_CASE = 3
# A thumbnail of noise with this side takes about 10 kB, as a real photo's does.
_NOISE_SIDE = 112
COLUMNS = {"age": "7.1", "region": "region 1", "filed": "2025-08-05", "note": "bent door"}


def run(conditions: Conditions) -> list[Row]:
    """Times whole processes from their start, and a running server after a `forget`."""
    scratch = conditions.scratch
    photo_count = conditions.size(100_000, smoke=300)
    run_folder = train_tiny_model(scratch)
    memory = scratch / "memory"
    fill_memory(memory, photo_count)
    new_case = made_up_claims.write_claims(1, scratch / "new", first_id=_TRAINING_CASES)
    photo = next((scratch / "new").rglob("*_front.jpg")).read_bytes()

    def predict(*flags: str) -> float:
        out = f"--out={scratch}/answers.csv"
        return command_cost("predict", f"--run={run_folder}", *new_case, out, *flags).seconds

    def forget(case: int) -> float:
        return command_cost("forget", f"--memory={memory}", f"--bag_ids=old{case}").seconds

    predict()  # It converts whatever the run has not converted yet.
    seconds = {
        "`predict` of one case, without a memory": predict(),
        "`predict` of one case": predict(f"--memory={memory}"),
        "`forget` of one case": forget(0),
        "`predict` of one case, after a `forget`": predict(f"--memory={memory}"),
    }
    started = time.perf_counter()
    with serving(run_folder, f"--memory={memory}") as server:

        def ask() -> None:
            server.client.post("/predict", files={"front": photo}, data=COLUMNS).raise_for_status()

        ask()
        seconds["`serve`, from its start to the first answer"] = time.perf_counter() - started
        forget(1)
        seconds["A running server's first answer after a `forget`"] = timed(ask).seconds
    return [
        Row(
            work=work,
            against="the goal",
            ours=ours,
            peer=_GOAL_SECONDS,
            unit="s",
            at_most=1,
            sizes=f"a memory of {photo_count:,} photos; a tiny backbone",
        )
        for work, ours in seconds.items()
    ]


def fill_memory(folder: Path, photo_count: int) -> None:
    """Makes a memory whose cases are named old0, old1 and so on."""
    random = np.random.default_rng(0)
    picture = Thumbnail(
        random.integers(256, size=(_NOISE_SIDE, _NOISE_SIDE), dtype=np.uint8)
    ).jpeg()

    def rows() -> Iterator[tuple[bytes, ...]]:
        for number in range(photo_count):
            fingerprints = random.normal(size=2 * FINGERPRINT_WIDTH).astype(np.float16)
            case = f"old{number // _PHOTOS_A_CASE}"
            yield case.encode(), f"{number}.jpg".encode(), fingerprints.tobytes(), picture

    with Memory(str(folder)):
        pass
    with closing(sqlite3.connect(folder / "memory.sqlite")) as database, database:
        database.executemany("INSERT INTO photos VALUES (NULL, ?, ?, ?, ?)", rows())


def train_tiny_model(scratch: Path) -> Path:
    """Trains a tiny model on made-up claims, and returns the run's folder."""
    claims = made_up_claims.write_claims(_TRAINING_CASES, scratch / "known")
    records = scratch / "records"
    command_cost("records", *claims, *made_up_claims.SOURCE_FLAGS, f"--out={records}")
    run_folder = scratch / "run"
    command_cost(
        "train", f"--records={records}", f"--run={run_folder}", *made_up_claims.TRAIN_FLAGS
    )
    return run_folder
