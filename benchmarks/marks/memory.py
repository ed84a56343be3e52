"""The memory that `predict --explain` takes, in a process of its own. Needs Linux."""

from collections.abc import Callable
from pathlib import Path

import nested_mil_tf as mil
from benchmarks.processes import gigabytes


def peak_of_explaining(source: Path, folder: Path) -> Callable[[], float]:
    """The work gives the sum of its own peak and those of the processes that decode for it."""

    def work() -> float:
        mil.predict(source, folder / "large_answer.csv", run=folder / "run", explain=True)
        lists = Path("/proc/self/task").glob("*/children")
        children = [child for own in lists for child in own.read_text().split()]
        return sum(gigabytes(process, "VmHWM") for process in ("self", *children))

    return work
