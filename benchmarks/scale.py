"""Every command at one size and at ten times that size, as whole processes.

Photos and backbone are tiny, so that what grows with the cases shows.
"""

import os
from pathlib import Path

from benchmarks import made_up_claims
from benchmarks.benchmark import Conditions, Row
from benchmarks.measuring import Cost, command_cost

_FACTOR = 10
_PAPER_CASES = 500_000
_MOST_MEGABYTES = 8000


def run(conditions: Conditions) -> list[Row]:
    """Compares each command's time at the two sizes, and carries its memory on to the paper's."""
    few = conditions.size(10_000, smoke=40)
    many = _FACTOR * few
    costs_of_few = _command_costs(few, conditions.scratch / "few")
    costs_of_many = _command_costs(many, conditions.scratch / "many")
    rows = []
    for command, small in costs_of_few.items():
        large = costs_of_many[command]
        megabytes_a_case = (large.peak_megabytes - small.peak_megabytes) / (many - few)
        rows += [
            Row(
                work=f"`{command}`: time for {many:,} cases",
                against=f"{few:,} cases",
                ours=large.seconds,
                peer=small.seconds,
                unit="s",
                at_most=11,
                sizes=f"up to 3 photos of {made_up_claims.SIDE} px a case, and 4 columns",
            ),
            Row(
                work=f"`{command}`: memory for {_PAPER_CASES:,} cases, by a straight line",
                against="the goal",
                ours=large.peak_megabytes + max(megabytes_a_case, 0) * (_PAPER_CASES - many),
                peer=_MOST_MEGABYTES,
                unit="MB",
                at_most=1,
                sizes=f"measured {small.peak_megabytes:,.0f} and {large.peak_megabytes:,.0f} MB",
            ),
        ]
    return rows


def _command_costs(count: int, folder: Path) -> dict[str, Cost]:
    """Runs the commands in their weekly order, on so many cases and a tenth more that are new."""
    os.environ["NESTED_MIL_CACHE"] = str(folder / "cache")
    known = made_up_claims.write_claims(count, folder / "known")
    new = made_up_claims.write_claims(count // 10, folder / "new", first_id=count)
    records = folder / "records"
    run_flag = f"--run={folder}/run"
    memory = f"--memory={folder}/memory"
    commands = {
        "records": [*known, *made_up_claims.SOURCE_FLAGS, f"--out={records}"],
        "inspect": [f"--records={records}"],
        "train": [f"--records={records}", run_flag, *made_up_claims.TRAIN_FLAGS],
        "evaluate": [run_flag],
        "audit": [run_flag],
        "export": [run_flag, f"--out={folder}/export"],
        "predict": [run_flag, *new, memory, f"--out={folder}/answers.csv"],
        "forget": [memory, f"--bag_ids=c{count}"],
        "records --append": [*new, f"--out={records}"],
        "train --seed=1": [
            f"--records={records}",
            f"--run={folder}/second",
            *made_up_claims.TRAIN_FLAGS,
        ],
        "compare": [run_flag, f"--new_run={folder}/second"],
    }
    photo_folders = {"records": folder / "known", "predict": folder / "new"}
    costs = {}
    for name, flags in commands.items():
        if name in photo_folders:
            _read_all_photos(photo_folders[name])
        costs[name] = command_cost(*name.split(), *flags)
    return costs


def _read_all_photos(folder: Path) -> None:
    """Brings the photos into the system's cache, where only the smaller set would still be."""
    for path in folder.rglob("*.jpg"):
        path.read_bytes()
