"""Work in several threads. TensorFlow, LiteRT, Pillow and NumPy all let other threads run.

Each function starts its own threads and ends them, so none is left for a forked process to miss.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Between the libraries' calls only one thread runs, so more would only wait for one another.
_MOST_THREADS = 16
_BLAS_IS_LIMITED = threading.Lock()


@cache
def core_count() -> int:
    """Returns how many cores this process may use, which a container may limit."""
    return joblib.cpu_count()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Has NumPy and SciPy multiply on one core, in the whole process, until the block ends.

    Between small products their idle threads spin, and so take a core from other work. If another
    block has set the limit already, it lasts as long as that one does.
    """
    if not _BLAS_IS_LIMITED.acquire(blocking=False):
        yield
        return
    try:
        with _thread_pools("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
            yield
    finally:
        _BLAS_IS_LIMITED.release()


@cache
def _thread_pools(with_scipy: bool) -> ThreadpoolController:
    """Returns the loaded libraries' pools, which are slow to find. SciPy brings one of its own."""
    return ThreadpoolController()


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
