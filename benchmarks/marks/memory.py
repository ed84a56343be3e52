"""The memory that `predict --explain` takes. Its process imports only this, and needs Linux."""

from collections.abc import Callable
from pathlib import Path

import nested_mil_tf as mil
from benchmarks.measuring import peak_bytes


def peak_of_explaining(source: Path, folder: Path) -> Callable[[], int]:
    """Returns work that explains the source by the run in `folder`, and gives its peak in bytes.

    That is the sum of its own process's peak and those of the processes that decode for it.
    """

    def work() -> int:
        mil.predict(source, folder / "large_answer.csv", run=folder / "run", explain=True)
        processes = ["self"]
        for children_of_thread in Path("/proc/self/task").glob("*/children"):
            processes += children_of_thread.read_text().split()
        return sum(map(peak_bytes, processes))

    return work
