"""Measuring time and memory, if need be in a separate process. Memory needs Linux."""

import multiprocessing
import pkgutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import psutil

Result = TypeVar("Result")
Work = Callable[[], object]

THIS_CHECKOUT = Path(__file__).parents[1]
_SECONDS_BETWEEN_LOOKS = 0.2

# In a separate process, the work that it has prepared.
_prepared_work: Work


class Timed(NamedTuple, Generic[Result]):
    """How long some work took, and what it returned."""

    seconds: float
    result: Result


class Cost(NamedTuple):
    """What a whole process took."""

    seconds: float
    peak_megabytes: float
    """With its children, and without mapped files, which the system takes back when it must."""


def command_cost(*arguments: object, checkout: Path = THIS_CHECKOUT) -> Cost:
    """Runs `nested-mil` with these arguments, from the code in `checkout`."""
    return python_cost("-m", "launch.main", *arguments, folder=checkout)


def python_cost(*arguments: object, folder: Path = THIS_CHECKOUT) -> Cost:
    """Runs Python in a folder with these arguments. If it fails, raises with all that it said."""
    command = [sys.executable, *map(str, arguments)]
    peak = 0
    with tempfile.TemporaryFile("w+") as output, ThreadPoolExecutor(1) as waiter:
        started = time.perf_counter()
        process = psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
        ended = waiter.submit(process.wait)
        while wait([ended], _SECONDS_BETWEEN_LOOKS).not_done:
            peak = max(peak, _own_bytes(process))
        seconds = time.perf_counter() - started
        if ended.result():
            output.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{output.read()}")
    return Cost(seconds, peak / 1e6)


def _own_bytes(process: psutil.Process) -> int:
    """Returns the memory that a process and its children hold, apart from mapped files."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            memory = member.memory_info()
            total += memory.rss - memory.shared
    return total


def timed(work: Callable[[], Result]) -> Timed[Result]:
    """Does the work once, by the wall clock."""
    started = time.perf_counter()
    result = work()
    return Timed(time.perf_counter() - started, result)


def median_seconds(*sides: Work, repeats: int) -> list[float]:
    """Returns each side's median time, after one round that warms them up.

    The sides take turns, so that a passing load falls on all alike.
    """
    for side in sides:
        side()
    rounds = [[timed(side).seconds for side in sides] for _ in range(repeats)]
    return [statistics.median(times_of_side) for times_of_side in zip(*rounds, strict=True)]


@contextmanager
def separate_process(factory: str, *arguments: object) -> Iterator[Callable[[], Any]]:
    """Prepares work in a new process, and yields a function that does it there once.

    `factory` names a function, as "module:function", which takes the arguments and returns the
    work. It goes by name so that this process never imports a peer's framework.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(_prepare_work, factory, *arguments).result()
        yield lambda: process.submit(_do_prepared_work).result()


def resident_bytes(process: int | str) -> int:
    """Returns the memory that a process, by its id or as "self", holds now."""
    return _status_bytes(process, "VmRSS")


def peak_bytes(process: int | str) -> int:
    """Returns the most memory that a process, by its id or as "self", has held.

    `getrusage` would not do, since a process inherits that peak from its parent.
    """
    return _status_bytes(process, "VmHWM")


def _status_bytes(process: int | str, name: str) -> int:
    """Returns a size from the process's status, which has lines such as "VmRSS: 1234 kB"."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    line = next(line for line in lines if line.startswith(name))
    return 1024 * int(line.split()[1])


def _prepare_work(factory: str, *arguments: object) -> None:
    global _prepared_work
    _prepared_work = pkgutil.resolve_name(factory)(*arguments)


def _do_prepared_work() -> object:
    return _prepared_work()
