"""Work in several threads. TensorFlow, LiteRT, Pillow and NumPy all let other threads run.

Each function starts its own threads and ends them, so none is left for a forked process to miss.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")

# Between the libraries' calls only one thread runs, so more would only wait for one another.
_MOST_THREADS = 16


@cache
def core_count() -> int:
    """Returns how many cores this process may use, which a container may limit."""
    return joblib.cpu_count()


def run_concurrently(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Runs jobs for different devices at once, and returns their results in order."""
    return _map_in_threads(lambda job: job(), jobs, len(jobs))


def map_on_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Returns the function's result for each item, computed on all cores."""
    return _map_in_threads(function, items, min(len(items), core_count(), _MOST_THREADS))


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], lead: int
) -> Iterator[Result]:
    """Yields the function's result for each item, while a thread computes the next `lead`."""
    with ThreadPoolExecutor(1) as thread:
        under_way = deque[Future]()
        for item in items:
            under_way.append(thread.submit(function, item))
            if len(under_way) > lead:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()


def _map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> list[Result]:
    if thread_count < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count) as threads:
        return list(threads.map(function, items))
