"""Work in a process of its own, so that neither frameworks nor memory mix."""

import multiprocessing
import pkgutil
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_work: Callable[[], Any]


@contextmanager
def own_process(factory: str, *arguments: object) -> Iterator[Callable[[], Any]]:
    """`factory`, as "module:function", prepares work there and returns it; this gives its trigger.

    It goes by name so that this process never imports the other's framework.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(_prepare, factory, *arguments).result()
        yield lambda: process.submit(_run).result()


def _prepare(factory: str, *arguments: object) -> None:
    global _work
    _work = pkgutil.resolve_name(factory)(*arguments)


def _run() -> Any:
    return _work()


def gigabytes(process: int | str, kind: str) -> float:
    """VmRSS for what it holds now, or VmHWM for its peak."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(kind)) / 2**20
